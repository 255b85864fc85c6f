"""Elimination orders, and the trees of cliques that they make."""

from pgmlang.structure.search import find_tree
from pgmlang.structure.tree import EliminationTree

__all__ = ["EliminationTree", "find_tree"]
