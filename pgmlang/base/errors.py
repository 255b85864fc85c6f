"""Every error that a user can cause."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pgmlang.base.source import Span


class Error(Exception):
    """A fault in a model, its data, the evidence or the options."""

    sound_part: Any = None  # of a model that failed to load: the graph that the faults leave intact

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.hint = hint

    @property
    def errors(self) -> Sequence["Error"]:
        """Each separate fault that this error reports."""
        return (self,)

    @property
    def located(self) -> str:
        """The message on one line, after its place if it has one."""
        return f"{self.span}: {self.message}" if self.span else self.message

    def __str__(self) -> str:
        lines = [self.message]
        if self.span:
            lines = [f"{self.span}:{self.span.column}: {self.message}", self.span.excerpt()]
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return _abridged("\n".join(lines))


class ModelError(Error):
    """The text of a model, a query or a network file is wrong."""


class FixedValue(ModelError):
    """A constant stands where a variable must."""


class DataError(Error):
    """An input is absent, unreadable or does not fit its declaration."""


class EvidenceError(Error):
    """Evidence names a variable or a state that does not exist."""


class ImpossibleEvidence(EvidenceError):
    """No assignment of positive weight agrees with the evidence."""


class OptionError(Error):
    """An algorithm's name or option, or a budget, is wrong."""


class NotApplicable(Error):
    """An algorithm cannot answer this question within the budget, or none can."""


class NotConverged(Error):
    """The budget ran out first. `answer` is the best so far, or None if there is none."""

    def __init__(self, message: str, answer: Any = None, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.answer = answer


class Errors(ModelError):
    """Several faults, found in one pass."""

    def __init__(self, found: Sequence[Error]) -> None:
        super().__init__(f"{len(found)} errors")
        self._found = tuple(found)

    @property
    def errors(self) -> Sequence[Error]:
        return self._found

    def __str__(self) -> str:
        return "\n\n".join(map(str, self._found))


@contextmanager
def blaming(span: Span | None) -> Iterator[None]:
    """Give errors that have no place of their own this one."""
    try:
        yield
    except Error as error:
        error.span = error.span or span
        raise


def raise_all(found: Iterable[Error]) -> None:
    """Raise the faults, if there are any, each once and in the order of the text."""
    distinct = {_identity(error): error for group in found for error in group.errors}
    ordered = sorted(distinct.values(), key=lambda error: error.span.start if error.span else -1)
    if ordered:
        raise ordered[0] if len(ordered) == 1 else Errors(ordered)


def _identity(error: Error) -> object:
    """Not its text, for which the lines of the file before it must be counted."""
    span = error.span
    return span and (span.source.name, span.start, span.end), error.message, error.hint


def near_miss(word: str, known: Iterable[object]) -> str | None:
    """A hint that names the known word most like `word`, if one is close."""
    import difflib

    by_folded = {str(name).casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.6)
    return f"did you mean '{by_folded[close[0]]}'?" if close else None


def listing(items: Sequence[object], most: int = 8) -> str:
    """Items separated by commas, cut short if there are many."""
    shown = _abridged(", ".join(str(item) for item in items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def _abridged(text: str) -> str:
    """Without the middle of any very long line, as when a message quotes a runaway name."""
    return text if len(text) < 800 else re.sub(r"(?m)^(.{400}).{100,}(.{300})$", r"\1...\2", text)
