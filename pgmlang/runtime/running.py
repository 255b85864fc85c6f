"""Runs a plan under a clock, on threads, and stamps the answer."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import TypeAlias, TypeVar

from pgmlang.base.arrays import Floats
from pgmlang.base.errors import NotApplicable, NotConverged
from pgmlang.base.units import show_seconds
from pgmlang.graph.answers import Answer
from pgmlang.inference.context import Budget, Context, OutOfTime
from pgmlang.planner.plan import Plan

T = TypeVar("T")
R = TypeVar("R")
Progress: TypeAlias = Callable[[float | None], None]

_WORTH_LIMITING_BLAS = 0.05  # predicted seconds
_worker = threading.local()


class Run(Context):
    """The clock starts when this is made, so that planning counts against the time limit."""

    def __init__(self, budget: Budget, seed: int | None, progress: Progress | None = None) -> None:
        super().__init__(budget, seed)
        self.started = perf_counter()
        self.progress = progress
        self._abandoned = False

    def checkpoint(self, done: float | None = None) -> None:
        if self._abandoned:
            raise KeyboardInterrupt
        if self.budget.seconds and perf_counter() - self.started > self.budget.seconds:
            raise OutOfTime
        if self.progress:
            self.progress(done)

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        if self.budget.threads == 1 or getattr(_worker, "busy", False):
            yield from map(work, items)
            return
        from concurrent.futures import Future, ThreadPoolExecutor

        under_way: deque[Future[R]] = deque()
        pool = ThreadPoolExecutor(self.budget.threads, initializer=_become_worker)
        try:
            for item in items:
                if len(under_way) == self.budget.threads:
                    yield under_way.popleft().result()
                under_way.append(pool.submit(work, item))
            while under_way:
                yield under_way.popleft().result()
        finally:
            self._abandoned = True  # whatever still runs stops at its next checkpoint
            pool.shutdown(cancel_futures=True)
            self._abandoned = False


def _become_worker() -> None:
    _worker.busy = True


def execute(plan: Plan, numbers: Floats, run: Run) -> Answer:
    """The answer to one row of evidence, or to a batch if `numbers` has two axes."""
    step, query = plan.step, plan.problem.query
    compute = step.run if numbers.ndim == 1 else step.run_rows
    try:
        if step.estimate.seconds < _WORTH_LIMITING_BLAS:
            answer = compute(numbers, run)
        else:
            from threadpoolctl import threadpool_limits

            # Our own threads divide the work, in a way that does not change the rounding.
            with threadpool_limits(1, "blas"):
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


def insist_converged(answer: Answer) -> Answer:
    if answer.converged:
        return answer
    cause = "was interrupted" if answer.diagnostics.get("interrupted") else "has not converged"
    raise NotConverged(f"{answer.query} {cause}; this is the best answer so far", answer)
