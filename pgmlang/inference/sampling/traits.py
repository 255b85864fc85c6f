"""Sorts a posterior's elements by what their updates must allow for."""

import numpy as np

from pgmlang.base.arrays import Bools
from pgmlang.distributions.laws import Law, Simple, Truncated
from pgmlang.expr.nodes import Apply, Expr, Random, random_nodes_of
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.domain import RANKS
from pgmlang.graph.families import Definition, Draw, Family, Weight, defined_elements
from pgmlang.inference.sampling.posterior import Posterior, elements_defined, fragments

_TURNING = ("sin", "cos", "tan", "tanh", "atan2", "abs", "min", "max")
_PRODUCTS = ("mul", "matmul", "div")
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
    """The continuous elements, less `fragments` and the scalars at which the density jumps."""
    roots = (root for family in posterior.graph.families for root in _written(family))
    nodes = (node for root in roots for node in random_nodes_of(root, with_checks=False))
    steps = (node for node in nodes if isinstance(node, Apply) and node.name in _STEPPED)
    compared = [child for step in steps for child in step.children if child.kind == "real"]
    jumping = behind(posterior, compared) & scalars(posterior)
    return posterior.continuous & ~jumping & ~fragments(posterior.graph, posterior.free)


def may_have_modes(posterior: Posterior) -> bool:
    """Whether anything could part the posterior: an unknown label, a heavy tail about an unknown
    centre or against data, or a function of real unknowns that takes a value twice."""
    graph = posterior.graph
    if (posterior.free & ~posterior.continuous).any() or contested(posterior).any():
        return True
    signed = posterior.continuous & graph.elements_where(lambda v: v.domain.kind == "real")
    folded: list[Expr] = []
    for family in graph.families:
        if isinstance(family, Draw) and _is_heavy(family.law):
            folded += _written(family)
        for node in (
            node for root in _written(family) for node in random_nodes_of(root, with_checks=False)
        ):
            if not isinstance(node, Apply):
                continue
            if node.name in _TURNING or (node.name == "add" and isinstance(family, Weight)):
                folded.append(node)
            elif node.name in _PRODUCTS and sum(c.random for c in node.children) > 1:
                sides = (behind(posterior, [child]) & signed for child in node.children)
                if sum(side.any() for side in sides) > 1:
                    return True
            elif node.name == "pow" and (behind(posterior, [node]) & signed).any():
                return True
    return bool((behind(posterior, folded) & posterior.continuous).any())


def readings_of(posterior: Posterior) -> list[Draw]:
    draws = (family for family in posterior.graph.families if isinstance(family, Draw))
    return [draw for draw in draws if posterior.observed[defined_elements(draw)].any()]


def contested(posterior: Posterior) -> Bools:
    """The unknowns that place readings, if a heavy tail could let priors and data disagree."""
    read: list[Expr] = []
    spreads: list[Expr] = []
    for draw in (readings := readings_of(posterior)):
        read += _written(draw)
        spreads += [] if draw.law.discrete else _written(draw)[-1:]
    placing = posterior.continuous & scalars(posterior)
    placing &= behind(posterior, read) & ~behind(posterior, spreads)
    for draw in (family for family in posterior.graph.families if isinstance(family, Draw)):
        is_skewed = isinstance(draw.law, Simple) and draw.law.distribution.name == "LogNormal"
        is_placed = placing[defined_elements(draw)].any()
        if (is_placed and is_skewed) or (_is_heavy(draw.law) and (is_placed or draw in readings)):
            return placing
    return np.zeros_like(placing)


def _is_heavy(law: Law) -> bool:
    if isinstance(law, Truncated):
        return _is_heavy(law.base)
    return isinstance(law, Simple) and law.distribution.name in ("StudentT", "Cauchy", "VonMises")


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
