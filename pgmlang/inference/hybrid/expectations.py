"""An expression's expectation over the integrated variables, given those that are sampled."""

import math
from collections.abc import Callable, Collection
from functools import cache

from pgmlang.base.arrays import Bools
from pgmlang.expr.build import (
    apply,
    build,
    gather,
    loop_over,
    rebuild,
    reduce,
    select,
    substitute,
)
from pgmlang.expr.nodes import (
    Apply,
    Build,
    Check,
    Constant,
    Data,
    Expr,
    Gather,
    Random,
    Reduce,
    Stack,
    Switch,
    Symbol,
)
from pgmlang.graph.dependencies import reads_of
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.inference.hybrid.averages import Averages
from pgmlang.views.conjugate.reading import Readers, all_alike, is_operation, with_reads
from pgmlang.views.conjugate.view import state_number


def conditional_expectation(
    root: Expr, graph: FactorGraph, known: Bools, averages: Averages, summary: Random
) -> Expr:
    """It reads the `summary` of `averages`. A term that has no closed form is left as it is, since
    its draw has the same mean."""
    fixed = {variable.node for variable in graph.variables if known[variable.ids].all()}
    readers = Readers()

    def is_known(node: Expr) -> bool:
        return readers(node) <= fixed

    @cache
    def averaged(node: Expr) -> Expr:
        if is_known(node):
            return node
        if _is_linear(node, is_known):
            checked = isinstance(node, Check)
            kept = node.children[1:] if checked else ()
            return rebuild(node, [*map(averaged, node.children[: 1 if checked else None]), *kept])
        if not node.shape:
            return _over_one_element(node, graph, fixed, averages, summary)
        whole = isinstance(first := gather(node, [Symbol("", node.shape[0])]), Gather)
        if whole and not isinstance(first.children[0], Random):
            return node
        return build(node.shape[0], lambda k: averaged(gather(node, [k])))

    return averaged(root)


def _is_linear(node: Expr, is_known: Callable[[Expr], bool]) -> bool:
    """Whether its expectation is itself, of its children's expectations."""
    unknown = [child for child in node.children if not is_known(child)]
    if isinstance(node, Stack | Build | Check) or is_operation(node, "add", "neg"):
        return True
    if isinstance(node, Reduce):
        return node.reduction == "sum"
    if isinstance(node, Switch):
        return is_known(node.selector)
    if isinstance(node, Gather):
        return not isinstance(node.base, Random) and all(map(is_known, node.indices))
    if is_operation(node, "div"):
        return is_known(node.children[1])
    return is_operation(node, "mul", "matmul") and len(unknown) == 1


def _over_one_element(
    node: Expr, graph: FactorGraph, fixed: Collection[Random], averages: Averages, summary: Random
) -> Expr:
    (base, indices), *others = (read for read in reads_of(node) if read[0] not in fixed)
    variable = graph.variable_of(base.first)
    if (
        any(other is not base or not all_alike(at, indices) for other, at in others)
        or len(indices) < len(base.shape)
        or any(not index.free <= node.free for index in indices)
        or (places := averages.places(variable.ids)).max() < 0
    ):
        return node
    place, element = gather(Data("", places), indices), Symbol("", None, base.kind)
    function = with_reads(node, lambda read, _: element if read is base else None)
    found: Expr | None
    if variable.domain.finite:
        state = Symbol("", len(variable.domain.states))
        value = substitute(function, {element: state_number(variable, state)})
        share = gather(summary, [place + state])
        found = reduce("sum", (loop_over(state),), select(share > 0, share * value, 0.0))
    else:
        mean, variance = (gather(summary, [place + at]) for at in (0, len(averages.elements)))
        found = _of_moments(function, element, mean, variance, variable in averages.normal)
    return select(place >= 0, found, node) if found else node


def _of_moments(
    function: Expr, element: Symbol, mean: Expr, variance: Expr, normal: bool
) -> Expr | None:
    """Of a quadratic; or for a Gaussian element, of a comparison of straight lines."""
    sd = apply("sqrt", variance)

    def at(node: Expr, value: Expr) -> Expr:
        return substitute(node, {element: value})

    if _degree(function, element) <= 2:
        return (at(function, mean - sd) + at(function, mean + sd)) / 2
    if not normal or not is_operation(function, "lt", "le", "gt", "ge"):
        return None
    low, high = function.children[:: 1 if is_operation(function, "lt", "le") else -1]
    if _degree(gap := high - low, element) != 1:
        return None
    spread = apply("abs", at(gap, mean + sd) - at(gap, mean))
    return select(spread > 0, apply("normal_cdf", at(gap, mean) / spread), at(function, mean))


def _degree(root: Expr, element: Symbol) -> float:
    """As a polynomial, or infinity."""

    @cache
    def degree(node: Expr) -> float:
        if node is element or element not in node.free:
            return node is element
        if not isinstance(node, Apply):
            return math.inf
        degrees, last = list(map(degree, node.children)), node.children[-1]
        if node.name in ("add", "neg") or (node.name == "div" and not degrees[1]):
            return max(degrees)
        if node.name == "pow" and isinstance(last, Constant) and last.value == 2:
            return 2 * degrees[0]
        return sum(degrees) if node.name == "mul" else math.inf

    return degree(root)
