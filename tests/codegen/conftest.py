import pytest

from pgmlang.base.kernel import policy
from tests.exact.conftest import compiled, mode

__all__ = ["compiled", "mode"]


@pytest.fixture(autouse=True)
def interpreted_unless_asked(monkeypatch):
    monkeypatch.setattr(policy, "mode", "interpreted")
