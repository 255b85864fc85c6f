"""Constructors that keep expressions in one normal form.

Constants fold, and indexing is pushed down to the leaves, so `(a * x + b)[i]` and
`a * x[i] + b` are the same expression to everything that reads one.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Shape
from pgmlang.base.errors import ModelError
from pgmlang.base.source import Span
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import (
    Apply,
    Build,
    Check,
    Constant,
    Count,
    Expr,
    Gather,
    Guard,
    Kind,
    Loop,
    Operand,
    Plate,
    Reduce,
    Reduction,
    Site,
    Stack,
    Switch,
    Symbol,
)
from pgmlang.expr.operations import OPERATIONS

PAIRWISE: dict[Reduction, str] = {
    "sum": "add",
    "prod": "mul",
    "any": "or",
    "all": "and",
    "min": "min",
    "max": "max",
}
_NEUTRAL = {"add": 0, "mul": 1}
_TAKEN_IN_LOGS = ("exp", "normal_cdf", "logistic", "mul", "div", "pow")
_LARGEST_FOLDED = 1 << 16  # entries; a larger product of constants is left for the evaluator


def constant(value: Any) -> Constant:
    array = np.asarray(value)
    kind = array.dtype.kind
    return Constant(array.astype({"b": np.bool_, "i": np.int64}.get(kind, np.float64), copy=False))


def as_expr(operand: Operand) -> Expr:
    return operand if isinstance(operand, Expr) else constant(operand)


def common_kind(items: Sequence[Expr]) -> Kind:
    kinds = {item.kind for item in items}
    return "real" if "real" in kinds else "int" if "int" in kinds else "bool"


def common_shape(items: Sequence[Expr], span: Span | None = None) -> Shape:
    """The shape that all stretch to. Only scalars and missing leading axes stretch."""
    longest: Shape = ()
    for item in items:
        if len(item.shape) > len(longest):
            longest = item.shape
    for item in items:
        if item.shape and item.shape != longest[len(longest) - len(item.shape) :]:
            raise ModelError(f"the shapes {list(item.shape)} and {list(longest)} do not fit", span)
    return longest


def apply(name: str, *operands: Operand, span: Span | None = None) -> Expr:
    """An operation of `OPERATIONS`. There is no subtraction: add a `neg`."""
    operation = OPERATIONS[name]
    arguments = [as_expr(operand) for operand in operands]
    shape = common_shape(arguments, span) if not operation.shape else None
    if operation.shape:
        shape = operation.shape(*(argument.shape for argument in arguments))
    if shape is None:
        shapes = " and ".join(str(list(argument.shape)) for argument in arguments)
        raise ModelError(f"{name} cannot take arguments of shape {shapes}", span)
    kind = _number_kind(name, arguments) if operation.kind == "number" else operation.kind
    if name in _NEUTRAL:
        arguments = [a for a in arguments if not is_number(a, _NEUTRAL[name])] or arguments[:1]
    if name in PAIRWISE.values() and len(arguments) == 1 and arguments[0].kind == kind:
        return arguments[0]
    return _folded(Apply(name, arguments, shape, kind, span))


def _number_kind(name: str, arguments: Sequence[Expr]) -> Kind:
    if common_kind(arguments) == "real":
        return "real"
    if name != "pow":
        return "int"
    # A power of integers is one only where its exponent is known to be small and not negative.
    base, exponent = arguments
    if isinstance(exponent, Constant) and exponent.value.min(initial=0) >= 0:
        most = int(exponent.value.max(initial=0))
    elif isinstance(exponent, Symbol) and exponent.extent is not None:
        most = exponent.extent
    else:
        return "real"
    if isinstance(base, Constant):
        return "int" if most * np.log2(np.abs(base.value).max(initial=1)) < 53 else "real"
    return "int" if most <= 3 else "real"


def is_number(node: Expr, number: float) -> bool:
    return isinstance(node, Constant) and not node.shape and node.value.item() == number


def _folded(node: Expr) -> Expr:
    """A node over constants as a constant, unless it has a fault, which may never be reached."""
    if node.random or node.free or not all(isinstance(c, Constant) for c in node.children):
        return node
    if node.shape and np.prod(node.shape, dtype=float) > _LARGEST_FOLDED:
        return node
    if isinstance(node, Apply) and not any(child.shape for child in node.children):
        values = (child.value for child in node.children if isinstance(child, Constant))
        numbers = ((value.dtype.str, value.tobytes()) for value in values)
        value = _scalar_value(node.name, node.kind, *numbers)
    else:
        value = _value(node)
    return node if value is None else Constant(value)


@lru_cache(maxsize=1024)
def _scalar_value(name: str, kind: Kind, *numbers: tuple[str, bytes]) -> Array | None:
    """Every density repeats a few sums on the same numbers. As bytes, 0 and -0 stay apart."""
    arguments = [Constant(np.frombuffer(raw, dtype).reshape(())) for dtype, raw in numbers]
    return _value(Apply(name, arguments, (), kind, None))


def _value(node: Expr) -> Array | None:
    value, faults = Rows().attempt(node)
    return None if faults is not None or _leaves_range(node, value) else np.asarray(value[0])


def _leaves_range(node: Expr, value: Array) -> bool:
    """Whether a result under- or overflows, though a `factor` could still take its log."""
    if not isinstance(node, Apply) or node.kind != "real" or node.name not in _TAKEN_IN_LOGS:
        return False
    lost = (np.abs(value) < np.finfo(np.float64).tiny) | np.isinf(value)
    if not lost.any():
        return False
    for child in node.children:
        assert isinstance(child, Constant)
        lost = lost & (child.value != 0) & np.isfinite(child.value)
    return bool(lost.any())


def same_number(first: Expr, second: Operand) -> Expr:
    """Equality that forgives the rounding of real numbers."""
    second = as_expr(second)
    equal = apply("eq", first, second)
    if common_kind([first, second]) != "real":
        return equal
    return equal | (apply("abs", first - second) < 1e-12 * apply("abs", second))


def check(
    value: Expr, condition: Expr, message: str, *shown: Expr, span: Span | None = None
) -> Expr:
    if isinstance(condition, Constant) and condition.value.all():
        return value
    return Check(value, condition, message, shown, span)


def stretch(node: Expr, shape: Shape) -> Expr:
    """`node` repeated along the leading axes of `shape` that it lacks."""
    for size in reversed(shape[: len(shape) - len(node.shape)]):
        node = Build(Symbol("", size), node)
    return node


def switch(selector: Expr, branches: Sequence[Expr], span: Span | None = None) -> Expr:
    """The branch at the position `selector`, which is in range; an array selects by element."""
    shape = common_shape([selector, *branches], span)
    if selector.shape:
        parts = [stretch(part, shape) for part in (selector, *branches)]

        def element(index: Symbol) -> Expr:
            chooser, *options = (gather(part, [index]) for part in parts)
            return switch(chooser, options, span)

        return build(shape[0], element)
    kind = common_kind(branches)
    if all(isinstance(branch, Constant) for branch in branches):
        values = [np.broadcast_to(b.value, shape) for b in branches if isinstance(b, Constant)]
        return gather(constant(values), [selector])
    if isinstance(selector, Constant) and branches[int(selector.value)].kind == kind:
        return stretch(branches[int(selector.value)], shape)
    return Switch(selector, [stretch(branch, shape) for branch in branches], kind)


def select(condition: Expr, then: Operand, otherwise: Operand, span: Span | None = None) -> Expr:
    return switch(condition, [as_expr(otherwise), as_expr(then)], span)


def stack(items: Sequence[Expr]) -> Expr:
    """An array of items of one shape."""
    if all(isinstance(item, Constant) for item in items):
        return constant([item.value for item in items if isinstance(item, Constant)])
    return Stack(items, common_kind(items))


def build(size: int, element: Callable[[Symbol], Expr]) -> Expr:
    """The array `[element(i) for i in 0..<size]`."""
    symbol = Symbol("", size)
    return Build(symbol, element(symbol))


def build_matrix(rows: int, columns: int, entry: Callable[[Symbol, Symbol], Expr]) -> Expr:
    return build(rows, lambda i: build(columns, lambda j: entry(i, j)))


def transposed(matrix: Expr) -> Expr:
    return build_matrix(matrix.shape[1], matrix.shape[0], lambda i, j: gather(matrix, [j, i]))


def loop_over(symbol: Symbol) -> Loop:
    """The loop over all of a symbol's extent."""
    return Loop(symbol, constant(0), constant(symbol.extent))


def reduce(reduction: Reduction, plate: Plate, body: Expr, span: Span | None = None) -> Expr:
    kind: Kind = "real" if body.kind == "real" else "int"
    return Reduce(reduction, plate, body, "bool" if reduction in ("any", "all") else kind, span)


def reduce_first_axis(reduction: Reduction, array: Expr, span: Span | None = None) -> Expr:
    if isinstance(array, Stack):
        return apply(PAIRWISE[reduction], *array.children, span=span)
    if isinstance(array, Constant) and reduction == "sum":
        return constant(array.value.sum(axis=0))
    index = Symbol("", array.shape[0])
    return reduce(reduction, (loop_over(index),), gather(array, [index]), span)


def gather(base: Expr, indices: Sequence[Expr], site: Site | None = None) -> Expr:
    """`base` at scalar positions on its leading axes."""
    done: dict[Expr, Expr] = {}

    def push(node: Expr) -> Expr:
        # A child that lacks leading axes takes only the later indices.
        lacking = len(base.shape) - len(node.shape)
        if lacking >= len(indices):
            return node
        if node not in done:
            later = Site(site.name, site.span, site.lows[lacking:]) if site and lacking else site
            elementwise = isinstance(node, Apply) and not OPERATIONS[node.name].shape
            if elementwise:
                done[node] = rebuild(node, [push(child) for child in node.children])
            elif isinstance(node, Switch):
                done[node] = switch(node.selector, [push(branch) for branch in node.branches])
            elif isinstance(node, Check | Reduce):
                done[node] = rebuild(node, [push(node.children[0]), *node.children[1:]])
            else:
                done[node] = _gather_opaque(node, indices[lacking:], later)
        return done[node]

    return push(base)


def _gather_opaque(base: Expr, indices: Sequence[Expr], site: Site | None) -> Expr:
    if isinstance(base, Gather):
        if base.site:
            lows = (*base.site.lows, *[0] * len(base.indices))[: len(base.indices)]
            span = site.span if site else base.site.span
            site = Site(base.site.name, span, lows + (site.lows if site else ()))
        return _folded(Gather(base.base, (*base.indices, *indices), site))
    if not isinstance(base, Stack | Build):
        return _folded(Gather(base, indices, site))
    position = _in_range(indices[0], base.shape[0], site)
    later = site and Site(site.name, site.span, site.lows[1:])
    if isinstance(base, Stack):
        return switch(position, [gather(item, indices[1:], later) for item in base.children])
    element = gather(substitute(base.body, {base.symbol: position}), indices[1:], later)
    if base.symbol in base.body.free or position is indices[0]:
        return element
    return check(element, position >= 0, "")  # carries the position's fault, if it has one


def _in_range(position: Expr, size: int, site: Site | None) -> Expr:
    """`position` as an integer, with a fault if it is outside `0..<size`."""
    if isinstance(position, Symbol) and position.extent is not None and position.extent <= size:
        return position
    return _folded(Gather(constant(np.arange(size)), [position], site))


def rebuild(node: Expr, children: Sequence[Expr]) -> Expr:
    """A node like this one over other children."""
    if all(new is old for new, old in zip(children, node.children, strict=True)):
        return node
    first, *rest = children
    if isinstance(node, Apply):
        return apply(node.name, *children, span=node.span)
    if isinstance(node, Gather):
        return gather(first, rest, node.site)
    if isinstance(node, Switch):
        return switch(first, rest)
    if isinstance(node, Check):
        return check(first, rest[0], node.message, *rest[1:], span=node.span)
    if isinstance(node, Build):
        return Build(node.symbol, first)
    if isinstance(node, Reduce):
        bounds = iter(rest)
        plate = tuple(
            Loop(clause.symbol, next(bounds), next(bounds))
            if isinstance(clause, Loop)
            else Guard(next(bounds))
            if isinstance(clause, Guard)
            else clause
            for clause in node.plate
        )
        return reduce(node.reduction, plate, first, node.span)
    return stack(children)


def substitute(root: Expr, values: Mapping[Symbol, Expr]) -> Expr:
    """`root` with expressions in place of some free symbols."""
    done: dict[Expr, Expr] = dict(values.items())

    def visit(node: Expr) -> Expr:
        if node.free.isdisjoint(values):
            return node
        if node not in done:
            done[node] = rebuild(node, [visit(child) for child in node.children])
        return done[node]

    return visit(root)


def replacing(values: Mapping[Any, Expr]) -> Callable[[Expr], Expr]:
    """A rewrite that puts expressions in place of some variables. What roots share stays shared."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if not node.random or not node.children:
            return values.get(node, node)
        if node not in done:
            done[node] = rebuild(node, [visit(child) for child in node.children])
        return done[node]

    return visit


def with_variables(root: Expr, values: Mapping[Any, Expr]) -> Expr:
    return replacing(values)(root)


def renamed(
    plate: Plate, outer: Mapping[Symbol, Expr] | None = None
) -> tuple[Plate, dict[Symbol, Expr]]:
    """The plate over new symbols, and what stands for each old one, those of `outer` included.

    A sum needs them before it can end up inside a copy of itself.
    """
    fresh = dict(outer or {})
    clauses: list[Loop | Guard | Count] = []
    for clause in plate:
        if isinstance(clause, Guard):
            clauses.append(Guard(substitute(clause.condition, fresh)))
            continue
        symbol = Symbol(clause.symbol.name, clause.symbol.extent)
        if isinstance(clause, Loop):
            ends = substitute(clause.start, fresh), substitute(clause.stop, fresh)
            clauses.append(Loop(symbol, *ends))
        else:
            clauses.append(Count(symbol))
        fresh[clause.symbol] = symbol
    return tuple(clauses), fresh


def entry_of_product(product: Expr, indices: Sequence[Expr]) -> Expr:
    """One entry of a `matmul`, as a sum."""
    left, right = product.children
    inner, split = Symbol("", left.shape[-1]), len(left.shape) - 1
    entry = gather(left, [*indices[:split], inner]) * gather(right, [inner, *indices[split:]])
    return reduce("sum", (loop_over(inner),), entry)
