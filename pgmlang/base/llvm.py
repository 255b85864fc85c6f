"""A shorter way through Numba's back end, for kernels that count no references.

Numba optimises each function alone and then with its callees, makes machine code of it, and does
all that again in every caller. The early rounds serve to cancel reference counts. With none to
cancel, the outermost kernel's round does as well.
"""

from types import FunctionType
from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _OptimisedOnce(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout


class _OnlyLinked(_OptimisedOnce):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """Keep the IR for callers, and give the machine only the cell that Numba writes to."""
        self._finalized = True
        whole = self._get_module_for_linking()
        cells = [str(cell) for cell in whole.global_variables if "NumbaEnv" in cell.name]
        self._final_module = JITCodeLibrary(self.codegen, self.name)._final_module
        self._final_module.link_in(binding.parse_assembly("\n".join(cells)))
        super()._finalize_final_module()


class Outermost(Compiler):  # type: ignore[misc]
    """For a kernel that is called from Python or by its address."""

    library: type = _OptimisedOnce

    def compile_extra(self, function: FunctionType) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class Callee(Outermost):
    """For a kernel that becomes part of others, and needs no machine code of its own."""

    library = _OnlyLinked
