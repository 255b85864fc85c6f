"""What can be known of an expression before inference: its value, its bounds, its gaps."""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from functools import cached_property

import numpy as np

from pgmlang.base.errors import ModelError
from pgmlang.base.source import Span
from pgmlang.expr.build import constant, rebuild, stretch, with_variables
from pgmlang.expr.evaluate import Rows, value_of
from pgmlang.expr.nodes import (
    Apply,
    Build,
    Check,
    Constant,
    Data,
    Expr,
    Gather,
    Loop,
    Plate,
    Random,
    Reduce,
    Stack,
    Switch,
    Symbol,
    is_fixed,
    plate_symbols,
    variables_in,
)
from pgmlang.graph.domain import INT, Domain
from pgmlang.semantics.scope import Knowledge

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)


def fixed_integer(expr: Expr) -> int | None:
    return int(value_of(expr)) if is_fixed(expr) else None


def as_observed(root: Expr, known: Knowledge) -> Expr:
    """`root` reading the inputs themselves in place of the variables that they observe."""
    return with_variables(root, known.observed)


def structural(expr: Expr, known: Knowledge, subject: str, span: Span, hint: str = "") -> Expr:
    """`expr` for a place where only data and indices may be read."""
    expr = as_observed(expr, known)
    for variable in variables_in(expr):
        message = f"{subject} may read only data and indices, but '{variable.name}' is random"
        raise ModelError(message, span, hint or None)
    return expr


def over_cells(node: Expr, replace: Callable[[Data], Expr]) -> Expr | None:
    """If `node` only picks cells of an input, the same picks from `replace(input)`."""
    if isinstance(node, Data):
        return replace(node)
    if isinstance(node, Gather | Build | Check) and (
        inner := over_cells(node.children[0], replace)
    ):
        return rebuild(node, [inner, *node.children[1:]])
    return None


def gaps_of(node: Expr) -> Expr | None:
    """Where the cells that `node` picks are missing."""
    if isinstance(node, Constant):
        return stretch(constant(False), node.shape)

    def gaps(data: Data) -> Expr:
        flags = np.zeros(data.shape, bool) if data.missing is None else data.missing
        return Data(f"missing({data.name})", flags)  # by this name a stream knows to fill it in

    return over_cells(node, gaps)


def fixed_difference(stop: Expr, start: Expr) -> int | None:
    """`stop - start` if it is the same in every row, as for `t - 2` and `t`."""
    terms: Counter[Hashable] = Counter()

    def add(node: Expr, times: int) -> None:
        factors = node.children if isinstance(node, Apply) and node.name == "mul" else ()
        varying = [factor for factor in factors if not is_fixed(factor)]
        if is_fixed(node):
            terms[None] += times * int(value_of(node))
        elif isinstance(node, Apply) and node.name in ("add", "neg") and node.depth < 12:
            for child in node.children:
                add(child, times if node.name == "add" else -times)
        elif len(varying) == 1:
            add(varying[0], times * math.prod(int(value_of(f)) for f in factors if is_fixed(f)))
        else:
            terms[(node.base, node.indices) if isinstance(node, Gather) else node] += times

    add(stop, 1)
    add(start, -1)
    difference = terms.pop(None, 0)
    return None if any(terms.values()) else difference


def domain_bounds(domain: Domain) -> Bounds:
    if domain.kind == "labels":
        return 0, len(domain.states) - 1
    if domain.finite and domain.states:
        return float(domain.states[0]), float(domain.states[-1])
    if domain.kind in ("probability", "simplex"):
        return 0, 1
    return (0, math.inf) if domain.kind == "positive" else UNBOUNDED


class Bounder:
    """Finds ends that an expression never passes. They need not be reached.

    With a `plate`, what is not random is evaluated in its rows; without, only types count.
    """

    def __init__(self, known: Knowledge, plate: Plate | None) -> None:
        self._known = known
        self._plate = plate
        self._done: dict[Expr, Bounds] = {}

    @cached_property
    def _rows(self) -> Rows:
        return Rows().expand(self._plate or ())

    def __call__(self, node: Expr) -> Bounds:
        if node not in self._done:
            low, high = self._evaluated(node) or self._deduced(node)
            self._done[node] = UNBOUNDED if math.isnan(low) or math.isnan(high) else (low, high)
        return self._done[node]

    def _evaluated(self, node: Expr) -> Bounds | None:
        if isinstance(node, Constant):
            values = node.value
        elif self._plate is None or node.random or not node.free <= plate_symbols(self._plate):
            return None
        else:
            values, faults = (self._rows if node.free else Rows()).attempt(node)
            if faults is not None:
                values = values[faults == 0] if len(faults) == len(values) else values
        return (float(values.min()), float(values.max())) if values.size else None

    def _deduced(self, node: Expr) -> Bounds:
        if node.kind == "bool":
            return 0, 1
        if isinstance(node, Random | Data):
            return self._declared(node)
        if isinstance(node, Symbol):
            return (0, node.extent - 1) if node.extent and self._plate is not None else UNBOUNDED
        if isinstance(node, Gather | Build | Check):
            return self(node.children[0])
        if isinstance(node, Switch | Stack):
            parts = node.branches if isinstance(node, Switch) else node.children
            return hull([self(part) for part in parts])
        if isinstance(node, Reduce):
            return self._of_reduction(node)
        if isinstance(node, Apply):
            low, high = _of_operation(node.name, [self(child) for child in node.children])
            return low, high - (node.name == "mod" and node.kind == "int")
        return UNBOUNDED

    def _declared(self, node: Expr) -> Bounds:
        domain = self._known.domain_of(node)
        if domain == INT and self._plate is not None and (source := self._known.observed.get(node)):
            gaps = gaps_of(source)
            if gaps and not value_of(gaps).any():  # an `int` has no ends but those observed
                return self(source)
        return self._known.bounds.get(node) or (domain_bounds(domain) if domain else UNBOUNDED)

    def _of_reduction(self, node: Reduce) -> Bounds:
        if node.reduction != "sum":
            return UNBOUNDED if node.reduction == "prod" else self(node.body)
        loops = [clause for clause in node.plate if isinstance(clause, Loop)]
        most = math.prod(max(self(loop.stop)[1] - self(loop.start)[0], 0) for loop in loops)
        return _product(self(node.body), (0, most))


def hull(parts: list[Bounds]) -> Bounds:
    return min(low for low, _ in parts), max(high for _, high in parts)


def _product(first: Bounds, second: Bounds) -> Bounds:
    corners = [a * b if a and b else 0 for a in first for b in second]
    return min(corners), max(corners)


def _of_operation(name: str, parts: list[Bounds]) -> Bounds:
    lows, highs = zip(*parts, strict=True)
    (low, high), (last_low, last_high) = parts[0], parts[-1]
    match name:
        case "add":
            return sum(lows), sum(highs)
        case "min" | "max":
            return (min(lows), min(highs)) if name == "min" else (max(lows), max(highs))
        case "neg":
            return -high, -low
        case "abs":
            return max(low, -high, 0), max(high, -low)
        case "mul":
            for part in parts[1:]:
                low, high = _product((low, high), part)
            return low, high
        case "div" | "floordiv" if last_low > 0:
            ends = _product((low, high), (1 / last_high, 1 / last_low))
            if name == "floordiv" and math.isfinite(high - low + last_high):
                corners = [end // divisor for end in (low, high) for divisor in parts[-1]]
                return min(corners), max(corners)
            return ends if name == "div" else (np.floor(ends[0]), ends[1])
        case "floor":
            return np.floor(low), np.floor(high)
        case "mod" if last_low > 0:
            return 0, last_high
        case "pow" if low >= 0 and last_low >= 0:
            with np.errstate(over="ignore"):
                return min(np.float_power(low, parts[-1])), max(np.float_power(high, parts[-1]))
        case "exp" | "sqrt":
            return 0, math.inf
        case "logistic" | "normal_cdf" | "softmax":
            return 0, 1
    return UNBOUNDED
