"""Quick proofs about families whose plates are boxes. A failed proof shows nothing."""

import math
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from pgmlang.base.digraph import reached
from pgmlang.expr.affine import MAX_BOX_LOOPS, Box, affine, box_of, box_rows
from pgmlang.expr.build import loop_over
from pgmlang.expr.evaluate import MAX_ROWS
from pgmlang.expr.nodes import Build, Check, Constant, Expr, Gather, Random, Reduce
from pgmlang.graph.dependencies import body_of, reads_of
from pgmlang.graph.families import Definition, Draw, Family


def plainly_sound(family: Family) -> bool:
    """Whether all that is not random is free of faults, even in untaken branches."""
    box = box_of(family.plate)
    return box is not None and _sound(body_of(family), box)


def _sound(root: Expr, box: Box) -> bool:
    lengths = [max(steps.stop - steps.start, 0) for steps in box.values()]
    if len(lengths) > MAX_BOX_LOOPS or math.prod(lengths) > MAX_ROWS:
        return False
    rows, pending, seen = box_rows(box), [root], {root}
    while pending:
        node = pending.pop()
        if not node.random:
            if not isinstance(node, Constant) and rows.attempt(node)[1] is not None:
                return False
            continue
        parts = list(node.children)
        if isinstance(node, Build | Reduce):
            inner = box_of((loop_over(node.symbol),) if isinstance(node, Build) else node.plate)
            outer = {symbol: steps for symbol, steps in box.items() if symbol in node.free}
            if inner is None or not _sound(node.body, outer | inner):
                return False
            continue
        if isinstance(node, Check) and not node.condition.random:
            if not rows.attempt(node.condition)[0].all():
                return False
        elif isinstance(node, Gather):
            for index, size in zip(node.indices, node.base.shape, strict=False):
                if not index.random:
                    positions = rows.attempt(index)[0]
                    if positions.min(initial=0) < 0 or positions.max(initial=-1) >= size:
                        return False
            parts = parts[not node.base.children :]  # an input is read only at those positions
        pending += [part for part in parts if part not in seen]
        seen.update(parts)
    return True


def plainly_acyclic(families: Sequence[Draw | Definition]) -> bool:
    """Whether no variable needs itself, or does only at earlier places on the first axis."""
    needs: dict[Random, set[Random]] = {family.variable.node: set() for family in families}
    earlier: list[tuple[Random, Random]] = []
    unaligned: list[tuple[Random, Random]] = []
    for family in families:
        own = affine(family.indices[0]) if family.indices else None
        for read, indices in reads_of(body_of(family)):
            other = affine(indices[0]) if indices else None
            lag = own - other if own and other else None
            edge = family.variable.node, read
            if lag is None or lag.slopes or lag.offset < 0:
                unaligned.append(edge)
            if lag and not lag.slopes and lag.offset > 0:
                earlier.append(edge)
            else:
                needs[edge[0]].add(read)
    try:
        TopologicalSorter(needs).prepare()
    except CycleError:
        return False
    # What is left is a cycle that goes back along the axis and comes forward by another way.
    for reader, read in earlier:
        needs[reader].add(read)
    return not earlier or not any(
        reader in reached([read], lambda node: needs.get(node, ()))
        for reader, read in set(unaligned)
    )
