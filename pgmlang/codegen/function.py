"""Generated functions, and how a kernel that is compiled once comes to call them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.kernel import Kernel, R, kernel
from pgmlang.codegen.modules import Module
from pgmlang.codegen.natives import invoke, native_signature

NAME = "function"
NO_FLOATS: Floats = np.zeros(0)
NO_STREAM: Array = np.zeros(0, np.uint64)


@dataclass(frozen=True, eq=False)
class Function:
    """Code with the tables that it reads. Threads may share one, each with its own `work`.

    All take `(state, given, result, work, stream, index)` and return a log weight, which is -inf
    after a fault and never NaN. Compiled code checks no array's length.
    """

    module: Module
    reals: Floats
    ints: Ints
    work_size: int
    steps: float  # about how many operations one call takes

    def __call__(
        self,
        state: Floats,
        given: Floats = NO_FLOATS,
        result: Floats = NO_FLOATS,
        stream: Array = NO_STREAM,
        index: int = 0,
    ) -> float:
        """One call from Python."""
        work = np.empty(self.work_size)
        return float(drive(_call_once, self.steps, self, state, given, result, work, stream, index))

    def handle(self, compiled: bool) -> tuple[Any, Floats, Ints]:
        """What `invoke` takes, in a kernel that is compiled or in one that is not."""
        code = self._address if compiled else self.module.kernel(NAME, compiled=False).function
        return code, self.reals, self.ints

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_address"}

    @cached_property
    def _address(self) -> int:
        return address_of(self.module.kernel(NAME, compiled=True))


def address_of(function: Kernel[..., float]) -> int:
    """Of the machine code for a kernel that takes what a generated function does."""
    from pgmlang.base.jit import address_for

    return address_for(function, native_signature())


def drive(driver: Kernel[..., R], work: float, *arguments: Any) -> R:
    """Call a kernel for about `work` steps, with each `Function` made ready for `invoke`."""
    call = driver.sized(work)
    compiled = call is driver.dispatcher
    return call(*[a.handle(compiled) if isinstance(a, Function) else a for a in arguments])


@kernel
def _call_once(
    function: Any,
    state: Floats,
    given: Floats,
    result: Floats,
    work: Floats,
    stream: Array,
    index: int,
) -> float:
    return invoke(function, state, given, result, work, stream, index)
