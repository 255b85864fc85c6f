"""CSV that a spreadsheet shows as it is written."""

import csv
import io
import math
import re
from collections.abc import Iterable
from typing import Any

from pgmlang.graph.domain import spell

_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# A cell's start, or where a spreadsheet that separates by `;` or tabs would see one.
_FORMULA_START = re.compile(r'(^|[;\t\r\n])(?=[ "]*[=+\-@\uff1d\uff0b\uff0d\uff20])')


def csv_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    """Rows as UTF-8 lines. None and NaN are empty; text like a formula gains a leading `'`."""
    lines = io.StringIO()
    csv.writer(lines).writerows(map(_cell, row) for row in rows)
    return lines.getvalue().encode(errors="replace")


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return value if _NUMERAL.fullmatch(value) else _FORMULA_START.sub(r"\1'", value)
    return spell(value) if isinstance(value, bool) else value
