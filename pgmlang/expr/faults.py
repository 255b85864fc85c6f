"""The wording of each fault that evaluation can meet, given the position where it arose."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from pgmlang.base.arrays import Array, Ints
from pgmlang.base.errors import DataError, Error, ModelError
from pgmlang.expr.nodes import Apply, Check, Data, Gather, Reduce
from pgmlang.expr.operations import OPERATIONS

Wording: TypeAlias = Callable[[tuple[int, ...]], Error]

_SIGNS = {"add": " + ", "mul": " * ", "div": " / ", "pow": " ^ ", "mod": " % ", "floordiv": " // "}


def _at(array: Array, position: tuple[int, ...]) -> Array:
    """The entry of an array that may not vary along every axis of `position`."""
    return np.asarray(
        array[tuple(p if n > 1 else 0 for p, n in zip(position, array.shape, strict=False))]
    )


def _show(value: Array) -> str:
    if value.ndim:
        more = ", ..." if len(value) > 6 else ""
        return f"[{', '.join(_show(np.asarray(item)) for item in value[:6])}{more}]"
    return "undefined" if np.isnan(value) else f"{float(value):.6g}"


def out_of_range(node: Gather, axis: int, positions: Ints) -> Wording:
    def describe(at: tuple[int, ...]) -> Error:
        site = node.site
        name = site.name if site else getattr(node.base, "name", "an array")
        low = site.lows[axis] if site and axis < len(site.lows) else 0
        index, size = int(_at(positions, at)) + low, node.base.shape[axis]
        which = f"axis {axis + 1} of " if len(node.base.shape) > 1 else ""
        extent = f"runs from {low} to {low + size - 1}" if size else "is empty"
        return ModelError(
            f"the index {index} is out of range: {which}{name} {extent}",
            site.span if site else None,
            "a negative index does not count from the end" if index < 0 <= low else None,
        )

    return describe


def missing_cell(node: Gather, positions: Sequence[Ints]) -> Wording:
    def describe(at: tuple[int, ...]) -> Error:
        data = node.base
        assert isinstance(data, Data)
        cell = [int(_at(position, at)) for position in positions]
        cell += at[len(at) - len(node.shape) :]
        flat = int(np.ravel_multi_index(cell, data.shape)) if cell else 0
        place = data.place(flat) if data.place else f"position {flat}"
        return DataError(
            f"{data.name} is missing at {place}, and the model reads it",
            node.site.span if node.site else None,
            f"fill it in, give {data.name} a distribution with ~, or guard it with missing(...)",
        )

    return describe


def division(node: Apply) -> Wording:
    return lambda _: ModelError("division by zero", node.span)


def overflow(node: Apply | Reduce) -> Wording:
    return lambda _: ModelError(
        "this integer is too large", node.span, "multiply by 1.0 to work in real numbers"
    )


def undefined(node: Apply | Reduce, arguments: Sequence[Array]) -> Wording:
    def describe(at: tuple[int, ...]) -> Error:
        if isinstance(node, Reduce):
            return ModelError(f"this {node.reduction} of infinities has no value", node.span)
        if OPERATIONS[node.name].shape:
            cause = "the matrix is singular" if node.name == "inverse" else "it meets an infinity"
            return ModelError(f"{node.name} has no value here: {cause}", node.span)
        shown = [_show(_at(argument, at)) for argument in arguments[:6]]
        sign = _SIGNS.get(node.name)
        text = sign.join(shown) if sign else f"{node.name}({', '.join(shown)})"
        hint = "write a hard constraint with require" if node.name == "mul" else None
        return ModelError(f"{text} has no value", node.span, hint)

    return describe


def empty_reduction(node: Reduce) -> Wording:
    return lambda _: ModelError(f"the {node.reduction} of no values does not exist", node.span)


def failed_check(node: Check, shown: Sequence[Array]) -> Wording:
    def describe(at: tuple[int, ...]) -> Error:
        batch = at[: len(at) - len(node.condition.shape)]
        # Not str.format, since the message may hold a user's names.
        pieces = node.message.split("{}", len(shown))
        values = [_show(_at(array, batch)) for array in shown] + [""]
        return ModelError("".join(map(str.__add__, pieces, values)), node.span)

    return describe
