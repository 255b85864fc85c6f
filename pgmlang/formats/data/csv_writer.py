"""CSV that a spreadsheet shows as it is written."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array
from pgmlang.graph.domain import spell

_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# A cell's start, or where a spreadsheet that separates by `;` or tabs would see one.
_FORMULA_START = re.compile(r'(^|[;\t\r\n])(?=[ "]*[=+\-@\uff1d\uff0b\uff0d\uff20])')
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_PLAIN = re.compile(r"\w[\w \[\].]*")


def csv_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    """Rows as UTF-8 lines. None and NaN are empty; text like a formula gains a leading `'`."""
    return csv_joined(map(csv_cell, row) for row in rows)


def csv_joined(rows: Iterable[Iterable[bytes]]) -> bytes:
    """Lines from cells, or runs of cells, that are already spelt."""
    return b"".join([(b",".join(row) or b'""') + b"\r\n" for row in rows])


def csv_cell(value: Any) -> bytes:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return b""
    text = spell(value)
    if isinstance(value, str) and not _PLAIN.fullmatch(text) and not _NUMERAL.fullmatch(text):
        text = _FORMULA_START.sub(r"\1'", text)
    if _NEEDS_QUOTES.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode(errors="replace")


def csv_runs(table: Array) -> Sequence[bytes]:
    """The cells of each row of a table that is not empty."""
    if table.dtype not in (np.float64, np.int64, np.bool_):
        return [b",".join(map(csv_cell, row)) for row in table.tolist()]
    import orjson  # it spells numbers ten times as quickly as Python does

    text = orjson.dumps(np.ascontiguousarray(table), option=orjson.OPT_SERIALIZE_NUMPY)
    return text[2:-2].replace(b"null", b"").split(b"],[")
