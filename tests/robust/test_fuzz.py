"""The first mutants of each target. `python -m tests.robust.fuzz` goes on from there."""

import pytest

from pgmlang.base.kernel import policy
from tests.robust.targets import TARGETS, prepare

fuzz = pytest.importorskip("tests.robust.fuzz", reason="needs POSIX timers and limits")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    prepare(made := tmp_path_factory.mktemp("fuzz"))
    return made


@pytest.mark.parametrize("target", TARGETS)
def test_mutants_are_answered_or_clearly_refused(target, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(policy, "mode", "interpreted")
    monkeypatch.setattr(policy, "seconds_left", policy.seconds_left)
    monkeypatch.setattr(policy, "on_compile", None)
    counts = fuzz.campaign(target, range(100 if target == "pgm" else 30))
    assert {2} < set(counts) <= {0, 2, 3}
