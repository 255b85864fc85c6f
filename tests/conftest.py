"""Fixtures that fix how kernels run."""

import pytest

from pgmlang.base.kernel import policy


@pytest.fixture(params=["interpreted", "compiled"])
def mode(request, monkeypatch):
    monkeypatch.setattr(policy, "mode", request.param)
    return request.param


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr(policy, "mode", "compiled")


@pytest.fixture
def interpreted(monkeypatch):
    """Small models take less time so than to compile."""
    monkeypatch.setattr(policy, "mode", "interpreted")
    monkeypatch.setattr(policy, "seconds_left", policy.seconds_left)
    monkeypatch.setattr(policy, "on_compile", None)
