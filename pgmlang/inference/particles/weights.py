"""Draws batches of weighted samples until their weights can be trusted, and judges them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.errors import NotConverged
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.resampling import systematic_picks

T = TypeVar("T")

AIMED_SIZE = 10_000  # effective draws, at which a sampler left to itself stops
ENOUGH_SIZE = 1000  # and with which it has converged, if it cannot get that far
_LEAST_SIZE = 100  # when the user fixes the draws
_HEAVIEST_TAIL = 0.7  # from here the weights' mean settles too slowly to be of use
_TAIL_DRAWS = 400
_MOST_WORK = 3e9  # operations, of a sampler left to itself with no time limit
_BATCH_WORK = 2e7
_LARGEST_BATCH = 1 << 14
_TRY = "ask for more draws, allow more --time, or use a Markov chain such as `gibbs`"


class Weights:
    """Running totals of the weights of independent draws."""

    def __init__(self) -> None:
        self.count = 0
        self.log_total = self._log_squares = -math.inf
        self._largest: Floats = np.zeros(0)

    @staticmethod
    def of(logs: Floats) -> "Weights":
        weights = Weights()
        weights.count = len(logs)
        if (top := logs.max()) > -math.inf:
            scaled = np.exp(logs - top)
            weights.log_total = top + math.log(scaled.sum())
            weights._log_squares = 2 * top + math.log(np.square(scaled).sum())
            weights._largest = np.sort(logs)[-_TAIL_DRAWS:]
        return weights

    def join(self, other: "Weights") -> None:
        self.count += other.count
        self.log_total = np.logaddexp(self.log_total, other.log_total)
        self._log_squares = np.logaddexp(self._log_squares, other._log_squares)
        self._largest = np.sort(np.append(self._largest, other._largest))[-_TAIL_DRAWS:]

    @property
    def size(self) -> float:
        """How many draws of equal weight these are worth."""
        if self.log_total == -math.inf:
            return 0.0
        return min(math.exp(2 * self.log_total - self._log_squares), self.count)

    @property
    def log_mean(self) -> float:
        return float(self.log_total - math.log(self.count))

    @property
    def error(self) -> float:
        """The standard error of `log_mean`."""
        return math.sqrt(1 / self.size - 1 / self.count)

    @property
    def tail(self) -> float:
        """Hill's estimate of the Pareto shape; above 0.5 the weights have no variance."""
        largest = self._largest[-max(int(self.size / 2), 2) :]
        largest = largest[largest > -math.inf]
        return float((largest[1:] - largest[0]).mean()) if len(largest) > 1 else 0.0


@dataclass(frozen=True)
class Quota:
    """How many draws to make: `draws` if the user said, and else until they are worth enough."""

    draws: int | None
    work: float  # operations for each draw
    needed: int = 0  # draws that the answer itself holds
    least_share: float = 0.0  # of effective draws, below which it is not worth going on

    @property
    def batch(self) -> int:
        return int(min(max(_BATCH_WORK / (self.work + 1), 16), _LARGEST_BATCH))

    @property
    def seconds(self) -> float:
        return 1e-3 + 1e-9 * self.work * (self.draws or 2 * AIMED_SIZE)

    def fill(
        self,
        draw: Callable[[int, int], tuple[Weights, T]],
        take: Callable[[Weights, T], None],
        context: Context,
    ) -> Weights:
        """`draw(number, count)` runs on any thread, and `take` gets each batch in order."""
        total, batches, aim = Weights(), 0, max(AIMED_SIZE, self.needed)
        most = self.draws or max(_MOST_WORK / (self.work + 50), 4 * aim)
        if not self.draws and context.budget.seconds:
            most = math.inf
        if not self.draws and self.least_share:
            most = min(most, aim / self.least_share)
        goal = self.draws or aim
        while goal > total.count:
            starts = enumerate(range(total.count, goal, self.batch), batches)
            jobs = ((number, min(self.batch, goal - start)) for number, start in starts)
            try:
                for weights, drawn in context.map(lambda job: draw(*job), jobs):
                    batches += 1
                    total.join(weights)
                    if weights.size:
                        take(weights, drawn)
                    context.checkpoint(total.count / goal)
            except OutOfTime:
                break
            if total.size < 0.99 * aim:
                growth = min(1.1 * aim / max(total.size, 1), 4)
                goal = int(min(growth * total.count, most))
        return total

    def judge(self, weights: Weights) -> dict[str, Any]:
        """The diagnostics, which hold `advice` unless the draws have converged."""
        if not weights.size:
            raise NotConverged(
                f"none of {weights.count:,} draws agreed with the evidence, "
                "which is very unlikely or impossible",
                hint=_TRY,
            )
        found: dict[str, Any] = {
            "draws": weights.count,
            "ess": weights.size,
            "log_evidence_error": weights.error,
            "tail_shape": weights.tail,
        }
        least = min(_LEAST_SIZE, 0.99 * self.draws) if self.draws else ENOUGH_SIZE
        if weights.size < least:
            worth = f"{weights.count:,} weighted draws are worth only {weights.size:,.0f}"
            found["advice"] = f"{worth}; {_TRY}"
        elif weights.tail > _HEAVIEST_TAIL:
            found["advice"] = f"a few draws far outweigh the rest, and more may lie unseen; {_TRY}"
        return found


def resampled(logs: Floats, count: int, generator: np.random.Generator) -> Ints:
    return systematic_picks(np.exp(logs - logs.max()), count, generator)
