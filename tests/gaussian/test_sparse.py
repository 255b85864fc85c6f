import numpy as np
import pytest

from pgmlang.base.sparse import Sparse
from pgmlang.inference.context import Budget, Context
from pgmlang.inference.gaussian.sparse.cliques import CliqueTree
from pgmlang.inference.gaussian.sparse.factors import Factors
from pgmlang.inference.gaussian.sparse.ordering import elimination_order
from tests.gaussian.dense import assert_close


def sparse(dense):
    rows, columns = map(np.ascontiguousarray, np.nonzero(dense))
    return Sparse.of(rows, columns, dense[rows, columns], dense.shape)


@pytest.mark.parametrize("seed", range(12))
def test_solutions_and_selected_inverses_of_random_patterns(seed):
    rng, size = np.random.default_rng(seed), 1 + seed**2
    root = rng.normal(size=(size, size)) * (rng.random((size, size)) < (1 + seed % 4) / size)
    root[:, 0] = seed % 3 == 0 and rng.normal(size=size)  # sometimes all are linked
    dense = root @ root.T + np.eye(size)
    matrix, inverse = sparse(dense), np.linalg.inv(dense)
    tree = CliqueTree(matrix, elimination_order(matrix))
    factors = Factors(tree, matrix, Context(Budget(1 << 30)))
    assert_close(factors.solve(np.eye(size)), inverse)
    scatter = factors.scatter(np.eye(size))
    assert_close(scatter.T @ scatter, inverse)
    upper = tree.positions[matrix.rows] <= tree.positions[matrix.columns]
    assert_close(factors.selected_inverse()[upper], inverse[matrix.rows, matrix.columns][upper])


def test_a_hub_is_eliminated_last():
    star = np.eye(400)
    star[7] = star[:, 7] = 1
    assert elimination_order(sparse(star))[-1] == 7
