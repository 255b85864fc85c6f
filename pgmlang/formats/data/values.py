"""Turning what users write (texts, numbers, None) into the numbers of a type."""

import math
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats
from pgmlang.base.errors import EvidenceError, listing, near_miss
from pgmlang.formats.data.numerals import (
    MISSING_TEXTS,
    BadCell,
    Notation,
    is_number,
    parse_numbers,
    quoted,
)
from pgmlang.graph.domain import LARGEST_INTEGER, Domain, spell

# A flat list of str, bool, int, float and None, or a flat array of numbers. NaN is missing too.
Values: TypeAlias = list[Any] | Array


def fold(text: str) -> str:
    """A text without the differences that people do not mean: case, padding, composed accents."""
    return unicodedata.normalize("NFC", text.strip()).casefold()


def label_of(value: Any) -> str | None:
    """A value as a label, or None if it is missing. Frames turn 3 into 3.0 beside a gap."""
    if isinstance(value, str):
        return None if value in MISSING_TEXTS else value
    if value is None or value != value:
        return None
    return spell(int(value) if isinstance(value, float) and value.is_integer() else value)


def distinct_labels(values: Values) -> list[str]:
    distinct = dict.fromkeys(values) if isinstance(values, list) else np.unique(values).tolist()
    labels = filter(None, map(label_of, distinct))
    return list(dict.fromkeys(unicodedata.normalize("NFC", label) for label in labels))


def numbers_of(values: Values, domain: Domain, notation: Notation | None = None) -> Floats:
    """Each value's number, NaN where it is missing. Raises BadCell at the first that is wrong."""
    if domain.kind == "labels" or (domain.kind == "bool" and isinstance(values, list)):
        return _state_numbers(values, domain)
    if isinstance(values, list):
        numbers = _read_numbers(values, notation or Notation(), domain.number_kind == "int")
    else:
        numbers = values.astype(np.float64)
    wrong = ~(_allowed(numbers, domain) | np.isnan(numbers))
    if wrong.any():
        position = int(wrong.argmax())
        value = values[position] if isinstance(values, list) else values[position].item()
        raise BadCell(position, f"{quoted(value)} is not {_describe(domain)}")
    return numbers


def number_of(domain: Domain, value: Any) -> float:
    """The number of one observed value, or of its text. None and NaN give NaN: unobserved."""
    if type(value) is str and domain.kind == "labels":
        position = domain.positions.get(value)
        if position is not None:
            return float(position)
    elif type(value) is bool and domain.kind == "bool":
        return float(value)
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, str | int | float | None):
        raise EvidenceError(f"{quoted(value)} is not {_describe(domain)}")
    if isinstance(value, str) and len(value) > 1 and value[0] == value[-1] == '"':
        value = value[1:-1]
    try:
        number = float(numbers_of([value], domain)[0])
    except BadCell as bad:
        raise EvidenceError(bad.cause, hint=bad.hint if domain.finite else None) from None
    if math.isinf(number) or (math.isnan(number) and isinstance(value, str)):
        raise EvidenceError(f"{quoted(value)} is not {_describe(domain)}")
    return number


def _describe(domain: Domain) -> str:
    states = domain.states
    if isinstance(states, range):
        return f"an integer in {states.start}..{states.stop - 1}"
    if domain.finite:
        return f"one of the states {listing([spell(state) for state in states])}"
    return {
        "int": "an integer of at most 15 digits",
        "positive": "a positive number",
        "probability": "a probability, from 0 to 1",
        "simplex": "a probability, from 0 to 1",
    }.get(domain.kind, "a finite number")


def _allowed(numbers: Floats, domain: Domain) -> Bools:
    allowed: Bools
    if isinstance(domain.states, range):
        inside = (numbers >= domain.states.start) & (numbers < domain.states.stop)
        allowed = inside & (numbers == np.floor(numbers))
    elif domain.finite:
        allowed = np.isin(numbers, domain.numbers)
    elif domain.kind == "int":
        allowed = (numbers == np.floor(numbers)) & (np.abs(numbers) < LARGEST_INTEGER)
    elif domain.kind == "positive":
        allowed = numbers > 0
    elif domain.kind in ("probability", "simplex"):
        allowed = (numbers >= 0) & (numbers <= 1)
    else:
        allowed = np.isfinite(numbers) | (domain.kind == "real")
    return allowed


def _read_numbers(values: list[Any], notation: Notation, whole: bool) -> Floats:
    kinds = set(map(type, values))
    if kinds == {str}:
        return parse_numbers(values, notation, whole)
    try:
        if str not in kinds:
            return np.array(values, np.float64)
        texts = [
            value if isinstance(value, str) else "" if value is None else f"{value:.17e}"
            for value in values
        ]
    except OverflowError:
        position = next(k for k, v in enumerate(values) if type(v) is int and abs(v) > 1e308)
        raise BadCell(position, "this number is too large") from None
    return parse_numbers(texts, notation, whole)


def _state_numbers(values: Values, domain: Domain) -> Floats:
    cells = values if isinstance(values, list) else values.tolist()
    states = StateFinder(domain)
    numbers = {}
    for value in dict.fromkeys(cells):
        number = states.find(value)
        if number is None:
            hint = near_miss(value, map(spell, domain.states)) if isinstance(value, str) else None
            raise BadCell(cells.index(value), f"{quoted(value)} is not {_describe(domain)}", hint)
        numbers[value] = number
    return np.fromiter(map(numbers.__getitem__, cells), np.float64, len(cells))


class StateFinder:
    """Finds a state as written, else in another letter case or numeral, if only one fits."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain

    def find(self, value: Any) -> float | None:
        """The state's position, NaN for a missing value, None for anything else."""
        if isinstance(value, int) and abs(value) > 1e308:
            return None
        text = value if isinstance(value, str) else label_of(value)
        if text in self._domain.positions:
            return self._domain.positions[text]
        if text is None or text in MISSING_TEXTS:
            return math.nan
        for key in self._keys(text):
            if key in self._loosely:
                found = self._loosely[key]
                return found[0] if len(found) == 1 else None
        return math.nan if fold(text) in ("", "na", "null") else None

    @staticmethod
    def _keys(text: str) -> Sequence[str | float]:
        return (fold(text), float(text)) if is_number(text) else (fold(text),)

    @cached_property
    def _loosely(self) -> dict[str | float, list[int]]:
        found: dict[str | float, list[int]] = {}
        for position, state in enumerate(self._domain.states):
            extra = [float(state)] if isinstance(state, bool) else []
            for key in [*self._keys(spell(state)), *extra]:
                found.setdefault(key, []).append(position)
        return found
