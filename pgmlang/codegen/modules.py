"""Generated source as kernels, whose machine code is kept between runs.

The source always runs from memory. Its file exists only because Numba keeps machine code beside
a file, so a damaged one is replaced and never read as code.
"""

import hashlib
import math
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from pgmlang.base.errors import DataError
from pgmlang.base.files import atomic_output, cache_folder
from pgmlang.base.kernel import Kernel, kernel, kernel_with, policy

MAX_MODULES = 2000  # on disk, at about 80 kB each

_ALWAYS = {"np": np, "math": math, "kernel": kernel, "kernel_with": kernel_with}
_lock = threading.RLock()


class Module:
    """Functions marked `@kernel` in some source, which may call the kernels in `uses`."""

    def __init__(self, source: str, uses: Mapping[str, Kernel[..., Any]]) -> None:
        self.source = source
        self._uses = uses
        self._in_memory: ModuleType | None = None
        self._on_disk: ModuleType | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.source, self._uses)

    def sized(self, name: str, work: float) -> Callable[..., Any]:
        """The version of a function to call for about `work` steps of the innermost loop."""
        return self.kernel(name, compiled=not policy.interprets(work)).sized(work)

    def kernel(self, name: str, compiled: bool) -> Kernel[..., Any]:
        """One function. Only one that is to be `compiled` costs a file."""
        with _lock:
            if compiled:
                module = self._on_disk = self._on_disk or self._store()
            else:
                module = self._in_memory = self._in_memory or self._run("generated", None)
        found: Kernel[..., Any] = getattr(module, name)
        return found

    def _store(self) -> ModuleType:
        import numba

        from pgmlang.base.jit import compile_kernel

        digest = hashlib.sha256(f"{numba.__version__}\n{self.source}".encode())
        for used in self._uses.values():
            digest.update(compile_kernel(used).stamp)  # type: ignore[attr-defined]
        name = f"pgmlang_{digest.hexdigest()[:32]}"
        # Numba looks a function's module up by name when it loads machine code.
        module = sys.modules[name] = self._run(name, _kept(name, self.source.encode()))
        return module

    def _run(self, name: str, path: Path | None) -> ModuleType:
        module = ModuleType(name)
        vars(module).update(_ALWAYS | dict(self._uses))
        exec(compile(self.source, str(path or f"<{name}>"), "exec"), vars(module))
        return module


def load(source: str, uses: Mapping[str, Kernel[..., Any]] | None = None) -> Module:
    """The module for some source, which must hold no data and none of a user's text."""
    words = sorted(set(re.findall(r"\w+", source)).intersection(uses or {}))
    return _loaded(source, tuple((word, (uses or {})[word]) for word in words))


@lru_cache(maxsize=256)
def _loaded(source: str, uses: tuple[tuple[str, Kernel[..., Any]], ...]) -> Module:
    return Module(source, dict(uses))


def _kept(name: str, source: bytes) -> Path | None:
    """The file that holds this source, unless there is no folder that is ours alone to write."""
    path = cache_folder() / "generated" / f"{name}.py"
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not _private(path.parent):
            return None
        if not path.is_file() or path.read_bytes() != source:
            with atomic_output(path) as file:
                file.write(source)
            _prune(path.parent)
    except (OSError, DataError):
        return None
    return path


def _prune(folder: Path) -> None:
    """Past the limit, drop the oldest quarter of the modules, and their machine code."""
    sources = list(folder.glob("pgmlang_*.py"))
    if len(sources) > MAX_MODULES:
        with suppress(OSError):  # another process is at the same job
            sources.sort(key=lambda source: source.stat().st_mtime_ns, reverse=True)
            kept = {source.stem for source in sources[: MAX_MODULES * 3 // 4]}
            for path in list(folder.rglob("pgmlang_*")):
                if path.name.partition(".")[0] not in kept:
                    path.unlink(missing_ok=True)


def _private(folder: Path) -> bool:
    """Loading machine code runs it, so no one else may be able to put any there."""
    status = folder.stat()
    return sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
