"""Every example, and every model and Python snippet in the manual, runs."""

import re
from pathlib import Path

import pytest

import pgmlang

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*.md")]


def snippets(language):
    for page in PAGES:
        found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        for number, text in enumerate(found, 1):
            yield pytest.param(text, id=f"{page.stem}-{number}")


def assert_answered(model):
    answers = model.run(seed=1)
    assert answers
    assert all(answer.converged for answer in answers.values())


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.pgm")), ids=lambda path: path.stem)
def test_example(path):
    assert_answered(pgmlang.load(path))


@pytest.mark.parametrize("text", list(snippets("pgm")))
def test_model(text, monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    assert_answered(pgmlang.loads(text))


@pytest.mark.parametrize("text", list(snippets("python")))
def test_python(text, monkeypatch, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec(text, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)[)#]", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_shows_the_true_answer():
    readme = PAGES[0].read_text("utf-8")
    with_burglary, without = 0.01 * 0.95, 0.99 * (0.1 * 0.2 + 0.9 * 0.001)
    assert f"true   {with_burglary / (with_burglary + without):.4f}" in readme
