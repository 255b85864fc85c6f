"""What a method is predicted to cost on a field of some size, and what it may spend."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

from pgmlang.base.units import show_bytes
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.messages.field import Field
from pgmlang.inference.messages.iteration import SECONDS_PER_STEP, Job, Meter, Solution

Method: TypeAlias = Callable[[Field, Job], Solution]

USUAL_SECONDS = 10.0  # of counted work, for the default when there is no time limit
_SHARE_OF_TIME = 0.9  # the rest is for reading the answer out
_USUAL_SWEEPS = 50


class Extent(NamedTuple):
    """The size of a field."""

    uses: int  # places in the scopes of its tables
    slots: int
    states: float  # of a variable, on average
    entries: float = 0.0  # of all its tables, if the method copies them


@dataclass(frozen=True, eq=False)
class Offer:
    estimate: Estimate
    method: Method
    options: Mapping[str, Any]
    memory: int
    seconds: float  # for a row, unless there is a time limit

    def meter(self, context: Context, runs_in_row: int, runs_left: int) -> Meter:
        """The allowance for one run of the method."""
        if context.budget.seconds:
            return Meter(context, _SHARE_OF_TIME * max(context.seconds_left(), 0) / runs_left)
        return Meter(context, self.seconds / runs_in_row)


def offer(method: str, reason: str, request: Request, extent: Extent) -> Offer | str:
    """`method` names a module of this package and a function in it."""
    module, name = method.split(".")
    (uses, slots, states, entries), memory = extent, request.budget.memory
    held = int(uses * (24 + 8 * states) + 40 * slots)
    if held + 8 * entries > memory:
        return f"its messages need {show_bytes(held + 8 * entries)}"
    work = 100 * uses + 10 * entries if entries else uses * states**2
    estimate = Estimate(reason, _USUAL_SWEEPS * work * SECONDS_PER_STEP, memory, "approximate")
    if name in ("bp", "mean_field") or request.options.get("regions") == "factors":
        estimate.bytes = int(held + 8 * entries)
    else:
        estimate.notes.append("its regions are chosen as it runs, and may take all this memory")
    seconds = math.inf
    if name == "climb":
        seconds = max(USUAL_SECONDS, 4 * estimate.seconds)
        estimate.seconds, estimate.algorithm = request.budget.seconds or seconds, "bp"
    run = getattr(import_module(f"{__package__}.{module}"), name)
    own = held if name == "climb" else 16 * uses + 16 * slots
    return Offer(estimate, run, request.options, memory - own, seconds)
