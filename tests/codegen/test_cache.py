import os

import pytest

from pgmlang.base.kernel import kernel
from pgmlang.codegen import modules
from pgmlang.codegen.modules import Module

SOURCE = "@kernel\ndef twice(x):\n    return 2 * helper(x)\n"


@kernel
def plus_one(x):
    return x + 1


@kernel
def plus_two(x):
    return x + 2


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PGMLANG_CACHE", str(tmp_path))
    return tmp_path / "generated"


def fresh(helper=plus_one):
    """As a new process would load it."""
    return Module(SOURCE, {"helper": helper}).sized("twice", 1)


def test_interpreting_writes_nothing(folder):
    assert fresh()(3) == 8
    assert not folder.exists()


def test_machine_code_is_reused_until_a_callee_changes(folder, compiled):
    assert fresh()(3) == 8
    again = fresh()
    assert again(3) == 8
    assert again.stats.cache_hits
    assert fresh(plus_two)(3) == 10


def test_a_damaged_cache_costs_only_time(folder, compiled):
    fresh()(3)
    for path in folder.rglob("*.*"):
        path.write_bytes(b"raise SystemExit")
    assert fresh()(3) == 8


def test_a_folder_that_cannot_be_made_costs_only_time(folder, compiled):
    folder.write_text("a file is in the way")
    assert fresh()(3) == 8


def test_a_folder_that_others_can_write_is_not_used(folder, compiled):
    folder.mkdir()
    folder.chmod(0o777)
    assert fresh()(3) == 8
    assert not list(folder.iterdir())


def test_the_oldest_modules_are_dropped_with_their_machine_code(folder, compiled, monkeypatch):
    monkeypatch.setattr(modules, "MAX_MODULES", 4)
    (folder / "__pycache__").mkdir(parents=True)
    folder.chmod(0o700)
    for age in range(4):
        for name in f"pgmlang_age{age}.py", f"__pycache__/pgmlang_age{age}.twice.code":
            (folder / name).touch()
            os.utime(folder / name, (1000 - age, 1000 - age))
    assert fresh()(3) == 8
    left = sorted(path.name.partition(".")[0] for path in folder.rglob("pgmlang_age*"))
    assert left == ["pgmlang_age0", "pgmlang_age0", "pgmlang_age1", "pgmlang_age1"]
    assert len(list(folder.glob("*.py"))) == 3
