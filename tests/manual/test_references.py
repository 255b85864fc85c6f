"""The manual's links, indexes and references agree with the product."""

import re

import pytest

from pgmlang.cli.commands import commands
from pgmlang.distributions import DISTRIBUTIONS
from pgmlang.inference.registry import ALGORITHMS
from pgmlang.report.catalogue import entries, page_lines
from tests.manual.pages import EXAMPLES, PAGES, ROOT, title


def text_of(path):
    return (ROOT / path).read_text("utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=title)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", text_of(page), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_every_page_and_example_is_indexed():
    readme, index = text_of("README.md"), text_of("examples/README.md")
    assert [p.name for p in ROOT.glob("docs/*.md") if f"(docs/{p.name})" not in readme] == []
    assert [path.name for path in EXAMPLES if f"({path.name})" not in index] == []


def test_the_algorithm_reference_is_current():
    written = text_of("docs/algorithms.md").splitlines()
    advice = "run: pgmlang algorithms --markdown > docs/algorithms.md"
    assert written == list(page_lines(entries(ALGORITHMS))), advice


def test_every_command_and_distribution_is_described():
    command_line, language = text_of("docs/command-line.md"), text_of("docs/language.md")
    assert [name for name in commands.commands if f"| `{name} " not in command_line] == []
    assert [name for name in DISTRIBUTIONS if f"`{name}(" not in language] == []
