"""What must hold of a network, whichever format it came from."""

from collections.abc import Sequence

import numpy as np

from pgmlang.base.arrays import Ints
from pgmlang.base.errors import ModelError, listing
from pgmlang.base.source import Span
from pgmlang.formats.networks.network import MAX_ENTRIES, MAX_SCOPE, Network, SpanOf
from pgmlang.graph.tables import Scopes


class Cycle(Exception):
    """Variables of which each is a parent of the next, and the last of the first."""

    def __init__(self, variables: list[int]) -> None:
        self.variables = variables


def check_size(title: str, variables: int, entries: float, span: Span | None) -> None:
    """Refuse a table over too many variables, or that takes the total of entries too far."""
    if entries > MAX_ENTRIES:
        raise ModelError(f"{title} takes the network past {MAX_ENTRIES:,} entries, the limit", span)
    if variables > MAX_SCOPE:
        raise ModelError(f"{title} is over {variables} variables; the limit is {MAX_SCOPE}", span)


def table_title(network: Network, table: int) -> str:
    if network.kind == "bayesian":
        return f"the table of '{network.names[table]}'"
    scope = listing([network.names[variable] for variable in network.scopes[table]])
    return f"the table over ({scope})"


def check_weights(network: Network, span_of: SpanOf) -> None:
    allowed = (network.values >= 0) & (network.values < np.inf)
    if not allowed.all():
        position = int(allowed.argmin())
        table = _run_of(network.start, position)
        value = network.values[position]
        found = f"the negative number {value:g}" if value < 0 else "a number that is not finite"
        raise ModelError(f"{table_title(network, table)} holds {found}", span_of(table))


def check_row_sums(network: Network, tolerance: float, span_of: SpanOf) -> None:
    """Every row can be normalised, and its sum is within `tolerance` of 1."""
    sums = network.row_sums
    allowed = (abs(sums - 1) <= tolerance) & (sums > 0) & (sums < np.inf)
    if not allowed.all():
        row = int(allowed.argmin())
        table = _run_of(network.first_row, row)
        title = row_title(network, table, row - network.first_row[table])
        raise ModelError(f"{title} sums to {sums[row]:.6g}, not 1", span_of(table))


def row_title(network: Network, table: int, row: int) -> str:
    parents = network.parents(table)
    if table in network.noisy:
        return f"distribution {row + 1} of {table_title(network, table)}"
    if not parents:
        return table_title(network, table)
    states = np.unravel_index(row, network.sizes[parents])
    given = ", ".join(
        f"{network.names[parent]} = {network.labels(parent)[state]}"
        for parent, state in zip(parents, states, strict=True)
    )
    return f"the row for {given} in {table_title(network, table)}"


def check_acyclic(network: Network, span_of: SpanOf) -> None:
    try:
        parents_first(network.scopes, network.last, len(network.names))
    except Cycle as cycle:
        names = [network.names[variable] for variable in cycle.variables]
        path = " -> ".join([*names[:12], *["..."] * (len(names) > 12), names[0]])
        raise ModelError(f"the arcs form a cycle: {path}", span_of(cycle.variables[0])) from None


def parents_first(scopes: Scopes, children: Ints, count: int) -> Sequence[int]:
    """The variables, each after its parents and otherwise in order. Raises `Cycle` if it must.

    Each scope ends in its child, and no two share one.
    """
    if (scopes.elements <= children.repeat(scopes.lengths)).all():
        return range(count)
    elements, start = scopes.elements.tolist(), scopes.start.tolist()
    waiting: list[list[int]] = [[] for _ in range(count)]
    for table, child in enumerate(children.tolist()):
        waiting[child] = elements[start[table] : start[table + 1] - 1][::-1]
    placed: dict[int, None] = {}
    entered = [False] * count
    for root in range(count):
        path = [root]
        while path:
            variable = path[-1]
            entered[variable] = True
            if not waiting[variable]:
                placed[path.pop()] = None
            elif (parent := waiting[variable].pop()) not in placed:
                if entered[parent]:
                    raise Cycle(path[path.index(parent) :][::-1])
                path.append(parent)
    return list(placed)


def conditional_children(network: Network, tolerance: float) -> Ints:
    """The variable whose distribution each table of a "directed" network truly is, or -1."""
    last = network.last
    alone = np.bincount(last + 1)[last + 1] == 1
    conditional = alone & (last >= 0) & network.in_every_row(abs(network.row_sums - 1) <= tolerance)
    chosen = np.flatnonzero(conditional)
    try:
        parents_first(network.scopes.take(chosen), last[chosen], len(network.names))
    except Cycle:
        conditional[:] = False
    return np.where(conditional, last, -1)


def _run_of(starts: Ints, position: int) -> int:
    return int(np.searchsorted(starts, position, side="right")) - 1
