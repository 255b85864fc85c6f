"""Keeps tables small: long folds become chains or trees, and wide choices become gates."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pgmlang.base.arrays import Ints, ranges, starts_of
from pgmlang.expr.build import apply, check, select
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Expr, Kind
from pgmlang.views.tables.grids import Slot, entries_of, slots_of
from pgmlang.views.tables.place import Place
from pgmlang.views.tables.workspace import Workspace

SMALL_TABLE = 64  # entries; below this an auxiliary element costs more than it saves
_HOPELESS = 1 << 20  # entries; a fold with this many values that differ will not come to few

Combine = Callable[..., Expr]  # associative, over any number of scalars


def chain(place: Place, combine: Combine, terms: Sequence[Expr]) -> Expr:
    """`combine(*terms)`, with an auxiliary for the part so far whenever that grows too wide."""
    pending: list[Expr] = []
    slots: set[Slot] = set()
    for position, term in enumerate(terms):
        added = slots_of(term) - slots
        if slots and added and math.prod(s.most_states for s in slots | added) > SMALL_TABLE:
            pending, term = [place.compressed(combine(*pending))], place.compressed(term)
            slots = slots_of(*pending)
            if len(slots) > 1 and entries_of(*pending) >= _HOPELESS:
                return combine(*pending, *map(place.compressed, terms[position:]))
        pending.append(term)
        slots |= slots_of(term)
    return combine(*pending)


def tree(workspace: Workspace, combine: Combine, kind: Kind, terms: Ints, lengths: Ints) -> Ints:
    """An element that combines each run of the elements `terms`, or -1 for an empty run.

    Neighbours are paired level by level, so a million terms take twenty vectorised steps.
    """
    while lengths.max(initial=0) > 1:
        within = ranges(np.zeros_like(lengths), lengths)
        kept = within % 2 == 0
        left = np.flatnonzero(kept & (within + 1 < lengths.repeat(lengths)))
        pairs = Place(workspace, Rows(count=len(left)))
        merged = combine(pairs.read(terms[left], kind), pairs.read(terms[left + 1], kind))
        terms = terms.copy()
        terms[left] = pairs.elements(merged)
        terms, lengths = terms[kept], (lengths + 1) // 2
    return np.where(lengths > 0, np.append(terms, -1)[starts_of(lengths)[:-1]], -1)


def wants_gate(place: Place, selector: Expr, branches: Sequence[Expr]) -> bool:
    widest = max(map(entries_of, branches))
    gated = len(branches) * widest * widest * entries_of(selector)
    dense = entries_of(selector, *branches)
    return (
        dense > max(gated, SMALL_TABLE)
        and place.child not in slots_of(selector, *branches)
        and place.is_closed(selector, *branches)
    )


def gate(place: Place, selector: Expr, branches: Sequence[Expr], kind: Kind) -> Expr:
    """An element tied to each branch, when it is selected, by a factor of its own."""
    space, workspace = place.space, place.workspace
    chosen = place.elements(selector)
    candidates = [place.elements(branch) for branch in branches]
    live = np.flatnonzero(place.live)
    result = np.full(place.rows.count, -1)
    result[live] = space.fresh(len(live))
    runs = np.concatenate(candidates).reshape(len(branches), -1)[:, live].ravel()
    starts, first = np.unique(space.starts[runs], return_index=True)
    space.share(result[live], np.unique(space.pool[ranges(starts, space.sizes[runs[first]])]))
    for start in workspace.faults.keys() & starts.tolist():
        workspace.faults[int(space.starts[result[live[0]]])] = workspace.faults[start]

    which, value = place.slot(chosen, "int"), place.slot(result, "real")
    for position, ids in enumerate(candidates):
        candidate = place.slot(ids, "real")
        same = apply("eq", value, candidate) & apply("eq", value.sound, candidate.sound)
        for grid in place.grids(select(apply("ne", which, position) | same, 0.0, -math.inf)):
            workspace.add_factors(grid.scope, grid.values, result[grid.rows], functional=True)
    picked, index = place.read(result, kind), place.read(chosen, "int")
    return picked if isinstance(index, Slot) else check(picked, index >= 0, "")
