"""Lays panels out as one Matplotlib figure, and saves it."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from pgmlang.base.errors import OptionError
from pgmlang.base.extras import optional
from pgmlang.base.files import atomic_output
from pgmlang.graph.answers import Answer
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.report.pictures.panels import Panel, panels_of
from pgmlang.report.text import printable, shortened

_MOST_PANELS = 48
_COLUMNS = 4
_PANEL_INCHES = 3.4, 2.6
_STYLE = {
    "text.parse_math": False,  # a dollar sign in a label is a dollar sign
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "font.size": 9,
}


def check_picture(path: Path, endings: Sequence[str] = (".png", ".svg", ".pdf")) -> str:
    """The format that a file's name asks for."""
    if path.suffix.lower() not in endings:
        hint = f"end it in one of {', '.join(endings)}"
        raise OptionError(f"the name of {path} does not say which picture to write", hint=hint)
    return path.suffix.lower()[1:]


def plot(answers: Sequence[Answer], graph: FactorGraph, path: Path | None) -> Any:
    """A figure with a block of panels for each answer, saved to `path` or left open in pyplot."""
    kind = check_picture(path) if path else None
    matplotlib = optional("matplotlib", "plotting")
    make = (
        optional("matplotlib.figure", "plotting").Figure
        if path
        else optional("matplotlib.pyplot", "plotting").figure
    )
    found = [list(islice(panels_of(answer, graph), _MOST_PANELS + 1)) for answer in answers]
    columns = min(
        _COLUMNS,
        max(max(len(some), 3 * any(p.wide and p.title for p in some), 2) for some in found),
    )
    blocks = [_in_rows(panels[:_MOST_PANELS], columns) for panels in found]
    row_heights = [[row[0].height for row in rows] or [0.1] for rows in blocks]
    heights = [sum(own) + 0.15 for own in row_heights]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        size = columns * _PANEL_INCHES[0], sum(heights) * _PANEL_INCHES[1]
        figure = make(figsize=size, layout="constrained")
        parts = figure.subfigures(len(answers), squeeze=False, height_ratios=heights)[:, 0]
        for part, answer, panels, rows, own in zip(
            parts, answers, found, blocks, row_heights, strict=True
        ):
            part.suptitle(
                _title(answer, len(panels) > _MOST_PANELS), fontweight="bold", x=0.01, ha="left"
            )
            grid = part.add_gridspec(len(own), columns, height_ratios=own)
            for down, row in enumerate(rows):
                for across, panel in enumerate(row):
                    axes = part.add_subplot(grid[down, :] if panel.wide else grid[down, across])
                    panel.draw(axes)
                    axes.set_title(shortened(panel.title))
        if path:
            figure.savefig(picture := io.BytesIO(), format=kind, dpi=110)
            with atomic_output(path) as file:
                file.write(picture.getvalue())
    return figure


def _in_rows(panels: Sequence[Panel], columns: int) -> list[list[Panel]]:
    rows: list[list[Panel]] = []
    for panel in sorted(panels, key=lambda panel: (-panel.height, not panel.wide)):
        if panel.wide or not rows or rows[-1][0].wide or len(rows[-1]) == columns:
            rows.append([])
        rows[-1].append(panel)
    return rows


def _title(answer: Answer, cut: bool) -> str:
    remarks: list[str] = [answer.quality if answer.converged else "NOT CONVERGED"]
    remarks += [f"first {_MOST_PANELS} panels"] * cut
    return (
        f"{textwrap.shorten(printable(' '.join(answer.query.split())), 80)} ({', '.join(remarks)})"
    )
