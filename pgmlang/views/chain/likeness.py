"""Whether a model's steps are the same however long it is, as those of a stream must be."""

from collections.abc import Hashable
from itertools import zip_longest

from pgmlang.expr.nodes import Apply, Constant, Data, Expr, Random, Symbol
from pgmlang.graph.families import Family
from pgmlang.views.chain.chain import Chain
from pgmlang.views.chain.feeds import Feed


def dependent_on_length(one: Chain, other: Chain, until: int) -> Family | None:
    """A statement that differs before a time, between two lengths of one model."""
    for ours, theirs in zip_longest(_described(one, until), _described(other, until)):
        if not ours or not theirs or ours[1] != theirs[1]:
            family: Family = (ours or theirs)[0]
            return family
    return None


def _described(chain: Chain, until: int) -> list[tuple[Family, Hashable]]:
    digests: dict[Expr, int] = {}

    def digest(node: Expr) -> int:
        if node not in digests:
            own: Hashable = None
            parts = node.indices if isinstance(node, Feed) else node.children
            if isinstance(node, Constant | Data):
                own = node.value.tobytes()
            elif isinstance(node, Random):
                cell = chain.cell_of[node]
                own = node.name, cell[1:], len(cell.variable.domain.states)
            elif isinstance(node, Apply | Symbol):
                own = node.name
            digests[node] = hash((type(node).__name__, node.shape, own, *map(digest, parts)))
        return digests[node]

    found: list[tuple[Family, Hashable]] = []
    for placed in chain.placed:
        term, times = placed.term, placed.times
        if times.start <= until:
            parts = filter(None, [placed.condition, term.target, *term.arguments])
            found.append((term.source, (times.start, min(times.stop, until), *map(digest, parts))))
    return found
