"""The numbers of linear-Gaussian terms, for many settings of the conditioned variables at once.

Each setting is a *copy* of the model. Copies share no unknown, so together they are one sparse
problem, in which row `r` belongs to copy `r % copies`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, join
from pgmlang.base.sparse import Sparse
from pgmlang.expr.build import loop_over
from pgmlang.expr.evaluate import Rows
from pgmlang.potentials.gaussian import decorrelated
from pgmlang.views.linear.forms import ONE, Form
from pgmlang.views.linear.statements import Noisy


@dataclass(frozen=True, eq=False)
class Quadratic:
    """`log_scale - sum(weights * r * r[partners]) / 2` for the rows `r = matrix @ x + offsets`.

    A row is its own partner unless it is half of a product. An infinite weight is a constraint: a
    point mass at `r = 0`, which counts for `log_volumes` if the row has no unknown in it.
    """

    matrix: Sparse
    offsets: Floats
    weights: Floats
    partners: Ints
    children: Ints  # the column of the unknown that a row defines, or -1
    log_volumes: tuple[Ints, Floats]
    log_scale: Floats  # for each copy


def entries(form: Form, rows: Rows) -> Iterator[tuple[Ints, Ints, Floats]]:
    """For each term: the row of each entry, and its element and coefficient as [entry, copy]."""
    for term in form.terms:
        inner = rows.expand(term.plate) if term.plate else rows
        owners = inner.parent_rows if term.plate else np.arange(rows.count)
        assert owners is not None
        yield owners, inner.value(term.element), inner.value(term.coefficient).astype(np.float64)


class Collector:
    """Evaluates forms into the rows of one matrix.

    `numbers` is [copy, element]. `places` has each element's column in the first copy, or -1.
    """

    def __init__(self, numbers: Floats, places: Ints) -> None:
        self.copies, self.count = len(numbers), 0
        self.log_scale = np.zeros(self.copies)
        self._numbers, self._places = numbers, places
        self._unknowns = int(places.max(initial=-1)) + 1
        self._entries: list[tuple[Array, Array, Array]] = []
        self._mixing: list[tuple[Array, Array, Array]] = []
        self._offsets: list[Floats] = []
        self._weights: list[Floats] = []
        self._partners: list[Ints] = []
        self._children: list[tuple[Ints, Ints]] = []
        self._volumes: list[tuple[Array, Array]] = []

    def add_rows(self, form: Form, rows: Rows, weights: Array, partner_shift: int = 0) -> Ints:
        """A row for each of `rows` in each copy; returns their numbers, as [row, copy]."""
        shape, copy = (rows.count, self.copies), np.arange(self.copies)
        numbers = np.arange(self.count, self.count + math.prod(shape)).reshape(shape)
        offsets = np.array(np.broadcast_to(rows.value(form.offset), shape), np.float64).ravel()
        for term, (owners, elements, values) in zip(form.terms, entries(form, rows), strict=True):
            at = numbers[owners] if term.plate else numbers
            at, elements, values = np.broadcast_arrays(at, elements, values)
            columns = self._places[elements]
            known = (columns < 0) | (elements < 0)
            if self.copies > 1:
                columns += copy * self._unknowns
            if known.any():
                stated = np.nan_to_num(self._numbers[copy, elements][known]) * values[known]
                offsets += np.bincount(at[known] - self.count, stated, len(offsets))
                at, columns, values = at[~known], columns[~known], values[~known]
            self._entries.append((at, columns, values))
        self.count += numbers.size
        self._offsets.append(offsets)
        self._weights.append(np.broadcast_to(weights, shape))
        self._partners.append(numbers + partner_shift)
        return numbers

    def add_noisy(self, statement: Noisy, rows: Rows) -> None:
        spread = rows.value(statement.spread).astype(np.float64)
        if statement.axis is None:
            with np.errstate(over="ignore"):  # so wide that it pins nothing down
                variances, defines = spread**2, True
        else:
            size = spread.shape[-1]
            mixing, variances = decorrelated(spread)
            defines = not np.triu(mixing, 1).any()  # each row has a coordinate of its own
            self._unmix(mixing, variances, rows.count)
            by_row = np.broadcast_to(variances, (rows.count, *variances.shape[1:]))
            variances = by_row.swapaxes(1, 2).reshape(rows.count * size, variances.shape[1])
            rows = rows.expand((loop_over(statement.axis),))
        with np.errstate(divide="ignore", over="ignore"):
            numbers = self.add_rows(statement.residual, rows, 1 / variances)
        if statement.child.terms and defines:
            places = self._places[rows.value(statement.child.terms[0].element)]
            shifts = np.arange(self.copies) * self._unknowns
            self._children.append((numbers, np.where(places < 0, -1, places + shifts)))
        logs = np.log(np.where(variances > 0, variances, 0.5 / np.pi)) + np.log(2 * np.pi)
        self.log_scale -= _total(logs, rows.count) / 2

    def _unmix(self, mixing: Floats, variances: Floats, count: int) -> None:
        """Note how to make the coordinates of the next `count` vector draws independent."""
        size = mixing.shape[-1]
        flat_numbers = self.count + np.arange(count * size * self.copies)
        numbers = flat_numbers.reshape(count, size, self.copies).swapaxes(1, 2)
        inverse = np.linalg.inv(mixing)
        log_jacobians = -np.linalg.slogdet(mixing)[1]
        self.log_scale += _total(log_jacobians, count)
        if (mixing != np.eye(size)).any():
            new, old = np.nonzero(inverse.any(axis=(0, 1)))
            parts = numbers[..., new], numbers[..., old], inverse[..., new, old]
            self._mixing.append((*parts[:2], np.broadcast_to(parts[2], parts[0].shape)))
        if (flat := variances == 0).any():
            carrier = mixing * ~flat[..., None, :]
            gram = carrier.mT @ carrier + flat[..., None, :] * np.eye(size)
            log_volumes = -np.linalg.slogdet(gram)[1] / 2 - log_jacobians
            share = log_volumes / np.maximum(flat.sum(axis=-1), 1)
            self._volumes.append((numbers, np.broadcast_to(share[..., None], numbers.shape)))

    def add_log_weight(self, form: Form, rows: Rows) -> None:
        self.log_scale += _total(rows.value(form.offset), rows.count)
        if form.terms:
            self._add_product(Form(terms=form.terms), Form(ONE), rows, np.ones((1, 1)))
        for product in form.products:
            inner = rows.expand(product.plate) if product.plate else rows
            self._add_product(product.left, product.right, inner, inner.value(product.coefficient))

    def _add_product(self, left: Form, right: Form, rows: Rows, coefficients: Array) -> None:
        if left is right:
            self.add_rows(left, rows, -2.0 * coefficients)
        else:
            self.add_rows(left, rows, -1.0 * coefficients, rows.count * self.copies)
            self.add_rows(right, rows, -1.0 * coefficients, -rows.count * self.copies)

    def finish(self) -> Quadratic:
        matrix = _sparse(self._entries, (self.count, self.copies * self._unknowns))
        offsets = _flat(self._offsets)
        if self._mixing:
            mixed = join([rows.ravel() for rows, _, _ in self._mixing])
            others = np.flatnonzero(np.bincount(mixed, minlength=self.count) == 0)
            identity = others, others, np.ones(len(others))
            mixing = _sparse([identity, *self._mixing], (self.count, self.count))
            matrix, offsets = mixing @ matrix, mixing.times(offsets)
        partners = join([part.ravel() for part in self._partners])
        volumes = (
            join([rows.ravel() for rows, _ in self._volumes]),
            _flat([logs for _, logs in self._volumes]),
        )
        children = np.full(self.count, -1)
        for rows, columns in self._children:
            children[rows] = columns
        weights = _flat(self._weights)
        return Quadratic(matrix, offsets, weights, partners, children, volumes, self.log_scale)


def _total(values: Array, count: int) -> Floats:
    """The sum over `count` rows of values that may be given once for all."""
    summed: Floats = np.broadcast_to(values, (count, values.shape[1])).sum(axis=0, dtype=np.float64)
    return summed


def _flat(parts: list[Array]) -> Floats:
    return np.concatenate([np.zeros(0), *parts], axis=None)


def _sparse(parts: list[tuple[Array, Array, Array]], shape: tuple[int, int]) -> Sparse:
    rows, columns = (join([part[at].ravel() for part in parts]) for at in range(2))
    return Sparse.of(rows, columns, _flat([part[2] for part in parts]), shape)
