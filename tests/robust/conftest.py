import pytest

from pgmlang.base.kernel import policy
from tests.cli.conftest import cli, folder
from tests.exact.conftest import compiled

__all__ = ["cli", "compiled", "folder"]


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setattr(policy, "mode", "interpreted")
    monkeypatch.setattr(policy, "seconds_left", policy.seconds_left)
    monkeypatch.setattr(policy, "on_compile", None)
