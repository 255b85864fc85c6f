"""HTML views for notebooks. Every piece of users' text passes through `escape`."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import islice

from pgmlang.graph.answers import Answer
from pgmlang.graph.domain import show_domain
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.report.fields import fields_of
from pgmlang.report.terminal import footer_lines, shown_value
from pgmlang.report.text import probability

_MOST_ROWS = 120
_MOST_ENTRIES = 12  # of one target
_LEFT = ' style="text-align:left"'


def table(caption: str, rows: Iterable[Sequence[str | float]], notes: Iterable[str] = ()) -> str:
    """A cell is text, or a share to draw as a bar."""
    shown = list(islice(rows, _MOST_ROWS + 1))
    shown[_MOST_ROWS:] = [["..."]] * (len(shown) > _MOST_ROWS)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in shown)
    remarks = "".join(f"<div><small>{escape(note)}</small></div>" for note in notes)
    # The classes stop a notebook from typesetting dollar signs as mathematics.
    opening = '<div class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<b>{escape(caption)}</b><table>{body}</table>{remarks}</div>"


def _cell(content: str | float) -> str:
    if isinstance(content, str):
        return f"<td{_LEFT}>{escape(content)}</td>"
    style = f"background:#2a6f97;height:0.8em;width:{8 * content:.2f}em"
    return f'<td{_LEFT}><div style="{style}"></div></td>'


def answer_html(answer: Answer, graph: FactorGraph) -> str:
    def rows() -> Iterable[Sequence[str | float]]:
        for field in fields_of(answer, graph):
            if field.quantity in ("log_score", "log_evidence", "bounds") or not field.values.size:
                continue
            values, previous = field.values[0].ravel(), None
            for (element, state), value in zip(
                islice(field.entries(), _MOST_ENTRIES), values, strict=False
            ):
                name, previous = "" if element == previous else element, element
                if state is None or value != value:
                    yield name, field.quantity, shown_value(value)
                else:
                    yield name, state, probability(value), float(value)
            if len(values) > _MOST_ENTRIES:
                yield "", f"... {len(values):,} in all"

    if answer.possible is None:
        return table(answer.query, rows(), footer_lines(answer))
    return table(answer.query, rows(), [f"the first of {len(answer.possible):,} rows"])


def model_html(graph: FactorGraph, queries: Sequence[str]) -> str:
    rows = (
        (
            v.name + (f"[{', '.join(a.name or str(a.size) for a in v.axes)}]" if v.axes else ""),
            v.role,
            show_domain(v.domain),
        )
        for v in graph.variables
        if v.top_level
    )
    return table(graph.name, rows, [f"query {text}" for text in queries])
