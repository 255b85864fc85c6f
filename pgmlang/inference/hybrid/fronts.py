"""Where a Gaussian part's nodes lie as a sweep passes along a sequence of switches.

The sweep has a *stage* for each switch. A node is in the *front* from the first stage that needs
it to the last, and keeps one place there all that while. The rest can be eliminated: those behind
as the sweep goes, and those ahead once, beforehand.
"""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.graph.tables import Scopes


@dataclass(frozen=True)
class Fronts:
    """Each of the lists has an entry for each stage."""

    slots: Scopes  # the coefficients that are added to the front
    arrivals: Scopes  # the places of the nodes that join it before that
    departures: Scopes  # and of those that leave it afterwards
    places: Ints  # of each node
    width: int


def fronts_of(changed: Scopes, used: Ints, ends: Ints, shares: Floats) -> Fronts:
    """`changed` has the slots that each stage may change, among all that are `used`.

    `ends` has the two nodes of each slot, and `shares` how far along its variable each node is.
    """
    stages, count = len(changed), len(shares)
    first, last = np.full(count, stages), np.full(count, -1)

    def need(slots: Ints, when: Ints) -> None:
        for nodes in ends[:, slots]:
            np.minimum.at(first, nodes, when)
            np.maximum.at(last, nodes, when)

    need(changed.elements, changed.owners)
    middle = np.where(last >= 0, (first + last) // 2, (shares * stages).astype(np.int64))
    # A node with many neighbours, such as a drift, waits for them.
    degrees, (one, other) = np.bincount(ends[:, used].ravel(), minlength=count), ends[:, used]
    when = middle[np.where(degrees[one] <= degrees[other], one, other)]
    need(used, when)
    first, last = np.minimum(first, middle), np.maximum(last, middle)
    places = _places(first, last)
    lists = (
        Scopes.by_key(*pair, stages) for pair in ((used, when), (places, first), (places, last))
    )
    return Fronts(next(lists), next(lists), next(lists), places, int(places.max()) + 1)


def _places(first: Ints, last: Ints) -> Ints:
    """As few as can be, such that nodes in the front together have different ones."""
    count, width = len(first), 0
    places, vacant = [0] * count, list[int]()
    for event in np.append(2 * first, 2 * last + 1).argsort(kind="stable").tolist():
        if event >= count:
            vacant.append(places[event - count])
        elif vacant:
            places[event] = vacant.pop()
        else:
            places[event], width = width, width + 1
    return np.array(places)
