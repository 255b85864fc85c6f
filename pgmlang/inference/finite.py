"""The problem that algorithms over tables solve, and what they return."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.graph.answers import Quality
from pgmlang.graph.tables import Scopes, Tables
from pgmlang.inference.algorithm import Algorithm, Estimate
from pgmlang.inference.context import Context
from pgmlang.inference.means import Means

T = TypeVar("T")
Task: TypeAlias = Literal["sum", "max", "sample"]


@dataclass(eq=False)
class FiniteProblem:
    """A question about the product of some `factors` of `tables`, which may fall into parts.

    It says which elements are observed and never their values, so one step serves many rows.
    Every element of those factors is in `free` or `given`. One of `free` that is in no factor has
    weight 1 on each state.
    """

    tables: Tables
    factors: Ints
    free: Ints  # ascending: the elements that are summed out, maximised or drawn
    given: Ints  # the element of each column of evidence; one that is also free may be -1 there
    task: Task
    targets: Scopes  # of free elements: the tables that "sum" returns, or singletons to sample
    maximised: Ints  # for "max", ascending; the rest of `free` is summed out first
    draws: int = 0
    runs: int = 1  # how many rows of evidence to expect over the step's life
    name: Callable[[int], str] = str  # of an element, for messages
    means: Means | None = None  # for `expect`
    _derived: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    def derived(self, key: object, derive: Callable[[], T]) -> T:
        """`derive()`, computed once, so that proposals share work such as an order."""
        if key not in self._derived:
            self._derived[key] = derive()
        result: T = self._derived[key]
        return result


@dataclass
class FiniteResult:
    """A leading axis runs over rows of evidence.

    An impossible row has `log_weight` -inf, and any finite filler elsewhere.
    """

    log_weight: Floats  # log of the total weight; for "max", of the assignment found
    beliefs: Floats | None = None  # for "sum": the normalised tables of `targets`, end to end
    states: Ints | None = None  # [row, maximised] for "max"; [row, draw, target] for "sample"
    quality: Quality = "exact"
    converged: bool = True
    weighed: bool = True  # false if `log_weight` only tells the possible rows from the others
    bounds: Floats | None = None  # [row, 2] on the total or the best weight; infinite if open
    unsolved: Bools | None = None  # rows whose -inf means that a stopped search found nothing
    algorithms: list[str] = field(default_factory=list)  # if not just the estimate's
    diagnostics: dict[str, Any] = field(default_factory=dict)


class FiniteStep(Protocol):
    """A planned computation. It keeps no state between runs, so threads may share it."""

    @property
    def estimate(self) -> Estimate: ...

    def run(self, evidence: Ints, context: Context) -> FiniteResult:
        """Answer for each row of `evidence`, which holds a state for each of `given`."""


FiniteAlgorithm: TypeAlias = Algorithm[FiniteProblem, FiniteStep]
