"""Runs a plan under a clock, on threads, and stamps the answer."""

import copy
import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import cached_property, lru_cache
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.errors import NotApplicable, NotConverged
from pgmlang.base.kernel import policy
from pgmlang.base.units import show_seconds
from pgmlang.graph.answers import Answer
from pgmlang.inference.context import Budget, Context, OutOfTime
from pgmlang.planner.plan import Plan
from pgmlang.runtime.budgets import available_cores

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")
AnswerT = TypeVar("AnswerT", bound=Answer)
Progress: TypeAlias = Callable[[float | None], None]

_WORTH_LIMITING_BLAS = 0.05  # predicted seconds
_worker = threading.local()


class Run(Context):
    """The clock starts when this is made, so that planning counts against the time limit."""

    def __init__(self, budget: Budget, seed: int | None, progress: Progress | None = None) -> None:
        super().__init__(budget, seed)
        self.started = perf_counter()
        self._compiling_before = policy.seconds_compiling
        self.progress = progress
        self._abandoned = threading.Event()  # shared with its portions
        self._reserved = 0.0  # seconds kept for the work that follows a portion

    def seconds_left(self) -> float:
        if not self.budget.seconds:
            return math.inf
        # Compiling happens once after installing, and should not change what a budget buys.
        compiling = policy.seconds_compiling - self._compiling_before
        return self.budget.seconds + compiling - self._reserved - (perf_counter() - self.started)

    def portion(self, parts: int) -> Self:
        if not self.budget.seconds or parts == 1:
            return self
        portion = copy.copy(self)
        portion._reserved += max(self.seconds_left(), 0.0) * (1 - 1 / parts)
        return portion

    @cached_property
    def _pool(self) -> "ThreadPoolExecutor":
        """Its threads end when this run is dropped."""
        from concurrent.futures import ThreadPoolExecutor

        # More would gain nothing, and each takes about 70 MB of address space.
        threads = min(self.budget.threads, 2 * available_cores())
        return ThreadPoolExecutor(threads, initializer=_become_worker)

    def _submit(self, work: Callable[[T], R], item: T) -> "Future[R]":
        try:
            return self._pool.submit(work, item)
        except RuntimeError:
            hint = "allow fewer with --threads"
            raise NotApplicable("the system will not start another thread", hint=hint) from None

    def checkpoint(self, done: float | None = None) -> None:
        if self._abandoned.is_set():
            raise KeyboardInterrupt
        if self.seconds_left() < 0:
            raise OutOfTime
        if self.progress:
            self.progress(done)

    def spread(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        if self.budget.cluster is None or getattr(_worker, "busy", False):
            return self.map(work, items)
        results: Iterator[R] = self.budget.cluster.spread(work, items, self)
        return results

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        if self.budget.threads == 1 or getattr(_worker, "busy", False):
            yield from map(work, items)
            return
        from concurrent.futures import Future, wait

        under_way: deque[Future[R]] = deque()
        try:
            for item in items:
                if len(under_way) == self.budget.threads:
                    yield _oldest(under_way)
                under_way.append(self._submit(work, item))
            while under_way:
                yield _oldest(under_way)
        finally:
            if under_way:
                self._abandoned.set()  # whatever still runs stops at its next checkpoint
                wait(under_way)
                self._abandoned.clear()


def _oldest(under_way: "deque[Future[R]]") -> R:
    result = under_way[0].result()  # it stays in the queue if the wait is interrupted
    under_way.popleft()
    return result


def _become_worker() -> None:
    _worker.busy = True


def single_threaded_blas() -> Any:
    """Our own threads divide the work, in a way that does not change the rounding."""
    return _thread_pools(len(sys.modules)).limit(limits=1, user_api="blas")


@lru_cache(maxsize=1)
def _thread_pools(modules_imported: int) -> Any:
    """Finding the libraries takes a millisecond, and only an import can bring another."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def execute(plan: Plan, numbers: Floats, run: Run) -> Answer:
    """The answer to one row of evidence, or to a batch if `numbers` has two axes."""
    step, query = plan.step, plan.problem.query
    compute = step.run if numbers.ndim == 1 else step.run_rows
    try:
        brief = step.estimate.seconds < _WORTH_LIMITING_BLAS
        # A square that overflows is a weight of zero, which the step itself reports.
        with nullcontext() if brief else single_threaded_blas(), np.errstate(over="ignore"):
            answer = compute(numbers, run)
    except OutOfTime:
        limit = show_seconds(run.budget.seconds or 0)
        message = f"{plan.algorithm} did not finish {query.text} in {limit}"
        raise NotConverged(message, hint="allow more with --time") from None
    except SystemError as error:
        # This is how Ctrl-C arrives when it falls in a kernel that returns an array.
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise
    except MemoryError:
        message = f"the machine ran out of memory while {plan.algorithm} answered {query.text}"
        raise NotApplicable(message, hint="state what is free with --memory") from None
    answer.name, answer.query = query.name, query.text
    answer.algorithms = answer.algorithms or [plan.algorithm]
    answer.diagnostics = {**answer.diagnostics, "seconds": perf_counter() - run.started}
    return answer


def insist_converged(answer: AnswerT) -> AnswerT:
    if answer.converged:
        return answer
    cause = "was interrupted" if answer.diagnostics.get("interrupted") else "has not converged"
    message = f"{answer.query} {cause}; this is the best answer so far"
    raise NotConverged(message, answer, hint=answer.diagnostics.get("advice"))
