"""A model and its data to a factor graph, and the text of a query to a `Query`.

The parser and the checker are imported only when there is text to read, since a network file
with plain evidence needs neither.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgmlang.base.collector import collector_paused
from pgmlang.base.source import Source
from pgmlang.graph.queries import Using
from pgmlang.lowering.namespace import FindStates, Namespace

if TYPE_CHECKING:
    from pgmlang.formats.data import Sources
    from pgmlang.lowering.horizon import Horizon
    from pgmlang.lowering.model import Lowered

__all__ = ["Namespace", "lower", "parse_literal", "parse_using"]


def lower(
    source: Source,
    folder: Path,
    inputs: "Sources",
    extra_queries: Sequence[str] = (),
    find_states: FindStates | None = None,
    horizon: "Horizon | None" = None,
) -> "Lowered":
    """Check a model against its data and build its graph, or raise all its errors.

    `extra_queries` are asked later; here they only count as reading what they name.
    """
    from pgmlang.lowering.model import lower_model

    with collector_paused():
        return lower_model(source, folder, inputs, extra_queries, find_states, horizon)


def parse_literal(text: str) -> Any:
    """Numbers, words, strings, and lists and tables of them, as Python values."""
    from pgmlang.lowering.literals import plain_atom, python_value
    from pgmlang.syntax.parser import parse_expression

    return python_value(parse_expression(Source("<value>", text)), plain_atom)


def parse_using(text: str) -> Using:
    from pgmlang.lowering.literals import plain_atom, using_of
    from pgmlang.syntax.parser import parse_algorithm

    return using_of(parse_algorithm(Source("<using>", text)), plain_atom)
