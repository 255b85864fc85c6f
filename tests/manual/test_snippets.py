"""Every example, and every model, Python snippet and console session in the manual, runs."""

import re
import shlex
import shutil

import pytest

import pgmlang
from pgmlang.base.kernel import policy
from pgmlang.cli import main
from tests.manual.pages import EXAMPLES, PAGES, ROOT, blocks, title

# A model that opens with its file's name is run by the page's own commands.
SAVED_AS = re.compile(r"# (\w+\.pgm)\n")


def snippets(language):
    return [
        pytest.param(text, id=f"{title(page)}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(page, language), 1)
        if not SAVED_AS.match(text)
    ]


def assert_answered(model):
    answers = model.run(seed=1)
    assert answers
    assert all(answer.converged for answer in answers.values())


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path):
    assert_answered(pgmlang.load(path))


@pytest.mark.parametrize("text", snippets("pgm"))
def test_model(text, monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    assert_answered(pgmlang.loads(text))


@pytest.mark.parametrize("text", snippets("python"))
def test_python(text, monkeypatch, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec(text, {})


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")], ids=title)
def test_commands_print_what_the_page_shows(page, monkeypatch, tmp_path, capsys):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(policy, "on_compile", None)
    for text in blocks(page, "pgm"):
        if saved := SAVED_AS.match(text):
            (tmp_path / saved[1]).write_text(text, "utf-8")
    for session in "".join(blocks(page, "console")).split("$ pgmlang ")[1:]:
        command, _, shown = session.partition("\n")
        assert main(shlex.split(command)) == 0, command
        untimed = re.sub(r", in [\d.]+ \w+\n$", "", shown)
        assert capsys.readouterr().out.startswith(untimed)


def test_the_readme_shows_the_true_answer():
    readme = (ROOT / "README.md").read_text("utf-8")
    with_burglary, without = 0.01 * 0.95, 0.99 * (0.1 * 0.2 + 0.9 * 0.001)
    assert f"true   {with_burglary / (with_burglary + without):.4f}" in readme
