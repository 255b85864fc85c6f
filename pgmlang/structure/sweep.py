"""Orders that sweep a graph from one end to the other, which suit chains and lattices."""

import numpy as np

from pgmlang.base.arrays import Ints
from pgmlang.base.kernel import kernel
from pgmlang.graph.tables import Scopes
from pgmlang.structure.tree import integers

_SORTED_RUN = 8  # sorting all the neighbours of a hub by insertion would be quadratic


def sweep_order(count: int, scopes: Scopes) -> Ints:
    """The reverse Cuthill-McKee order. It adds no edge to a tree, and crosses a grid in a line."""
    visit = _breadth_first.sized(8 * (count + len(scopes.elements)))
    return visit(count, scopes.start, scopes.elements)[::-1].copy()


@kernel
def _breadth_first(count: int, start: Ints, elements: Ints) -> Ints:
    """Visit each part twice, the second time from where the first ended, low degrees first."""
    zero = np.int64(0)
    degree = integers(count, zero)
    latest_use = integers(count, zero - 1)
    earlier_use = integers(len(elements), zero)
    scope_of = integers(len(elements), zero)
    for scope in range(len(start) - 1):
        for use in range(start[scope], start[scope + 1]):
            degree[elements[use]] += start[scope + 1] - start[scope] - 1
            scope_of[use] = scope
            earlier_use[use] = latest_use[elements[use]]
            latest_use[elements[use]] = use

    queue = integers(count, zero)
    visits = integers(count, zero)
    first = end = zero
    for seed in range(count):
        if visits[seed]:
            continue
        first = end
        for visit in range(1, 3):
            queue[first] = seed if visit == 1 else queue[end - 1]
            visits[queue[first]] = visit
            head, end = first, first + 1
            while head < end:
                siblings = end
                use = latest_use[queue[head]]
                while use >= 0:
                    for other_use in range(start[scope_of[use]], start[scope_of[use] + 1]):
                        other = elements[other_use]
                        if visits[other] == visit:
                            continue
                        visits[other] = visit
                        place, lowest = end, max(siblings, end - _SORTED_RUN)
                        while place > lowest and degree[queue[place - 1]] > degree[other]:
                            queue[place] = queue[place - 1]
                            place -= 1
                        queue[place] = other
                        end += 1
                    use = earlier_use[use]
                head += 1
    return queue
