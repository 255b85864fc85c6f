"""The record by which an algorithm joins the registry, and the cost that it quotes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

from pgmlang.graph.answers import Quality
from pgmlang.graph.queries import Question
from pgmlang.inference.context import Budget

if TYPE_CHECKING:
    from pgmlang.inference.problem import Problem, Step

ProblemT = TypeVar("ProblemT")
StepT = TypeVar("StepT")


@dataclass(frozen=True)
class Option:
    """An option of `using`. A value must be a `kind`, and one of `choices` or in `low..high`."""

    name: str
    kind: type
    default: Any
    meaning: str
    low: float | None = None
    high: float | None = None
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    """What the planner tells `propose`."""

    budget: Budget
    options: Mapping[str, Any]  # checked, with defaults filled in
    named: bool = False  # the user asked for this algorithm, so being slow is no reason to decline
    seconds_to_beat: float = float("inf")  # the best step so far, or the limit on an exact one
    # Plans a subproblem, such as an E-step, or raises `NotApplicable`. Steps may keep it.
    plan: Callable[["Problem", Budget], "Step"] | None = None


@dataclass
class Estimate:
    """A step's cost for one row of evidence, from operation counts, and why it suits."""

    reason: str
    seconds: float
    bytes: int
    quality: Quality = "exact"
    width: int | None = None
    log2_entries: float | None = None
    order: Any = None  # element ids, first eliminated first
    notes: list[str] = field(default_factory=list)
    integrated: list[str] | None = None  # the variables that a hybrid sums out exactly
    algorithm: str = ""  # the planner fills in the record's name, unless a default names another
    tentative: bool = False  # a default whose run may raise `GivesWay`


class GivesWay(Exception):
    """A tentative step does not suit these numbers, so the next default should answer."""


class Deferral(str):
    """A reason that only gives way to another algorithm, and so explains no refusal."""


@dataclass(frozen=True)
class Algorithm(Generic[ProblemT, StepT]):
    """`propose` returns a step, or the reason why the algorithm does not apply."""

    name: str
    family: str
    applies_to: str
    guarantee: str
    questions: frozenset[Question]
    propose: Callable[[ProblemT, Request], StepT | str]
    options: tuple[Option, ...] = ()
    reads: Literal["tables", "graph"] = "tables"  # `propose` takes a FiniteProblem, or a Problem


Records: TypeAlias = tuple[Algorithm[Any, Any], ...]


def lazily(module: str, function: str) -> Callable[..., Any]:
    """A `propose` that is imported when first asked, so that the registry loads quickly."""
    return lambda problem, request: getattr(import_module(module), function)(problem, request)
