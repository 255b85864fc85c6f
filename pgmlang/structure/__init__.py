"""Elimination orders, and the trees of cliques that they make.

No kernel here returns an array to Python: Numba would turn a pending Ctrl-C into a SystemError.
"""

from pgmlang.structure.search import find_tree
from pgmlang.structure.tree import EliminationTree

__all__ = ["EliminationTree", "find_tree"]
