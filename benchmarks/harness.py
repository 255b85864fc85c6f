"""Timing, checking and the rows of the table."""

import resource
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

HEADER = (
    "| Work | Input | pgmlang | Compared with | Its figure | Ratio | Target | Met |\n"
    "| --- | --- | ---: | --- | ---: | ---: | --- | --- |"
)


class Disagreement(Exception):
    """The two sides gave different answers."""


@dataclass(frozen=True)
class Row:
    """Two figures of which less is better. The ratio is theirs over ours."""

    work: str
    input: str
    ours: float
    peer: str
    theirs: float
    least: float | None = None  # the ratio to reach
    most: float | None = None  # the ratio not to pass, for a prediction
    unit: str = "s"

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        target = met = ""
        if self.least is not None:
            target = f"{self.least:.{2 if self.least < 10 else 3}g}x" + (
                f" to {self.most:.2g}x" if self.most else ""
            )
            met = "yes" if self.least <= self.ratio <= (self.most or np.inf) else "**no**"
        ours, theirs = self._spell(self.ours), self._spell(self.theirs)
        ratio = f"{self.ratio:,.{0 if self.ratio >= 20 else 1 if self.ratio >= 2 else 2}f}x"
        cells = (self.work, self.input, ours, self.peer, theirs, ratio, target, met)
        return f"| {' | '.join(cells)} |"

    def _spell(self, figure: float) -> str:
        if self.unit == "s" and figure < 1:
            return f"{figure * 1e3:.3g} ms"
        shown = f"{figure:,.0f}" if 1e3 <= figure < 1e5 else f"{figure:.3g}"
        return f"{shown} {self.unit}".rstrip()


def mean_row(rows: Sequence[Row], least: float) -> Row:
    """The geometric mean of some rows of one kind."""
    ours = statistics.geometric_mean(row.ours for row in rows)
    theirs = statistics.geometric_mean(row.theirs for row in rows)
    first, name = rows[0], f"**geometric mean of {len(rows)}**"
    return Row(first.work, name, ours, first.peer, theirs, least, unit=first.unit)


def best_seconds(
    work: Callable[[], object],
    clock: Callable[[], float] = time.process_time,
    patience: float = 0.3,
) -> float:
    """The least time of several calls after a first: at least two, and more within `patience`."""
    work()
    times: list[float] = []
    while len(times) < 2 or (sum(times) < patience and len(times) < 200):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def children_seconds() -> float:
    """The CPU time of all the child processes that have ended."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def check_agreement(what: str, ours: ArrayLike, theirs: ArrayLike, tolerance: float) -> None:
    """Stop a benchmark if two sides differ, since their times would then mean nothing."""
    gap = np.abs(np.asarray(ours) - np.asarray(theirs)).max(initial=0)
    if not gap <= tolerance:
        raise Disagreement(f"{what}: the answers differ by {gap:.2g}")
