"""An answer as tables for people. A large one is summarised."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby, islice
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats
from pgmlang.base.units import show_seconds
from pgmlang.graph.answers import Answer
from pgmlang.graph.domain import State, spell
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.report.fields import Field, fields_of
from pgmlang.report.text import bar, columns, counted, printable, probability

_MOST_TARGETS = 100
_MOST_ELEMENTS = 24
_MOST_STATES = 16
_MOST_STATE_COLUMNS = 8
_MOST_OUTCOMES = 32
_MOST_DRAWS = 10
_DIAGNOSTIC_NAMES = {
    "rhat": "R-hat",
    "ess": "effective size",
    "ess_bulk": "effective size",
    "ess_tail": "in the tails",
    "mcse": "Monte Carlo error",
    "mean_error": "error of a mean in sds",
    "sd_error": "relative error of an sd",
}
_GAP = -1  # among positions, stands for those left out


def answer_lines(answer: Answer, graph: FactorGraph) -> list[str]:
    """The query, its tables, and a line that says how the answer was found."""
    title = " ".join(answer.query.split())
    if answer.name and not title.startswith(answer.name):
        title = f"{answer.name} = {title}"
    tables = _Tables()
    if (joint := answer.joint) and joint.states is not None:
        blocks = [tables.joint(joint.variables, joint.states, np.asarray(joint.probs))]
    else:
        totals = ("log_score", "log_evidence", "bounds")
        fields = (field for field in fields_of(answer, graph) if field.quantity not in totals)
        blocks = list(tables.blocks(list(islice(fields, _MOST_TARGETS))))
        if more := sum(1 for _ in fields):
            blocks.append([f"  ... and {more:,} more"])
            tables.shortened = True
    footer = [f"  {line}" for line in footer_lines(answer)]
    if tables.shortened:
        footer.append("  shortened: --json or --output FILE.csv gives every value")
    return [printable(title), *(line for block in [*blocks, footer] for line in ["", *block])]


class _Tables:
    def __init__(self) -> None:
        self.shortened = False

    def blocks(self, fields: Sequence[Field]) -> Iterator[list[str]]:
        for kind, group in groupby(fields, _kind):
            if kind == "scalars":
                yield columns([row for field in group for row in self._bars(field)], "<<><")
            elif kind == "arrays":
                yield from map(self._grid, group)
            elif kind == "draws":
                yield self._draws(list(group))
            elif kind == "moments":
                yield self._moments(list(group))
            else:
                rows = (chain(self._values(field), _tally(field)) for field in group)
                yield columns(list(chain.from_iterable(rows)), "<<")

    def joint(self, names: list[str], states: list[list[State]], table: Floats) -> list[str]:
        rows = [[*names, "", ""]]
        probs = table.ravel()
        shown, rest = self._likeliest(probs, _MOST_OUTCOMES)
        for outcome in shown:
            found = np.unravel_index(outcome, table.shape)
            together = [spell(own[k]) for own, k in zip(states, found, strict=True)]
            rows.append([*together, probability(probs[outcome]), bar(probs[outcome])])
        if rest:
            rows.append([rest[0], *[""] * (len(names) - 1), *rest[1:]])
        return columns(rows, "<" * len(names) + "><")

    def _bars(self, field: Field) -> Iterator[list[str]]:
        probs, states = field.values[0, 0], field.states or ()
        shown, rest = self._likeliest(probs, _MOST_STATES)
        for state in shown:
            name = field.name if state == shown[0] else ""
            yield [name, states[state], probability(probs[state]), bar(probs[state])]
        if rest:
            yield ["", *rest]

    def _grid(self, field: Field) -> list[str]:
        """An array's marginals, an element to a line."""
        states, probs = field.states or (), field.values[0]
        narrow = len(states) <= _MOST_STATE_COLUMNS
        self.shortened |= not narrow
        rows = [["", *states] if narrow else ["", "likeliest", ""]]
        for position in self._ends(len(probs), _MOST_ELEMENTS):
            if position == _GAP:
                rows.append([f"... {len(probs):,} in all"])
                continue
            row, best = probs[position], int(probs[position].argmax())
            cells = (
                list(map(probability, row)) if narrow else [states[best], probability(row[best])]
            )
            if len(states) == 2 or not narrow:
                cells.append(bar(row[1 if narrow else best]))
            rows.append([field.element(position), *cells])
        return columns(rows, "<" + ">" * (len(rows[0]) - 1) + "<")

    def _values(self, field: Field) -> Iterator[list[str]]:
        values = field.values.ravel()
        for position in self._ends(len(values), _MOST_ELEMENTS):
            if position == _GAP:
                yield [f"... {len(values):,} in all"]
            else:
                yield [field.element(position), shown_value(values[position])]

    def _moments(self, fields: Sequence[Field]) -> list[str]:
        headings = list(dict.fromkeys(field.quantity for field in fields))
        rows = [["", *headings]]
        for _, own in groupby(fields, lambda field: field.name):
            for cells in zip(*map(self._values, own), strict=True):
                rows.append([cells[0][0], *(text for cell in cells for text in cell[1:])])
        return columns(rows, "<" + ">" * len(headings))

    def _draws(self, fields: Sequence[Field]) -> list[str]:
        """The first few draws across the page, an element to a line."""
        count = len(fields[0].indices[0])
        self.shortened |= count > _MOST_DRAWS
        rows = [[counted(count, "draw"), *map(str, range(min(count, _MOST_DRAWS)))]]
        for field in fields:
            one = Field(field.quantity, field.name, field.indices[1:], None, field.values)
            draws: Array = field.values.reshape(count, math.prod(map(len, one.indices)))
            for position in self._ends(draws.shape[1], _MOST_ELEMENTS):
                if position == _GAP:
                    rows.append([f"... {draws.shape[1]:,} in all"])
                else:
                    rows.append(
                        [one.element(position), *map(shown_value, draws[:_MOST_DRAWS, position])]
                    )
        return columns(rows, "<" * len(rows[0]))

    def _ends(self, count: int, most: int) -> Sequence[int]:
        if count <= most:
            return range(count)
        self.shortened = True
        return [*range(most // 2), _GAP, *range(count - most // 4, count)]

    def _likeliest(self, probs: Floats, most: int) -> tuple[Sequence[int], list[str]]:
        """The positions to show, in order, and the cells of a line for all the others."""
        if len(probs) <= most:
            return range(len(probs)), []
        self.shortened = True
        ranked = np.argsort(-probs, kind="stable")
        others = float(probs[ranked[most - 1 :]].sum())
        rest = [f"({len(probs) - most + 1:,} others)", probability(others), bar(others)]
        return sorted(ranked[: most - 1].tolist()), rest


def _tally(field: Field) -> Iterator[list[str]]:
    """How often each value occurs in a shortened array of few, such as an image's labels."""
    if field.values.size <= _MOST_ELEMENTS or field.values.dtype.kind == "f":
        return
    counts = Counter(field.values.ravel().tolist())
    if len(counts) <= _MOST_STATES:
        for value, count in counts.most_common():
            yield [f"{field.name} = {shown_value(value)}", f"in {counted(count, 'element')}"]


def _kind(field: Field) -> str:
    if field.quantity == "probability":
        return "arrays" if field.indices else "scalars"
    if field.quantity in ("mean", "sd") or field.quantity.endswith("%"):
        return "moments"
    return "draws" if field.quantity == "draw" else "values"


def shown_value(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return "undefined" if math.isnan(value) else f"{value:.6g}"
    return "undefined" if value is None else spell(value)


def footer_lines(answer: Answer) -> Iterator[str]:
    for name, total in ("log score", answer.log_score), ("log evidence", answer.log_evidence):
        if total is not None and not math.isnan(total):
            yield f"{name} {round(total, 6) + 0.0:.10g}"
    if answer.bounds is not None and (answer.quality != "exact" or not answer.converged):
        low, high = (
            shown_value(bound) if bound is not None else "unknown" for bound in answer.bounds
        )
        yield f"proven bounds {low} to {high}"
    if answer.quality != "exact":
        for line in textwrap.wrap(", ".join(_checks(answer.diagnostics)), 96):
            yield line.replace("\xa0", " ")
    how = f"{answer.quality}, by {' and '.join(answer.algorithms)}"
    if "seconds" in answer.diagnostics:
        how += f", in {show_seconds(answer.diagnostics['seconds'])}"
    yield how if answer.converged else f"NOT CONVERGED, the best so far: {how}"


def _checks(diagnostics: Mapping[str, Any]) -> Iterator[str]:
    """The single numbers that say how far to trust an answer."""
    for key, value in diagnostics.items():
        if key != "seconds" and isinstance(value, int | float) and math.isfinite(value):
            figure = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4g}"
            # A no-break space keeps each figure on the line of its name.
            yield f"{_DIAGNOSTIC_NAMES.get(key, key.replace('_', ' '))} {figure}".replace(
                " ", "\xa0"
            )
