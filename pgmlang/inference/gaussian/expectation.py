"""Expectations in closed form: of polynomials up to degree two, and of linear inequalities."""

import math

import numpy as np

from pgmlang.base.arrays import Floats, Ints, ranges
from pgmlang.base.sparse import Sparse
from pgmlang.expr.build import gather, loop_over
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Apply, Expr, Symbol
from pgmlang.inference.gaussian.posterior import FEW_SOLVES, Posterior
from pgmlang.inference.gaussian.summaries import normal_cdf
from pgmlang.views.linear.forms import Form
from pgmlang.views.linear.view import LinearView

_SIGNS = {"gt": 1, "ge": 1, "lt": -1, "le": -1}
_ENTRIES_AT_ONCE = 1 << 21


class Expectation:
    """Raises `NotLinear` if the expression has no closed form."""

    def __init__(self, view: LinearView, expression: Expr) -> None:
        self.view, self.shape = view, expression.shape
        symbols = [Symbol("", size) for size in self.shape]
        self.plate = tuple(map(loop_over, symbols))
        node, self.comparison = gather(expression, symbols), None
        if isinstance(node, Apply) and node.name in _SIGNS and view.expander.unknown_in(node):
            left, right = node.children[:: _SIGNS[node.name]]
            self.form, self.comparison = view.expander.linear(left - right), node.name
        else:
            self.form = view.expander.quadratic(node)

    @property
    def takes_few_solves(self) -> bool:
        if not (self.comparison or self.form.products):
            return True
        return math.prod(self.shape) <= FEW_SOLVES and not any(p.plate for p in self.form.products)

    @property
    def compares_single_unknowns(self) -> bool:
        return bool(self.comparison) and [term.plate for term in self.form.terms] == [()]

    def values(self, numbers: Floats, free: Ints, posterior: Posterior) -> Floats:
        """[copy, *shape]."""
        rows = self.view.rows(numbers).expand(self.plate)

        def moments(form: Form, rows: Rows) -> tuple[Floats, Sparse]:
            collector = self.view.collector(numbers, free)
            collector.add_rows(form, rows, np.ones(1))
            bound = collector.finish()
            means = bound.matrix.times(posterior.mean.ravel()) + bound.offsets
            return means.reshape(rows.count, len(numbers)), bound.matrix

        values, matrix = moments(self.form, rows)
        if self.comparison:
            sds = np.sqrt(np.maximum(_covariances(matrix, matrix, posterior), 0.0))
            certain = values > 0 if self.comparison in ("gt", "lt") else values >= 0
            values = np.where(sds > 0, normal_cdf(values / np.where(sds > 0, sds, 1.0)), certain)
        for product in self.form.products:
            inner = rows.expand(product.plate)
            (first, left), (second, right) = (
                moments(f, inner) for f in (product.left, product.right)
            )
            means = first * second + _covariances(left, right, posterior)
            assert inner.parent_rows is not None
            np.add.at(values, inner.parent_rows, inner.value(product.coefficient) * means)
        return values.T.reshape(len(numbers), *self.shape)


def _covariances(left: Sparse, right: Sparse, posterior: Posterior) -> Floats:
    """[row, copy]: the covariance of each row of `left` with the same row of `right`."""
    copies = posterior.system.copies
    found = np.zeros(left.height)
    alike = np.array_equal(left.starts, right.starts) and np.array_equal(
        left.columns, right.columns
    )
    if alike and left.height > FEW_SOLVES and np.diff(left.starts).max() == 1:
        found[left.rows] = left.values * right.values * posterior.variances.ravel()[left.columns]
        return found.reshape(-1, copies)
    most = copies * math.ceil(_ENTRIES_AT_ONCE / max(left.width, 1))
    for start in range(0, left.height, most):
        chosen = np.arange(start, min(start + most, left.height))
        own, other = (ranges(m.starts[chosen], np.diff(m.starts)[chosen]) for m in (left, right))
        sides = np.zeros((len(chosen) // copies, left.width))
        np.add.at(sides, ((left.rows[own] - start) // copies, left.columns[own]), left.values[own])
        responses = posterior.responses(sides)
        met = responses[(right.rows[other] - start) // copies, right.columns[other]]
        np.add.at(found, right.rows[other], met * right.values[other])
    return found.reshape(-1, copies)
