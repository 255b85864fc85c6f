"""Probabilistic graphical models: write or open one, and ask it questions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pgmlang.base.errors import (
    DataError,
    Error,
    EvidenceError,
    ImpossibleEvidence,
    ModelError,
    NotApplicable,
    NotConverged,
    OptionError,
)

if TYPE_CHECKING:
    from pgmlang.api import Answer, Joint, Marginal, Model, Plan, Program, convert, load, loads
    from pgmlang.api.stream import Stream
    from pgmlang.report.comparison import Comparison
    from pgmlang.report.explanation import Explanation

__version__ = "0.1.0"

__all__ = [
    "Answer",
    "Comparison",
    "DataError",
    "Error",
    "EvidenceError",
    "Explanation",
    "ImpossibleEvidence",
    "Joint",
    "Marginal",
    "Model",
    "ModelError",
    "NotApplicable",
    "NotConverged",
    "OptionError",
    "Plan",
    "Program",
    "Stream",
    "convert",
    "load",
    "loads",
]

# Kept out of `pgmlang.api`, so that an ordinary query does not load them.
_HOMES = {
    "Comparison": "pgmlang.report.comparison",
    "Explanation": "pgmlang.report.explanation",
    "Stream": "pgmlang.api.stream",
}


def __getattr__(name: str) -> Any:
    # The rest loads on first use, so that `pgmlang --help` does not wait for NumPy.
    if name not in __all__:
        raise AttributeError(f"module 'pgmlang' has no attribute '{name}'")
    module = import_module(_HOMES.get(name, "pgmlang.api"))
    return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    return __all__
