"""Variants of `@kernel` that start sooner and compile faster."""

from collections.abc import Callable
from typing import cast

import numpy as np

from pgmlang.base.kernel import kernel_with

# Kernels that allocate nothing need no reference counts, which cost more than a small table does.
lean_kernel = kernel_with(_nrt=False)
# Those that only other kernels call need no way in from Python.
inner_kernel = kernel_with(_nrt=False, no_cpython_wrapper=True)
# A call would copy every array of a tuple it is given, which costs more than most bodies do.
inlined_kernel = kernel_with(_nrt=False, no_cpython_wrapper=True, forceinline=True)
# Reordering a sum lets it use vector instructions. Infinities still behave.
vector_kernel = kernel_with(
    _nrt=False, no_cpython_wrapper=True, fastmath={"reassoc", "contract", "nnan", "nsz"}
)

# Numba compiles a kernel again for each constant that it is passed, unless that is wrapped in this.
as_int = cast(Callable[[int], int], np.int64)
