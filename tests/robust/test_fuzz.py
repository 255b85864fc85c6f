"""The first mutants of each target. `python -m tests.robust.fuzz` goes on from there."""

import pytest

from tests.robust.targets import TARGETS, prepare

fuzz = pytest.importorskip("tests.robust.fuzz", reason="needs POSIX timers and limits")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    prepare(made := tmp_path_factory.mktemp("fuzz"))
    return made


@pytest.mark.parametrize("target", TARGETS)
def test_mutants_are_answered_or_clearly_refused(target, folder, monkeypatch, interpreted):
    monkeypatch.chdir(folder)
    counts = fuzz.campaign(target, range(100 if target == "pgm" else 30))
    assert {2} < set(counts) <= {0, 2, 3}
