"""Hands kernels to Numba. Importing this module is what a small run avoids."""

import _thread
import contextlib
import marshal
import sys
import threading
import zlib
from collections.abc import Callable
from functools import partial
from time import perf_counter
from types import FunctionType
from typing import Any, cast

import numba
from numba.core import event
from numba.core.compiler import Compiler

from pgmlang.base.collector import collector_paused
from pgmlang.base.kernel import Kernel, P, R, policy
from pgmlang.base.llvm import Callee, Outermost
from pgmlang.base.machine_code import MachineCode

_lock = threading.RLock()


class _CompileTimer(event.Listener):  # type: ignore[misc]
    """Adds up the time that Numba spends compiling, where one job may start another.

    It also holds back the cycle collector, which would spend a tenth of that time in vain.
    """

    def __init__(self) -> None:
        self.jobs = 0
        self.since = 0.0
        self.pause = contextlib.ExitStack()

    def on_start(self, _: Any) -> None:
        if not self.jobs:
            self.since = perf_counter()
            self.pause.enter_context(collector_paused())
        self.jobs += 1

    def on_end(self, _: Any) -> None:
        self.jobs -= 1
        now = perf_counter()
        policy.seconds_compiling += now - self.since
        self.since = now
        if not self.jobs:
            self.pause.close()


def _keep_ctrl_c(others: Callable[[Any], object], lost: Any) -> None:
    """Ctrl-C during LLVM's work arrives in a callback, which cannot raise. Send it again."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, _thread.interrupt_main).start()
    else:
        others(lost)


event.register("numba:compile", _CompileTimer())
sys.unraisablehook = partial(_keep_ctrl_c, sys.unraisablehook)


def compile_kernel(kernel: Kernel[P, R]) -> Callable[P, R]:
    """The kernel's dispatcher, made from a copy of it that sees its callees compiled."""
    with _lock:
        if kernel.dispatcher is None and "native" in kernel.options:
            kernel.dispatcher = kernel.options["native"]()  # it makes its own compiled form
        if kernel.dispatcher is None:
            kernel.dispatcher = _dispatcher(kernel, Outermost if _is_lean(kernel) else Compiler)
        return kernel.dispatcher


def _callee(kernel: Kernel[..., Any]) -> Any:
    if not (_is_lean(kernel) and kernel.options.get("no_cpython_wrapper")):
        return compile_kernel(kernel)
    kernel.callee = kernel.callee or _dispatcher(kernel, Callee)
    return kernel.callee


def _is_lean(kernel: Kernel[..., Any]) -> bool:
    return kernel.options.get("_nrt") is False


def _dispatcher(kernel: Kernel[P, R], compiler: type) -> Callable[P, R]:
    source = cast(FunctionType, kernel.function)
    names = dict(source.__globals__)
    # Numba notices edits to this file alone, so the callees' code goes into the cache key.
    stamp = zlib.crc32(marshal.dumps((source.__code__.co_code, compiler.__name__), 0))
    for name in source.__code__.co_names:
        if isinstance(names.get(name), Kernel):
            names[name] = _callee(names[name])
            stamp = zlib.crc32(names[name].stamp, stamp)
    copy = FunctionType(source.__code__, names, source.__name__, source.__defaults__)
    copy.__qualname__ = f"{source.__qualname__}_{stamp:08x}"
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.jit(nopython=True, pipeline_class=compiler, **options | kernel.options)(copy)
    dispatcher.stamp = marshal.dumps((source.__code__.replace(co_filename=""), stamp), 0)
    with contextlib.suppress(RuntimeError, OSError):  # raised when no folder can be written
        dispatcher._cache = MachineCode(copy)
    return cast(Callable[P, R], dispatcher)


def address_for(kernel: Kernel[..., Any], signature: Any) -> int:
    """Of the kernel's machine code for one signature, which other compiled code may then call."""
    dispatcher: Any = compile_kernel(kernel)
    dispatcher.compile(signature)
    made = dispatcher.overloads[signature.args]
    return int(made.library.get_pointer_to_function(made.fndesc.llvm_func_name))
