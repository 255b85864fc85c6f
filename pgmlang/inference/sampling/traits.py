"""Sorts a posterior's elements by what their updates must allow for."""

from collections.abc import Iterator

from pgmlang.base.arrays import Bools
from pgmlang.expr.nodes import Apply, Check, Expr, Random
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.families import Definition, Draw, Family, Weight
from pgmlang.inference.sampling.posterior import Posterior, elements_defined
from pgmlang.views.density.coordinates import RANKS

_STEPPED = ("lt", "le", "gt", "ge", "eq", "ne", "floor", "floordiv", "mod")


def scalars(posterior: Posterior) -> Bools:
    return posterior.graph.elements_where(lambda variable: variable.domain.kind not in RANKS)


def counted(posterior: Posterior) -> Bools:
    """The elements of multinomial draws, which must keep their total."""
    draws = (family for family in posterior.graph.families if isinstance(family, Draw))
    return elements_defined(posterior.graph, (d for d in draws if d.law.discrete and d.law.shape))


def constrained(posterior: Posterior) -> Bools:
    """The elements of the variables that a `require` or an observed definition depends on."""
    graph = posterior.graph
    hard = [
        family.value
        for family in graph.families
        if (isinstance(family, Weight) and family.statement == "require")
        or (isinstance(family, Definition) and posterior.observed[family.variable.ids].any())
    ]
    return behind(posterior, hard)


def smooth_elements(posterior: Posterior) -> Bools:
    """The continuous elements, less the scalars at which the density jumps."""
    roots = (root for family in posterior.graph.families for root in _written(family))
    nodes = (node for root in roots for node in _unchecked(root))
    steps = (node for node in nodes if isinstance(node, Apply) and node.name in _STEPPED)
    compared = [child for step in steps for child in step.children if child.kind == "real"]
    return posterior.continuous & ~(behind(posterior, compared) & scalars(posterior))


def behind(posterior: Posterior, expressions: list[Expr]) -> Bools:
    """The elements of the variables that these read, also through definitions."""
    definitions = [f for f in posterior.graph.families if isinstance(f, Definition)]
    read: set[Random] = set()
    while fresh := {v for expression in expressions for v in variables_read(expression)} - read:
        read |= fresh
        expressions = [family.value for family in definitions if family.variable.node in fresh]
    return posterior.graph.elements_where(lambda variable: variable.node in read)


def _written(family: Family) -> list[Expr]:
    """The expressions of a statement, without the tests that its law adds."""
    if isinstance(family, Draw):
        return [argument for argument, _ in family.law.arguments_and_ranks()]
    return [] if isinstance(family, Weight) and family.statement == "require" else [family.value]


def _unchecked(root: Expr) -> Iterator[Expr]:
    """The nodes that read a variable, apart from those that only look for faults."""
    pending, seen = [root], {root}
    while pending:
        node = pending.pop()
        yield node
        children = [node.value] if isinstance(node, Check) else node.children
        fresh = {child for child in children if child.random} - seen
        pending += fresh
        seen |= fresh
