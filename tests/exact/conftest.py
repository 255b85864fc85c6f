import pytest

from pgmlang.base.kernel import policy


@pytest.fixture(params=["interpreted", "compiled"])
def mode(request, monkeypatch):
    monkeypatch.setattr(policy, "mode", request.param)
    return request.param


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr(policy, "mode", "compiled")
