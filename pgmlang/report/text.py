"""Plain text for terminals: aligned columns, bars and probabilities."""

from collections.abc import Sequence
from itertools import zip_longest

_EIGHTHS = " ▏▎▍▌▋▊▉"
_BAR_WIDTH = 20
_CELL_CHARACTERS = 48


def printable(text: str, keep: str = "") -> str:
    """Users' text with control characters spelt out, so that it cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in text
    )


def columns(rows: Sequence[Sequence[str]], alignment: str) -> list[str]:
    """Rows as indented lines. `alignment` has `<` or `>` for each column.

    A table library takes about as long to load and run as the rest of a small query does.
    """
    cells = [[shortened(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip_longest(*cells, fillvalue="")]
    lines = []
    for row in cells:
        padded = (
            cell + " " * (width - _width(cell))
            if side == "<"
            else " " * (width - _width(cell)) + cell
            for cell, width, side in zip(row, widths, alignment, strict=False)
        )
        lines.append(f"  {'  '.join(padded)}".rstrip())
    return lines


def bar(share: float) -> str:
    whole, part = divmod(round(share * _BAR_WIDTH * 8), 8)
    return ("█" * whole + _EIGHTHS[part]).rstrip()


def in_ascii(text: str) -> str:
    """The text with its bars redrawn for a terminal that has no block characters."""
    return text.translate({ord("█"): "#"} | dict.fromkeys(map(ord, _EIGHTHS[1:])))


def probability(value: float) -> str:
    """Four decimals, but never a rounding that passes for impossible or certain."""
    if 0 < value < 5e-5:
        return f"{value:.1e}"
    return ">.9999" if 0.99995 <= value < 1 - 1e-13 else f"{value:.4f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def shortened(cell: str) -> str:
    """Users' text, fit for a cell of a table or a label in a picture."""
    cell, half = printable(cell), _CELL_CHARACTERS // 2
    return cell if len(cell) <= _CELL_CHARACTERS else f"{cell[: half - 3]}...{cell[-half:]}"


def _width(cell: str) -> int:
    if cell.isascii() or cell[0] in "█" + _EIGHTHS:
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)
