"""The file that holds fitted params. What a release has written, every later one must read."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pgmlang.base.errors import DataError
from pgmlang.graph.domain import spell
from pgmlang.graph.variables import Axis

FORMAT, VERSION = "pgmlang parameters", 1


def labelled(values: Any, axes: Sequence[Axis]) -> Any:
    """Nested lists, with an object by label for each axis that has labels."""
    if not any(axis.labels and axis.size for axis in axes):
        return np.asarray(values).tolist()
    parts = [labelled(part, axes[1:]) for part in values]
    return (
        dict(zip(map(spell, axes[0].labels.states), parts, strict=True))
        if axes[0].labels
        else parts
    )


def parameter_file(parameters: Mapping[str, Any]) -> bytes:
    """From each param's `labelled` values."""
    document = {"format": FORMAT, "version": VERSION, "parameters": parameters}
    return json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def unwrapped(document: Any, origin: str) -> Any:
    """The values in a parameter file; any other document as it is."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        return document
    version = document.get("version")
    if type(version) is int and version > VERSION:
        message = f"{origin} is in version {version} of the parameter format"
        hint = "upgrade pgmlang, or fit the model again"
        raise DataError(f"{message}, and this release reads up to version {VERSION}", hint=hint)
    if version != VERSION or not isinstance(document.get("parameters"), dict):
        raise DataError(
            f'{origin} is a damaged parameter file: it needs "version" and "parameters"'
        )
    return document["parameters"]
