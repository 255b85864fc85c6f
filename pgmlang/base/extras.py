"""Libraries that only some features need."""

from importlib import import_module
from typing import Any

from pgmlang.base.errors import Error


def optional(module: str, purpose: str) -> Any:
    """An imported module, or an error that says what to install."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ImportError:
        raise Error(f"{purpose} needs {package}: pip install {package}") from None
