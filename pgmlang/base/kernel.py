"""The `@kernel` decorator: one source, interpreted for tiny work and compiled otherwise.

Loading Numba takes longer than a small model takes to interpret, so a process stays interpreted
until it meets large work or has repeated enough small work. `PGMLANG_KERNELS=compiled` or
`interpreted` fixes the choice.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")

_SECONDS_PER_INTERPRETED_STEP = 3e-7


@dataclass
class Policy:
    """The process-wide choice between interpreting and compiling."""

    mode: str = os.environ.get("PGMLANG_KERNELS", "auto")
    seconds_left: float = 0.3  # of interpreting; about what loading Numba costs
    seconds_compiling: float = 0.0  # so far in this process
    on_compile: Callable[[], None] | None = None  # told when a kernel is not in the disk cache

    def interprets(self, work: float) -> bool:
        if self.mode == "auto" and work * _SECONDS_PER_INTERPRETED_STEP > self.seconds_left:
            self.mode = "compiled"
        return self.mode != "compiled"


policy = Policy()


class Kernel(Generic[P, R]):
    """A function over arrays and numbers. Kernels call each other directly; Python uses `sized`."""

    def __init__(self, function: Callable[P, R], options: dict[str, Any]) -> None:
        self.function = function
        self.options = options
        self.dispatcher: Callable[P, R] | None = None
        self.callee: Callable[P, R] | None = None  # a form that only other kernels can call
        self.__doc__ = function.__doc__

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """By name where it has one, so that another process finds its own machine code."""
        # The ufuncs of older NumPy releases have no module.
        module, name = getattr(self.function, "__module__", ""), self.function.__name__
        if module.startswith("pgmlang.") and getattr(sys.modules[module], name, None) is self:
            from pkgutil import resolve_name

            return resolve_name, (f"{module}:{name}",)
        return Kernel, (self.function, self.options)

    def sized(self, work: float) -> Callable[P, R]:
        """The version to call for about `work` steps of the innermost loop."""
        if policy.interprets(work):
            return self._interpreted
        if self.dispatcher is None:
            from pgmlang.base.jit import compile_kernel

            return compile_kernel(self)
        return self.dispatcher

    def _interpreted(self, *args: P.args, **kwargs: P.kwargs) -> R:
        start = perf_counter()
        with np.errstate(all="ignore"):
            result = self.function(*args, **kwargs)
        policy.seconds_left -= perf_counter() - start
        return result


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """Mark a function as a kernel."""
    return Kernel(function, {})


def kernel_with(**options: Any) -> Callable[[Callable[P, R]], Kernel[P, R]]:
    """Mark a kernel that needs more of Numba's options, such as `inline` or `fastmath`."""
    return lambda function: Kernel(function, options)
