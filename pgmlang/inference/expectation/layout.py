"""Chooses how to hold the belief: dense, sparse, or with no correlations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pgmlang.inference.context import Context
from pgmlang.inference.expectation.beliefs import Belief, Factorised, Full, is_thin
from pgmlang.inference.expectation.sites import Sites
from pgmlang.inference.expectation.sparse import SparseFull, tree_of
from pgmlang.inference.gaussian.sparse.cliques import CliqueTree

_ALWAYS_DENSE = 300  # unknowns
_MOST_PAIRS = 3e7  # of entries that share a row, for a sparse belief
_AFFORDABLE = 0.3  # seconds of linear algebra in a sweep, beyond that of reading the rows
_MOST_ONE_PASS = 20.0  # seconds
_SECONDS_PER_PRODUCT = 1e-10


@dataclass(frozen=True)
class Layout:
    """`seconds` is what the belief adds to a sweep."""

    belief: Callable[[Sites, Context], Belief]
    full: bool
    seconds: float = 0.0
    bytes: int = 0

    @staticmethod
    def chosen(sites: Sites, covariance: str, once: bool) -> "Layout":
        factorised = Layout(lambda sites, _: Factorised(sites), False)
        if covariance == "factorised":
            return factorised
        count, size = sites.matrix.shape
        pairs = sum((np.diff(m.indptr) ** 2.0).sum() for m in (sites.matrix, sites.gaussian))
        thin = is_thin(sites.matrix)
        products = size**3 + (20 * count * size**2 if once else 0 if thin else count * size**2)
        room = 40 * int(size**2 + (pairs if thin else count * size))
        best = Layout(lambda sites, _: Full(sites), True, products * _SECONDS_PER_PRODUCT, room)
        if not once and size > _ALWAYS_DENSE and pairs < _MOST_PAIRS:
            tree = tree_of(sites)
            room = 40 * int(tree.entries + pairs)
            sparse = Layout(partial(_sparse, tree, sites), True, 4 * tree.seconds, room)
            best = min(best, sparse, key=lambda layout: layout.seconds)
        limit = _MOST_ONE_PASS if once else _AFFORDABLE + 1e-7 * sites.matrix.nnz
        return best if covariance == "full" or best.seconds < limit else factorised


def _sparse(tree: CliqueTree, planned: Sites, sites: Sites, context: Context) -> Belief:
    """Other evidence may give another pattern."""
    return SparseFull(sites, tree if sites is planned else tree_of(sites), context)
