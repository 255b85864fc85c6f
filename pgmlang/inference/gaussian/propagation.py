"""Gaussian belief propagation. If it converges, its means are exact; its variances are not."""

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.digraph import components
from pgmlang.base.sparse import Sparse
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.gaussian.posterior import Beliefs, Improper
from pgmlang.inference.gaussian.system import System


def has_loops(system: System, blocks: Ints) -> bool:
    """Whether there is a loop, even with the unknowns of each of `blocks` taken as one."""
    matrix = system.quadratic.matrix
    rows = np.minimum(matrix.rows, system.quadratic.partners[matrix.rows])
    return all(_loops(rows, nodes[matrix.columns]) for nodes in (np.arange(system.size), blocks))


def _loops(rows: Ints, nodes: Ints) -> bool:
    count = int(nodes.max(initial=0)) + 1
    rows, nodes = np.divmod(np.unique(rows * count + nodes), count)
    # Rows over the same nodes are one factor; a sum of random keys tells them apart.
    keys = np.zeros(int(rows.max(initial=0)) + 1, np.int64)
    np.add.at(keys, rows, np.random.default_rng(0).integers(1 << 62, size=count)[nodes])
    factors = np.unique(keys, return_inverse=True)[1]
    ends = np.divmod(np.unique(factors[rows] * count + nodes), count)
    size = count + len(keys)
    return len(ends[0]) > size - components(size, ends[0] + count, ends[1])[0]


class LoopyBeliefs(Beliefs):
    """Messages between pairs of unknowns, all sent at once, until no belief moves."""

    def __init__(
        self, system: System, iterations: int, tolerance: float, damping: float, context: Context
    ) -> None:
        self.system, matrix = system, system.precision
        own = np.stack(
            [matrix.diagonal(), system.descent(np.zeros(system.size), system.quadratic.offsets)]
        )
        if not (own[0] > 0).all():
            raise Improper(int(own[0].argmin()))
        senders, receivers, couplings, reverse = _edges(matrix)
        # Each belief and message is a precision, and a precision times a mean.
        beliefs, messages = own, np.zeros((2, len(senders)))
        self.iterations, self.residual = 0, np.inf
        while self.iterations < iterations and self.residual > tolerance:
            cavity = beliefs[:, senders] - messages[:, reverse]
            with np.errstate(all="ignore"):
                sent = -couplings / cavity[0] * np.stack([couplings, cavity[1]])
                sent = damping * messages + (1 - damping) * sent
                fresh = own + [np.bincount(receivers, part, system.size) for part in sent]
                moved = np.abs(fresh[1] / fresh[0] - beliefs[1] / beliefs[0]) * np.sqrt(fresh[0])
            if not ((fresh[0] > 0) & (moved < 1e50)).all():
                break
            self.residual = max(moved.max(), np.abs(fresh[0] / beliefs[0] - 1).max())
            beliefs, messages = fresh, sent
            self.iterations += 1
            try:
                context.checkpoint()
            except OutOfTime:
                break
        self.converged = bool(self.residual <= tolerance)
        self._precisions, self.point = beliefs[0], beliefs[1] / beliefs[0]
        cavity = beliefs[0, senders] - messages[0, reverse]
        # Bethe's determinant: that of each node, less a share for each edge's correlation.
        shrinkage = np.abs(1 + messages[0] / cavity[reverse])
        self.log_determinants = np.array([np.log(beliefs[0]).sum() - np.log(shrinkage).sum() / 2])

    @property
    def variances(self) -> Floats:
        return np.asarray(1 / self._precisions[None])

    @property
    def diagnostics(self) -> dict[str, float]:
        return {"iterations": self.iterations, "residual": float(self.residual)}


def _edges(matrix: Sparse) -> tuple[Ints, Ints, Floats, Ints]:
    """Each directed edge's ends and coupling, and the number of its reverse."""
    upper = np.flatnonzero(matrix.rows < matrix.columns)
    ends = matrix.rows[upper], matrix.columns[upper]
    reverse = np.roll(np.arange(2 * len(upper)), len(upper))
    return (
        np.concatenate(ends),
        np.concatenate(ends[::-1]),
        np.tile(matrix.values[upper], 2),
        reverse,
    )
