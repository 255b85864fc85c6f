"""Meanings worked out on demand, so that statements may stand in any order."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from pgmlang.base.errors import Error, ModelError, raise_all
from pgmlang.base.source import Span

T = TypeVar("T")
U = TypeVar("U")

MAX_DEPTH = 150
MAX_TERMS = 100_000
TERMS_PER_CHARACTER = 20
TERMS_PER_SUBMODEL = 10  # what its block and its variables cost, beside its expressions
_POSTPONE_DEPTH = 30


class Halt(ModelError):
    """A fault after which the rest of an expression is not worth reading."""


class Circular(Halt):
    """Something is needed to work itself out."""


class _Postponed(Exception):
    """Unwinds Python's stack, so that a long chain of definitions does not overflow it."""


class Work:
    """What is being worked out now, and how much more may be."""

    def __init__(self) -> None:
        self.active: list[Lazy[Any]] = []
        self.depth = 0
        self.terms = 0  # read so far, a function's at each of its calls
        self.allowance = MAX_TERMS  # grows with the text
        self.guessing = 0  # while above 0 a circle is a failed attempt, and is not remembered

    def check_expansion(self, span: Span) -> None:
        """Allow one more call of a function or a submodel."""
        if self.terms > self.allowance:
            message = f"functions and submodels expand past the limit of {self.allowance:,} terms"
            raise Halt(message, span, "use a plate or a comprehension in place of recursion")

    def too_deep(self, span: Span) -> Halt:
        message = f"this is nested more than {MAX_DEPTH} levels deep, counting what it calls"
        return Halt(message, span, "recursion must end on data; a long formula can be cut in parts")


class Lazy(Generic[T]):
    """A value or its error, computed once. `compute` may be abandoned and started again."""

    def __init__(
        self, work: Work, compute: Callable[[], T], span: Span, name: str | None = None
    ) -> None:
        self.span = span
        self.name = name
        self._work = work
        self._compute = compute
        self._running = False
        self._outcome: tuple[T] | Error | None = None

    def get(self) -> T:
        if self._outcome is None:
            self._settle()
        if isinstance(self._outcome, tuple):
            return self._outcome[0]
        assert self._outcome
        raise self._outcome.with_traceback(None)

    def settle_as(self, value: T) -> None:
        self._outcome = (value,)

    def peek(self) -> T | None:
        """The value, if it is already worked out."""
        return self._outcome[0] if isinstance(self._outcome, tuple) else None

    def _settle(self) -> None:
        work = self._work
        if self._running:
            raise _circle(work.active[work.active.index(self) :])
        self._running = True
        work.active.append(self)
        if len(work.active) > 1:
            if work.depth > _POSTPONE_DEPTH and not work.guessing:
                raise _Postponed
            self._run()
            return
        while work.active:
            try:
                work.active[-1]._run()
            except _Postponed:
                continue

    def _run(self) -> None:
        work = self._work
        depth = work.depth
        work.depth += 2
        try:
            self._outcome = (self._compute(),)
        except Error as error:
            self._outcome = error
        finally:
            work.depth = depth
        work.active.pop()
        self._running = False
        if work.guessing and isinstance(self._outcome, Circular):
            circle, self._outcome = self._outcome, None
            raise circle


def _circle(members: list[Lazy[Any]]) -> Circular:
    named = [member for member in members if member.name] or members
    first = min(range(len(named)), key=lambda position: named[position].span.start)
    names = [str(member.name or "this") for member in named[first:] + named[: first + 1]]
    path = " needs ".join(names if len(names) <= 8 else [*names[:6], "...", names[-1]])
    return Circular(f"'{names[0]}' is defined in terms of itself: {path}", named[first].span)


def each(compute: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`compute` of every item, or the errors of all those that fail."""
    results = []
    errors: dict[int, Error] = {}
    for item in items:
        try:
            results.append(compute(item))
        except Halt:
            raise
        except Error as error:
            errors[id(error)] = error
    if errors:
        raise_all(errors.values())
    return results
