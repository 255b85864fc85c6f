"""What the iterative methods share: an account of work, the loop of sweeps, and its result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.inference.context import Context, OutOfTime

SECONDS_PER_STEP = 1e-9  # work is counted in steps of about this long
_STEPS_PER_CALL = 8000  # Python's share of a sweep


class Meter:
    """An allowance of `seconds`: by the clock under a time limit, and otherwise by counted work."""

    def __init__(self, context: Context, seconds: float = math.inf) -> None:
        self.context = context
        self.seconds = seconds
        self.spent = 0.0
        self.stopped = False
        self._left_at_first = context.seconds_left()

    def spend(self, steps: float) -> None:
        if self.context.budget.seconds:
            self.spent = self._left_at_first - self.context.seconds_left()
        else:
            self.spent += (steps + _STEPS_PER_CALL) * SECONDS_PER_STEP
        try:
            self.context.checkpoint()
        except OutOfTime:
            self.stopped = True

    @property
    def left(self) -> float:
        return 0.0 if self.stopped else max(self.seconds - self.spent, 0.0)


@dataclass(frozen=True)
class Job:
    """What a method is told besides the field."""

    options: Mapping[str, Any]
    meter: Meter
    memory: float  # bytes beyond the field's own
    maximise: bool = False
    wants_beliefs: bool = True
    focus: Ints | None = None  # the variables that are asked about, if not all

    @property
    def settings(self) -> "Settings":
        names = Settings.__dataclass_fields__.keys() & self.options.keys()
        return Settings(**{name: self.options[name] for name in names})

    def noise(self, count: int, stream: int) -> Floats:
        """Normal draws. They only disperse starts, so without a seed they are always the same."""
        context = self.meter.context
        seeded = context if context.seed is not None else Context(context.budget, 0)
        return seeded.generator(stream).standard_normal(count)


@dataclass(frozen=True)
class Settings:
    """How to iterate."""

    iterations: int = 1000
    tolerance: float = 1e-6
    damping: float = 0.0
    schedule: str = "sequential"
    caution: int = 0  # one of the four below
    escalate: bool = False  # become more cautious when progress stalls


# How negative counting numbers are treated: as they are; bounded, in part or whole, by a tangent
# that moves after every sweep; or by one that waits until the bound is minimised, which converges.
SINGLE_LOOP, PARTLY_BOUNDED, MOVING_TANGENT, DOUBLE_LOOP = range(4)


@dataclass
class Solution:
    """An answer for one field. A `log_weight` of -inf proves that the field has no weight."""

    log_weight: float
    beliefs: Floats = field(default_factory=lambda: np.zeros(0))
    converged: bool = True
    bounds: tuple[float, float] | None = None
    states: Ints | None = None  # of a maximisation, where -inf only means that these have none
    algorithms: list[str] = field(default_factory=list)
    diagnostics: dict[str, Any] = field(default_factory=dict)


class Sweeper(Protocol):
    """Messages on one field."""

    work: float  # of a sweep

    def start(self, unary: Floats, tilt: Floats | None) -> None:
        """Begin with these terms in place of the field's, and messages that lean by `tilt`."""

    def sweep(self, settings: Settings) -> float:
        """Update every message once, and return the largest change."""

    def solution(self) -> Solution: ...


_NEGLIGIBLE_SHARE = 0.01  # of a mixture's weight, in cases that have not settled
_PATIENCE, _PROGRESS = 30, 0.85  # sweeps within which the least residual must shrink so far


def iterate(sweeper: Sweeper, settings: Settings, meter: Meter, until: float = 0.0) -> Solution:
    """Sweep until nothing changes, or until the meter has only `until` seconds left."""
    sweeps, least, before = 0, math.inf, math.inf
    while True:
        residual = sweeper.sweep(settings)
        meter.spend(sweeper.work)
        sweeps, least = sweeps + 1, min(least, residual)
        if residual <= settings.tolerance or sweeps >= settings.iterations or meter.left <= until:
            break
        if settings.escalate and sweeps % _PATIENCE == 0:
            if least > _PROGRESS * before and settings.caution < DOUBLE_LOOP:
                settings, least = replace(settings, caution=settings.caution + 1), math.inf
            before = least
    solution = sweeper.solution()
    meter.spend(3 * sweeper.work + 10 * _STEPS_PER_CALL)
    solution.converged = residual <= settings.tolerance
    solution.diagnostics = {"iterations": sweeps, "residual": float(residual)}
    return solution


def mixture(parts: Sequence[Solution]) -> Solution:
    """The solution for the union of disjoint cases."""
    possible = [part for part in parts if part.log_weight > -math.inf]
    if len(possible) < 2:
        return replace((possible or parts)[0])
    logs = np.array([part.log_weight for part in possible])
    total = float(np.logaddexp.reduce(logs))
    shares = np.exp(logs - total)
    beliefs = np.zeros_like(possible[0].beliefs)
    for share, part in zip(shares, possible, strict=True):
        beliefs += share * part.beliefs
    doubtful = shares[[not part.converged for part in possible]].sum()
    mixed = replace(
        possible[logs.argmax()],
        log_weight=total,
        beliefs=beliefs,
        converged=bool(doubtful < _NEGLIGIBLE_SHARE),
    )
    if mixed.bounds is not None:
        low, high = np.logaddexp.reduce([part.bounds or (-np.inf, np.inf) for part in possible])
        mixed.bounds = low, high
    return mixed
