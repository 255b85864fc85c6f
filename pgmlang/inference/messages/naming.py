"""Finds the elements of the regions that a user lists by name."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from pgmlang.base.errors import OptionError, near_miss
from pgmlang.graph.tables import Scopes
from pgmlang.inference.finite import FiniteProblem

_SLICE = re.compile(r"(\d*):(\d*)")
_EXAMPLE = "write a list for each region, as in regions = [[a, b, c], [x[0:2, 0:2]]]"


def listed_regions(problem: FiniteProblem, written: Sequence[Any]) -> Scopes:
    """A member is a variable, an element or a slice. One that stands alone is a region."""
    if not written:
        raise OptionError("the list of regions is empty", hint=_EXAMPLE)
    names = _Names(problem)
    groups = (group if isinstance(group, list) else [group] for group in written)
    return Scopes.of([sorted({e for text in g for e in names.elements(text)}) for g in groups])


def _parts(text: str) -> tuple[str, ...]:
    """A name, and then its indices."""
    name, _, indices = text.partition("[")
    parts = [name, *indices.removesuffix("]").split(",")] if indices else [name]
    return tuple(part.strip().strip('"`') for part in parts)


class _Names:
    def __init__(self, problem: FiniteProblem) -> None:
        self._element = {_parts(problem.name(e)): e for e in range(len(problem.tables.sizes))}
        self._axes: dict[str, list[dict[str, None]]] = {}  # the indices along each, in order
        for name, *indices in self._element:
            axes = self._axes.setdefault(name, [{} for _ in indices])
            for axis, index in zip(axes, indices, strict=False):
                axis[index] = None

    def elements(self, text: Any) -> list[int]:
        if not isinstance(text, str):
            raise OptionError(f"a region holds {text}, which is not a name", hint=_EXAMPLE)
        name, *indices = _parts(text)
        if name not in self._axes:
            hint = near_miss(name, self._axes)
            raise OptionError(f"a region holds {name}, which is no variable here", hint=hint)
        chosen = []
        for axis, index in itertools.zip_longest(self._axes[name], indices):
            if ends := _SLICE.fullmatch(index or ":"):
                low, high = (int(end) if end else None for end in ends.groups())
                chosen.append(list(axis or ())[low:high])
            else:
                chosen.append([index])
        keys = [(name, *position) for position in itertools.product(*chosen)]
        if not keys or any(key not in self._element for key in keys):
            shape = [len(axis) for axis in self._axes[name]]
            raise OptionError(f"a region holds {text}, but {name} has the shape {shape}")
        return [self._element[key] for key in keys]
