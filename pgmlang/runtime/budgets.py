"""The limits of a run: what the user asked for, or what this process may use."""

import os
from dataclasses import replace
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

from pgmlang.base.errors import OptionError
from pgmlang.base.units import parse_bytes, parse_seconds
from pgmlang.inference.context import Budget

_ASSUMED_MEMORY = 8 << 30  # where the system will not say


def budget_of(
    memory: str | float | None, time: str | float | None, threads: int | None, scheduler: Any = None
) -> Budget:
    budget = _local_budget(memory, time, threads)
    if scheduler is None:
        return budget
    from pgmlang.runtime.cluster import Cluster

    return replace(budget, cluster=Cluster(scheduler))


@cache
def _local_budget(
    memory: str | float | None, time: str | float | None, threads: int | None
) -> Budget:
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise OptionError(f"threads must be a whole number, at least 1, not {threads!r}")
    return Budget(
        available_memory() // 2 if memory is None else parse_bytes(memory),
        None if time is None else parse_seconds(time),
        threads or available_cores(),
    )


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def available_memory(root: Path = Path("/")) -> int:
    """The least of the machine's memory and the limits on this process and its container."""
    if os.name != "posix":
        return _ASSUMED_MEMORY
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_container_limits(root)]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def _container_limits(root: Path) -> list[int]:
    """The memory limits of this process's control groups and of those around them."""
    limits = []
    for line in _contents(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            inner = Path(group.lstrip("/"))
            for folder in (inner, *inner.parents):
                limits.append(_contents(root / "sys/fs/cgroup" / controllers / folder / name))
    return [int(limit) for limit in limits if limit.isdigit()]


def _contents(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
