"""Updates one element at a time from the terms that it reaches: by enumeration or slice sampling.

The slice is found by stepping out and shrinking (Neal 2003), on a scale that has no bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints, join, starts_of
from pgmlang.codegen.natives import invoke
from pgmlang.codegen.variates import categorical, exponential, uniform
from pgmlang.graph.tables import Scopes
from pgmlang.graph.variables import Variable
from pgmlang.inference.gibbs.buckets import exponentiate
from pgmlang.inference.gibbs.packing import packed, part
from pgmlang.inference.sampling.blocks import Block, Move, function_at, move_kernel
from pgmlang.views.conjugate.view import ConjugateView
from pgmlang.views.density.view import DensityView

MOST_ENUMERATED = 1024  # states; a longer range is sliced
# The scales. On the line a partner is a mirror image; on the logit scale it takes what is left.
_LINE, _LOG, _LOGIT, _WHOLE, _LISTED = range(5)
_MOST_STEPS_OUT, _MOST_SHRINKS = 40, 300
_WIDTH_TO_JUMP, _LEARNING_RATE = 3.0, 0.1


def is_enumerated(variable: Variable) -> bool:
    domain = variable.domain
    long_range = isinstance(domain.states, range) and len(domain.states) > MOST_ENUMERATED
    return domain.finite and not long_range


@dataclass
class _Sites:
    elements: Ints
    partners: Ints  # the element itself, if it has none
    scales: Ints


def _sites(view: ConjugateView, variable: Variable, free: Bools) -> _Sites:
    ids, kind = variable.ids, variable.domain.kind
    if kind == "simplex":
        # Each entry trades with the next free one of its row, and the last with the first.
        rows = [row[free[row]] for row in ids.reshape(-1, ids.shape[-1])]
        rows = [row for row in rows if len(row) > 1]
        elements = join(rows)
        return _Sites(
            elements, join([np.roll(row, -1) for row in rows]), np.full(len(elements), _LOGIT)
        )
    if kind == "covariance":
        chosen = free[ids] & free[ids.mT] & (ids <= ids.mT)
        return _Sites(ids[chosen], ids.mT[chosen], np.where(ids == ids.mT, _LOG, _LINE)[chosen])
    low, high = view.ends(variable)
    scale = _LINE if low != 0 else _LOGIT if high == 1 else _LOG
    if variable.domain.number_kind != "real":
        scale = _LISTED if is_enumerated(variable) else _WHOLE
    elements = ids[free[ids]].ravel()
    return _Sites(elements, elements, np.full(len(elements), scale))


class SiteBySite(Block):
    """Its `reals` are the steps of one call, and then the states of each variable, or its ends."""

    algorithm = "gibbs"

    def __init__(
        self,
        density: DensityView,
        view: ConjugateView,
        variables: Sequence[Variable],
        free: Bools,
        reason: str,
    ) -> None:
        self.reason = reason
        sites = [_sites(view, variable, free) for variable in variables]
        elements, partners = join([s.elements for s in sites]), join([s.partners for s in sites])
        changed = np.stack([elements, partners], axis=1)
        used = np.stack([elements >= 0, elements != partners], axis=1)
        self._function = density.local(Scopes(starts_of(used.sum(axis=1)), changed[used]))
        listings = [v.domain.numbers if is_enumerated(v) else view.ends(v) for v in variables]
        lengths, counts = np.array(list(map(len, listings))), [len(s.elements) for s in sites]
        self._reals = np.concatenate([[self._function.steps], *listings], dtype=np.float64)
        self._ints = packed(
            elements,
            partners,
            join([s.scales for s in sites]),
            (1 + starts_of(lengths)[:-1]).repeat(counts),
            lengths.repeat(counts),
        )
        self._memory = np.ones(len(elements) + self._function.work_size + lengths.max())
        self.steps = self._function.steps * float((lengths + 4) @ counts)

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        marks = np.array([self._function.work_size])
        return Move(_update, (self._function,), self._reals, self._ints, self._memory.copy(), marks)


@move_kernel
def _update(
    functions: Any,
    reals: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    elements, partners, scales = part(ints, 0), part(ints, 1), part(ints, 2)
    firsts, lengths = part(ints, 3), part(ints, 4)
    widths, work = memory[: len(elements)], memory[len(elements) :]
    local, weights, calls = function_at(functions, 0), work[marks[0] :], 0
    for site in range(len(elements)):
        element, listing = elements[site], reals[firsts[site] : firsts[site] + lengths[site]]
        if scales[site] == _LISTED:
            for position in range(len(listing)):
                state[element] = listing[position]
                weights[position] = invoke(local, state, work, work, work, stream, site)
            exponentiate(weights, len(listing))
            state[element] = listing[categorical(stream, weights, len(listing))]
            invoke(local, state, work, work, work, stream, site)
            calls += len(listing) + 1
            continue
        place = site, element, partners[site], scales[site]
        jump, made = _slice(local, state, work, stream, place, listing, widths[site])
        calls += made
        if warming:
            widths[site] += _LEARNING_RATE * (_WIDTH_TO_JUMP * jump - widths[site])
            widths[site] = max(widths[site], 2.0 if scales[site] == _WHOLE else 1e-300)
    return float(calls * (reals[0] + 30))


@move_kernel
def _slice(
    local: Any,
    state: Floats,
    work: Floats,
    stream: Array,
    place: tuple[int, int, int, int],
    ends: Floats,
    width: float,
) -> tuple[float, int]:
    """Returns how far the point moved, and how many calls that took."""
    site, element, partner, scale = place
    old, old_partner = state[element], state[partner]
    total, origin = old + old_partner if partner != element else 1.0, old
    if scale == _LOG:
        origin = np.log(old)
    elif scale == _LOGIT:
        origin = np.log(old / (old_partner if partner != element else 1.0 - old))
    elif scale == _WHOLE:
        origin = old + uniform(stream)
    level = _height(local, state, work, stream, place, ends, total, origin) - exponential(stream)
    left = origin - width * uniform(stream)
    right, leftwards = left + width, int(_MOST_STEPS_OUT * uniform(stream))
    calls = 3
    for _ in range(leftwards):
        if not _height(local, state, work, stream, place, ends, total, left) > level:
            break
        left, calls = left - width, calls + 1
    for _ in range(_MOST_STEPS_OUT - 1 - leftwards):
        if not _height(local, state, work, stream, place, ends, total, right) > level:
            break
        right, calls = right + width, calls + 1
    for _ in range(_MOST_SHRINKS):
        point, calls = left + (right - left) * uniform(stream), calls + 1
        if _height(local, state, work, stream, place, ends, total, point) > level:
            return abs(point - origin), calls
        left, right = (point, right) if point < origin else (left, point)
    state[partner], state[element] = old_partner, old
    invoke(local, state, work, work, work, stream, site)
    return 0.0, calls


@move_kernel
def _height(
    local: Any,
    state: Floats,
    work: Floats,
    stream: Array,
    place: tuple[int, int, int, int],
    ends: Floats,
    total: float,
    point: float,
) -> float:
    """Move to a point on the site's scale, and return the log density there."""
    site, element, partner, scale = place
    value, other, stretch = point, point, 0.0
    if scale == _LOG:
        value, stretch = np.exp(point), point
    elif scale == _LOGIT:
        share, rest = 1.0 / (1.0 + np.exp(-point)), 1.0 / (1.0 + np.exp(point))
        value, other, stretch = total * share, total * rest, np.log(share * rest)
    elif scale == _WHOLE:
        value = np.floor(point)
    inside = ends[0] <= value <= ends[1] if scale == _WHOLE else ends[0] < value < ends[1]
    if not inside:
        return -np.inf
    state[partner] = other
    state[element] = value
    return stretch + invoke(local, state, work, work, work, stream, site)
