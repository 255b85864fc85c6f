"""The algorithms' records as JSON, as text for a terminal, and as a page of the manual."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from pgmlang.graph.domain import spell
from pgmlang.inference.algorithm import Records

Entry: TypeAlias = dict[str, Any]

_INTRODUCTION = """\
# Algorithms

<!-- Written by `pgmlang algorithms --markdown > docs/algorithms.md`. Edit the records. -->

The [planner](planning.md) chooses among these. To choose yourself, end a query with
`using gibbs(draws = 5000)`, or pass the same text to `--using` or `using=`. A name with several
rows serves several kinds of model. An option with no default is worked out from the model."""


def entries(records: Records) -> list[Entry]:
    """Records that differ only in how they read a model are one entry."""
    found: list[Entry] = []
    for record in records:
        entry = {
            "name": record.name,
            "family": record.family,
            "applies_to": record.applies_to,
            "guarantee": record.guarantee,
            "questions": sorted(record.questions),
            "options": [
                {"name": option.name, "default": option.default, "meaning": option.meaning}
                for option in record.options
            ],
        }
        if entry not in found:
            found.append(entry)
    return found


def entry_lines(entry: Entry) -> Iterator[str]:
    yield f"{entry['name']} ({entry['family']})"
    rows = [
        ("applies to", entry["applies_to"]),
        ("answers", ", ".join(entry["questions"])),
        ("guarantee", entry["guarantee"]),
    ]
    for option in entry["options"]:
        default = "" if option["default"] is None else f" = {spell(option['default'])}"
        rows.append(("option", f"{option['name']}{default}: {option['meaning']}"))
    for heading, text in rows:
        yield from textwrap.wrap(
            text, 100, initial_indent=f"  {heading:<12}", subsequent_indent=" " * 14
        )


def page_lines(listed: Sequence[Entry]) -> Iterator[str]:
    """Markdown, with a table of algorithms and a table of options for each family."""
    families: dict[str, list[Entry]] = {}
    for entry in sorted(listed, key=lambda entry: entry["name"]):
        families.setdefault(entry["family"], []).append(entry)
    yield from _INTRODUCTION.split("\n")
    for family, members in sorted(families.items()):
        yield from ("", f"## {family}")
        rows = [
            (_code([one["name"]]), one["applies_to"], _code(one["questions"]), one["guarantee"])
            for one in members
        ]
        yield from _table(("Algorithm", "Applies to", "Answers", "Guarantee"), rows)
        if options := _option_rows(members):
            yield from _table(("Option", "Of", "Default", "Meaning"), options)


def _option_rows(members: Iterable[Entry]) -> list[tuple[str, ...]]:
    owners: dict[tuple[str, str, str], list[str]] = {}
    for entry in members:
        for option in entry["options"]:
            default = "" if option["default"] is None else spell(option["default"])
            key = option["name"], default, option["meaning"]
            owners.setdefault(key, []).append(entry["name"])
    return [
        (_code([name]), _code(names), default, meaning)
        for (name, default, meaning), names in sorted(owners.items())
    ]


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in dict.fromkeys(names))


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield ""
    for row in dict.fromkeys((headings, ("---",) * len(headings), *rows)):
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
