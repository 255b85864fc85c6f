"""JSON and .npz files: names and their values."""

import io
import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array
from pgmlang.base.errors import DataError
from pgmlang.base.files import MAX_FILE_MEGABYTES, read_bytes, text_of
from pgmlang.base.source import Source, Span
from pgmlang.formats.data.cells import check_size
from pgmlang.formats.data.numerals import quoted
from pgmlang.graph.variables import MAX_ELEMENTS

_MAX_UNPACKED_BYTES = 2 * MAX_FILE_MEGABYTES << 20


def with_few_cells(contents: bytes, path: Path, *separators: bytes) -> bytes:
    """Counting what parts the cells refuses a vast file in a moment; parsing it takes minutes."""
    if len(contents) > MAX_ELEMENTS:
        check_size(1 + sum(map(contents.count, separators)), str(path))
    return contents


def read_json(path: Path) -> Any:
    """A JSON file's value. A name that an object repeats is an error."""

    def as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
            raise DataError(f"{path}: the name {quoted(name)} appears twice in one object")
        return members

    text = text_of(with_few_cells(read_bytes(path), path, b","), path)
    try:
        return json.loads(text, object_pairs_hook=as_dict)
    except json.JSONDecodeError as error:
        span = Span(Source(str(path), text), error.pos, error.pos + 1)
        cause = error.msg[0].lower() + error.msg[1:].removesuffix(" at")
        raise DataError(f"this is not valid JSON: {cause}", span) from None
    except RecursionError:
        raise DataError(f"{path}: its lists or objects are nested too deeply") from None
    except ValueError:
        raise DataError(f"{path} holds a number with too many digits") from None


def read_npz(path: Path) -> dict[str, Array]:
    """The arrays of a NumPy archive. Pickled objects are refused, since they can run code."""
    import zipfile

    contents = read_bytes(path)
    try:
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            members = [item for item in archive.infolist() if item.filename.endswith(".npy")]
            if sum(member.file_size for member in members) > _MAX_UNPACKED_BYTES:
                limit = _MAX_UNPACKED_BYTES >> 20
                raise DataError(f"{path} unpacks to more than the limit of {limit} MB")
            arrays = {}
            for member in members:
                name = member.filename.removesuffix(".npy")
                with archive.open(member) as file:
                    arrays[name] = _read_array(file, member.file_size, f"{path}, '{name}'")
            return arrays
    except DataError:
        raise
    except Exception as error:  # zipfile, its codecs and NumPy's header parser each have their own
        hint = "write it with numpy.savez(path, name=array)"
        raise DataError(f"{path} is not a readable .npz archive: {error}", hint=hint) from None


def _read_array(file: Any, file_size: int, origin: str) -> Array:
    npy = np.lib.format
    first_version = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(
        file
    )
    if dtype.hasobject:
        hint = "save numbers or strings; give ragged data as JSON"
        raise DataError(f"{origin} holds pickled Python objects, which are never loaded", hint=hint)
    if math.prod(shape) * max(1, dtype.itemsize) > file_size:
        raise DataError(f"{origin} is cut short: it is too small for its shape {list(shape)}")
    check_size(math.prod(shape), origin)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
