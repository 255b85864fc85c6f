"""Numbers and quoted names, as the text of every format spells them."""

import re
from collections.abc import Iterable
from struct import pack

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.errors import ModelError
from pgmlang.base.source import Span
from pgmlang.formats.data.numerals import is_number

QUOTED = r'"(?:[^"\\]++|\\[\s\S])*+"'
_PIECE = 1 << 20


def packed_numbers(text: str) -> bytes:
    """Numbers separated by white space, as packed floats. Raises ValueError for anything else."""
    if len(text) > _PIECE and (
        gap := re.compile(r"\s").search(text, len(text) // 2, len(text) - 1)
    ):
        # Halves keep the list of words, many times the size of the text, small.
        return packed_numbers(text[: gap.start()]) + packed_numbers(text[gap.end() :])
    if "_" in text:  # Python alone reads 1_0 as ten
        raise ValueError(text)
    words = text.split()
    return pack(f"{len(words)}d", *map(float, words))


def read_numbers(text: str, span: Span, title: str) -> bytes:
    """`packed_numbers(text)`, or an error that points at the first other word within `span`."""
    try:
        return packed_numbers(text)
    except ValueError:
        word = next(word for word in re.finditer(r"\S+", text) if not is_number(word[0]))
    aligned = len(text) == span.end - span.start
    at = span.start + word.start() if aligned else span.source.text.find(word[0], span.start)
    if span.start <= at < span.end:
        span = Span(span.source, at, at + len(word[0]))
    hint = "write decimals with a point" if re.fullmatch(r"\d+,\d+", word[0]) else None
    raise ModelError(f"expected a number in {title}, found '{word[0][:40]}'", span, hint)


def spell_numbers(numbers: Iterable[float], separator: str = " ") -> str:
    """The shortest text that reads back as the same floats."""
    return separator.join([repr(number).removesuffix(".0") for number in numbers])


def without_rounding_noise(values: Floats) -> Floats:
    """Computed numbers, with 0.30000000000000004 back at 0.3 and the like."""
    distinct, positions = np.unique(values, return_inverse=True)
    short = np.array([float(f"{value:.12g}") for value in distinct.tolist()])
    tidied: Floats = np.where(abs(short - distinct) <= 1e-14 * distinct, short, distinct)[positions]
    return tidied


def quote(name: str, mark: str = '"') -> str:
    return mark + name.replace("\\", "\\\\").replace(mark, f"\\{mark}") + mark


def unquote(quoted: str) -> str:
    inside = quoted[1:-1]
    return re.sub(r'\\(["\\])', r"\1", inside) if "\\" in inside else inside
