"""Numbers as spreadsheets write them: with either decimal mark, perhaps in groups of three."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats

MISSING_TEXTS = frozenset({"", "NA", "?", "null"})
_AS_NAN = dict.fromkeys([*MISSING_TEXTS, "na", "Na", "NULL", "Null"], "nan")

_EITHER_WAY = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_SPACER = "[ '\u2019\u00a0\u202f\u2009]"
_PLAIN_HINT = "write numbers with no thousands separator"


class BadCell(Exception):
    """A fault in one of a list of values. Whoever knows where they came from reports it."""

    def __init__(self, position: int, cause: str, hint: str | None = None) -> None:
        super().__init__(cause)
        self.position = position
        self.cause = cause
        self.hint = hint


@dataclass
class Notation:
    """What a file has shown so far of how it writes numbers."""

    semicolons: bool = False  # between cells, as is usual where the comma is the decimal mark
    decimal_commas: bool = False


def quoted(value: Any) -> str:
    """A user's value, short and printable, for a message."""
    if isinstance(value, int) and abs(value) > 10**40:
        return "a number of over 40 digits"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    text = repr(str(value) if isinstance(value, str) else value)
    return text if len(text) <= 60 else f"{text[:50]}..."


def parse_numbers(texts: Sequence[str], notation: Notation, whole: bool) -> Floats:
    """One column's numbers, with NaN for missing cells. `whole` says that integers are due."""
    if notation.semicolons:
        _refuse_doubtful_points(texts, notation, whole)
    try:
        return _floats(texts)
    except ValueError:
        pass
    plain = _in_plain_notation(texts, notation, whole)
    try:
        return _floats(plain)
    except ValueError:
        position = _first(plain, lambda text: not is_number(_AS_NAN.get(text, text)))
    hint = "a missing value is an empty cell, NA, ? or null"
    if texts[position].endswith("%"):
        hint = "write a percentage as a plain number, such as 0.05"
    raise BadCell(position, f"{quoted(texts[position])} is not a number", hint)


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return "_" not in text


def _floats(texts: Sequence[str]) -> Floats:
    if "_" in "".join(texts):  # Python would read the code 1_5 as 15
        raise ValueError
    try:
        return np.fromiter(map(float, texts), np.float64, len(texts))
    except ValueError:
        return np.fromiter(map(float, map(_AS_NAN.get, texts, texts)), np.float64, len(texts))


def _first(texts: Sequence[str], test: Callable[[str], object]) -> int:
    return next((position for position, text in enumerate(texts) if test(text)), -1)


def _proves_decimal(texts: Sequence[str], mark: str) -> int:
    """The first number in which `mark` cannot be separating thousands, or -1."""
    either_way = re.compile(_EITHER_WAY).fullmatch
    return _first(
        texts,
        lambda text: mark in text and not either_way(text) and is_number(text.replace(mark, ".")),
    )


def _doubt(texts: Sequence[str], position: int, mark: str) -> BadCell:
    text = texts[position]
    readings = f"{text.replace(mark, '')} or {text.replace(mark, '.')}"
    cause = f"{quoted(text)} is ambiguous: '{mark}' may separate thousands or decimals ({readings})"
    return BadCell(position, cause, f"{_PLAIN_HINT}, and one decimal mark throughout")


def _refuse_doubtful_points(texts: Sequence[str], notation: Notation, whole: bool) -> None:
    """Between semicolons, `1.250` may well be a thousand and a quarter."""
    joined = "\0".join(texts)
    if "." not in joined or "," in joined or _proves_decimal(texts, ".") >= 0:
        return
    position = _first(texts, re.compile(_EITHER_WAY).fullmatch)
    if position >= 0 and (whole or notation.decimal_commas or any(map(str.isdigit, texts))):
        raise _doubt(texts, position, ".")


def _in_plain_notation(texts: Sequence[str], notation: Notation, whole: bool) -> Sequence[str]:
    joined = "\0".join(texts).replace("\u2212", "-")
    joined = re.sub(rf"{_SPACER}(?<=\d.)(?=\d{{3}}(?!\d))", "", joined)
    cells = joined.split("\0")
    if len(cells) != len(texts):
        return texts
    for group, mark in (",", "."), (".", ","):
        start = rf"[-+]?[1-9]\d{{0,2}}[{group}]\d{{3}}"
        if group in joined and re.search(rf"[{group}]\d{{3}}[.,]", joined):
            grouped = re.compile(rf"{start}([{group}]\d{{3}})*([{mark}]\d*)?").fullmatch
            if all(grouped(cell) for cell in cells if group in cell):
                return joined.replace(group, "").replace(mark, ".").split("\0")
    if "," not in joined:
        return cells
    _check_decimal_commas(cells, "." in joined, notation, whole)
    return joined.replace(",", ".").split("\0")


def _check_decimal_commas(cells: list[str], points: bool, notation: Notation, whole: bool) -> None:
    comma = _first(cells, lambda cell: "," in cell and is_number(cell.replace(",", ".")))
    point = _first(cells, lambda cell: "." in cell and is_number(cell)) if points else -1
    if comma >= 0 and point >= 0:
        cause = f"{quoted(cells[comma])} and {quoted(cells[point])} mix decimal commas and points"
        raise BadCell(max(comma, point), cause, f"{_PLAIN_HINT}, and one decimal mark throughout")
    if _proves_decimal(cells, ",") >= 0:
        notation.decimal_commas = True
    elif comma >= 0 and (whole or not (notation.semicolons or notation.decimal_commas)):
        raise _doubt(cells, comma, ",")
