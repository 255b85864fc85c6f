"""Features of the rows of a mixture: each state's log weight is a linear function of them."""

import math
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.kernel import kernel_with
from pgmlang.base.sparse import Sparse
from pgmlang.codegen.elementary import exp

_CELLS_AT_ONCE = 1 << 15  # so that a block of chances stays in the cache
_BLOCK = 64  # sparse rows whose exponentials are taken in one vectorised loop
_NEGLIGIBLE = -700.0  # below this `exp` gives subnormal numbers, which are slow
_SEEDING_ROWS = 2000
_SEEDING_ROUNDS = 10
_SEEDING_TRIALS = 4
_SHARPNESS = 50.0


@dataclass(frozen=True, eq=False)
class DenseFeatures:
    values: Floats  # [feature, row]; the first feature is 1
    locating: Ints  # those that tell where a row lies, for seeding

    @property
    def width(self) -> int:
        return len(self.values)

    def logs(self, weights: Floats) -> Floats:
        """[row, state], from weights as [feature, state]."""
        return self.values.T @ weights

    def pool(self, weights: Floats) -> tuple[Floats, float]:
        """Each feature summed under each state's chances, and the sum of the log normalisers."""
        sums, log_total = np.zeros(weights.shape), 0.0
        by_state, step = weights.T.copy(), max(_CELLS_AT_ONCE // weights.shape[1], 256)
        for start in range(0, self.values.shape[1], step):
            block = self.values[:, start : start + step]
            chances = by_state @ block
            peaks = chances.max(axis=0)
            chances -= peaks
            possible = chances > _NEGLIGIBLE
            np.exp(np.maximum(chances, _NEGLIGIBLE, out=chances), out=chances)
            chances *= possible
            totals = chances.sum(axis=0)
            chances *= 1 / totals
            sums += block @ chances.T
            log_total += float(peaks.sum() + np.log(totals).sum())
        return sums, log_total

    def noise(self, states: int, generator: np.random.Generator) -> Floats:
        """Weights that change each log weight by about 1."""
        sizes = np.abs(self.values[:, :_SEEDING_ROWS]).mean(axis=1, keepdims=True)
        sizes[sizes == 0] = np.inf
        return np.asarray(generator.normal(size=(self.width, states)) / sizes / self.width**0.5)

    def seeds(self, states: int, generator: np.random.Generator) -> Floats:
        """Weights that give each row to the nearest centre of a rough clustering."""
        rows = generator.permutation(self.values.shape[1])[:_SEEDING_ROWS]
        points = self.values[np.ix_(self.locating, rows)].T
        middle, scale = points.mean(axis=0), points.std(axis=0)
        scale[scale == 0] = 1.0
        centres = _centres((points - middle) / scale, states, generator)
        weights = np.zeros((self.width, states))
        weights[self.locating] = (centres / scale).T
        weights[0] -= (centres**2).sum(axis=1) / 2 + centres @ (middle / scale)
        return _SHARPNESS * weights


def _centres(points: Floats, count: int, generator: np.random.Generator) -> Floats:
    """By greedy k-means++, and then a few of Lloyd's rounds."""

    def distances(centres: Floats) -> Floats:
        squares = (points**2).sum(axis=1) + (centres**2).sum(axis=1)[:, None]
        return np.asarray(np.maximum(squares - 2 * centres @ points.T, 1e-12))

    centres = points[generator.integers(len(points), size=count)]
    nearest = distances(centres[:1])[0]
    for at in range(1, count):
        trials = points[generator.choice(len(points), _SEEDING_TRIALS, p=nearest / nearest.sum())]
        outcomes = np.minimum(nearest, distances(trials))
        best = outcomes.sum(axis=1).argmin()
        centres[at], nearest = trials[best], outcomes[best]
    for _ in range(_SEEDING_ROUNDS):
        members = distances(centres).argmin(axis=0) == np.arange(count)[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ points / np.maximum(sizes, 1), centres)
    return centres


@dataclass(frozen=True, eq=False)
class SparseFeatures:
    """Such as a token's document and its word."""

    matrix: Sparse  # [row, feature]

    @property
    def width(self) -> int:
        return self.matrix.width

    def logs(self, weights: Floats) -> Floats:
        return np.stack([self.matrix.times(column) for column in weights.T], axis=1)

    def pool(self, weights: Floats) -> tuple[Floats, float]:
        matrix, sums, states = self.matrix, np.zeros(weights.shape), weights.shape[1]
        block = np.empty(_BLOCK * states)
        log_total = _pool.sized(4 * len(matrix.values) * states)(
            matrix.starts, matrix.columns, matrix.values, weights, sums, block
        )
        return sums, log_total

    def seeds(self, states: int, generator: np.random.Generator) -> Floats:
        return self.noise(states, generator) / 2

    def noise(self, states: int, generator: np.random.Generator) -> Floats:
        squares = np.bincount(self.matrix.columns, self.matrix.values**2, self.width)
        counts = np.bincount(self.matrix.columns, minlength=self.width)
        sizes = np.sqrt(np.where(squares > 0, squares / np.maximum(counts, 1), 1.0))
        noise = generator.normal(size=(self.width, states)) / sizes[:, None]
        return np.asarray(noise * (counts < self.matrix.height)[:, None])


@kernel_with(fastmath={"contract", "reassoc"})
def _pool(
    starts: Ints, columns: Ints, values: Floats, weights: Floats, sums: Floats, chances: Floats
) -> float:
    states, log_total = weights.shape[1], 0.0
    for first in range(0, len(starts) - 1, _BLOCK):
        count = min(_BLOCK, len(starts) - 1 - first)
        chances[:] = 0.0
        for row in range(count):
            own = chances[row * states : (row + 1) * states]
            for entry in range(starts[first + row], starts[first + row + 1]):
                column, value = np.uint64(columns[entry]), values[entry]
                for state in range(states):
                    own[state] += value * weights[column, state]
            peak = own[0]
            for state in range(states):
                peak = max(peak, own[state])
            for state in range(states):
                own[state] -= peak
            log_total += peak
        for cell in range(count * states):
            chances[cell] = exp(chances[cell]) if chances[cell] > _NEGLIGIBLE else 0.0
        for row in range(count):
            own = chances[row * states : (row + 1) * states]
            total = 0.0
            for state in range(states):
                total += own[state]
            log_total += math.log(total)
            for entry in range(starts[first + row], starts[first + row + 1]):
                column, share = np.uint64(columns[entry]), values[entry] / total
                for state in range(states):
                    sums[column, state] += share * own[state]
    return log_total
