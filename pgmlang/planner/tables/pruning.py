"""Finds the part of some tables that a question depends on."""

import numpy as np

from pgmlang.base.arrays import Bools, Ints
from pgmlang.base.digraph import Digraph
from pgmlang.graph.tables import Tables


def needed(tables: Tables, wanted: Bools) -> tuple[Bools, Ints]:
    """The elements and factors left once conditionals that sum out to 1 are dropped."""
    ancestry, weighted = tables.derived(_ancestry)
    kept = ancestry.reachable(wanted | weighted)
    return kept, (
        kept[tables.child] | (tables.child < 0) if len(kept) else tables.child < 0
    ).nonzero()[0]


def _ancestry(tables: Tables) -> tuple[Digraph, Bools]:
    """An edge from each child to its parents, and the elements that other factors read."""
    children, members = tables.child[tables.scopes.owners], tables.scopes.elements
    weighted = np.zeros(len(tables.sizes), bool)
    weighted[members[children < 0]] = True
    return Digraph(len(weighted), children[children >= 0], members[children >= 0]), weighted


def determined(tables: Tables, settled: Bools) -> Bools:
    """The `settled` elements, and those that are functions of settled ones alone.

    Maximising over such a function is the same as summing it out, and leaves the order free.
    """
    if settled.all() or not tables.functional.any():
        return settled
    owners = tables.scopes.owners
    open_function = np.zeros(len(settled), bool)
    open_function[tables.child[tables.functional & (tables.child >= 0)]] = True
    open_function &= ~settled
    children = tables.child[owners]
    edges = (children >= 0) & open_function[children]
    influence = Digraph(len(settled), tables.scopes.elements[edges], children[edges])
    return ~influence.reachable(~settled & ~open_function)
