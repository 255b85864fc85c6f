"""Runs pieces of work on a Dask cluster. Each is a pure function, so a lost one is run again."""

import io
import pickle
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from pgmlang.base.errors import OptionError
from pgmlang.base.extras import optional
from pgmlang.base.kernel import policy
from pgmlang.inference.context import Budget, Context
from pgmlang.runtime.running import Run, single_threaded_blas

T = TypeVar("T")
R = TypeVar("R")

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.2
_ROUNDS = 4  # of tasks, at most: each task has a cost, so many small items go together
_GRACE_SECONDS = 5.0  # for a worker to notice the time limit and send what it has


class Cluster:
    """A Dask client, or the address of a scheduler to connect to when there is first a need."""

    def __init__(self, scheduler: Any) -> None:
        self._distributed = optional("distributed", "a scheduler")
        if not isinstance(scheduler, str | self._distributed.Client):
            raise OptionError("a scheduler is an address such as tcp://host:8786, or a Dask client")
        self._scheduler = scheduler

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a connection belongs to one process

    @cached_property
    def _client(self) -> Any:
        if not isinstance(self._scheduler, str):
            return self._scheduler
        try:
            client = self._distributed.Client(
                self._scheduler, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise OptionError(f"cannot reach the scheduler {self._scheduler}: {error}") from None
        weakref.finalize(self, client.close)
        return client

    def spread(self, work: Callable[[T], R], items: Iterable[T], run: Context) -> Iterator[R]:
        client, under_way = self._client, deque[Any]()
        try:
            client.wait_for_workers(1, _CONNECT_SECONDS)
        except TimeoutError:
            raise OptionError("the cluster has no workers") from None
        most = 2 * sum(client.nthreads().values())
        listed = list(items)
        size = len(listed) // (_ROUNDS * most) + 1
        # A task and not scattered data, so that the scheduler can make it again.
        shared = client.submit(bytes, _packed(work), pure=False)
        try:
            for first in range(0, len(listed), size):
                if len(under_way) >= most:
                    yield from self._oldest(under_way, run)
                seconds = min(max(run.seconds_left(), 1e-6), 1e9) if run.budget.seconds else None
                budget = replace(run.budget, seconds=seconds, threads=1, cluster=None)
                setting = budget, run.seed, run.stream, policy.mode
                under_way.append(
                    client.submit(
                        _perform,
                        shared,
                        _packed(listed[first : first + size]),
                        *setting,
                        pure=False,
                    )
                )
            while under_way:
                yield from self._oldest(under_way, run)
        finally:
            client.cancel([shared, *under_way])

    def _oldest(self, under_way: deque[Any], run: Context) -> Any:
        while True:
            try:
                packed = under_way[0].result(_POLL_SECONDS)
            except TimeoutError:
                if not -_GRACE_SECONDS < run.seconds_left() < 1:
                    run.checkpoint()
            except (self._distributed.KilledWorker, CancelledError) as error:
                raise OptionError(f"the cluster could not finish the work: {error}") from None
            else:
                under_way.popleft()
                return _unpacked(packed, run)


def _perform(
    work: bytes, items: bytes, budget: Budget, seed: int | None, stream: int, mode: str
) -> bytes:
    """On a worker."""
    if mode == "compiled":
        policy.mode = mode
    run = Run(budget, seed)
    run.stream = stream
    with single_threaded_blas():
        return _packed(list(map(_unpacked(work, run), _unpacked(items, run))))


def _packed(value: Any) -> bytes:
    import cloudpickle

    class Packer(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: Any) -> str | None:
            return "run" if isinstance(part, Run) else None

        def reducer_override(self, part: Any) -> Any:
            # Kernels write through views of one buffer, so views must arrive as views.
            base = part.base if type(part) is np.ndarray else None
            if (
                type(base) is np.ndarray
                and base.flags.c_contiguous
                and part.size
                and part.dtype != object
            ):
                offset = part.ctypes.data - base.ctypes.data
                return np.ndarray, (part.shape, part.dtype, base, offset, part.strides)
            return super().reducer_override(part)

    # Protocol 4 gives arrays that own their memory and can be written to.
    Packer(packed := io.BytesIO(), protocol=4).dump(value)
    return packed.getvalue()


def _unpacked(packed: bytes, run: Context) -> Any:
    """Whatever referred to the sender's run refers to `run`."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, _: Any) -> Context:
            return run

    return Unpacker(io.BytesIO(packed)).load()
