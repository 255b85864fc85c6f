"""Keeps a kernel's machine code on disk. Damage or absence costs time and nothing else."""

import pickle
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from pgmlang.base.files import read_checked, write_checked
from pgmlang.base.kernel import policy


class _File:
    """Every signature of one function, in one file with a checksum.

    Numba's own layout is an index and numbered files. It runs damaged code, and two processes
    that save at once can file one signature's code under another.
    """

    def __init__(self, path: Path, source_stamp: object) -> None:
        self._path = path
        self._seed = zlib.crc32(repr((numba.__version__, source_stamp)).encode())

    def _entries(self) -> dict[Any, bytes]:
        contents = read_checked(self._path, self._seed)
        return pickle.loads(contents) if contents else {}

    def load(self, key: Any) -> Any:
        entry = self._entries().get(key)
        return entry and pickle.loads(entry)

    def save(self, key: Any, code: Any) -> None:
        write_checked(self._path, self._seed, dumps(self._entries() | {key: dumps(code)}))


class MachineCode(FunctionCache):  # type: ignore[misc]
    """Making one raises RuntimeError if no folder can be written."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        path = Path(self.cache_path, f"{self._impl.filename_base}.code")
        self._cache_file = _File(path, self._impl.locator.get_source_stamp())

    def load_overload(self, signature: Any, context: Any) -> Any:
        found = None
        with suppress(Exception):
            # Numba would first import everything that it can compile, and SciPy with it, which is
            # a third of a short run. Code that is already compiled needs only the runtime.
            rtsys.initialize(context)
            found = self._load_overload(signature, context)
        if found is None and policy.on_compile:
            policy.on_compile()
        return found

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)
