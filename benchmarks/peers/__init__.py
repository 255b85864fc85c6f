"""Peers that are hard to install. Where one is absent, its stated figure is the baseline."""

from collections.abc import Callable
from importlib.util import find_spec


def figure_of(peer: str, measure: Callable[[], float], stated: float) -> tuple[str, float]:
    """The peer's label and figure, as a row takes them."""
    return (peer, measure()) if find_spec(peer.lower()) else (f"{peer} (stated)", stated)
