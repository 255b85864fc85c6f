"""Machine code on disk loads without the part of Numba that compiles."""

import os
import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
from pgmlang.base.digraph import Digraph
print(Digraph(3, np.array([0, 1]), np.array([1, 2])).depths().tolist())
print("numba.typed.dictimpl" in sys.modules)
"""


def test_a_second_process_leaves_the_compiler_unloaded(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PGMLANG_KERNELS": "compiled"}
    command = [sys.executable, "-c", SCRIPT]
    runs = [subprocess.check_output(command, env=environment, text=True) for _ in range(2)]
    assert runs == ["[0, 1, 2]\nTrue\n", "[0, 1, 2]\nFalse\n"]
