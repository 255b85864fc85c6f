"""The Gaussian that stands for the posterior: with all correlations, or with none.

A site sends a one-dimensional Gaussian message to each of its *ports*. Under a full belief the one
port is the site's weighted sum; under a factorised belief each unknown in the sum is a port.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from pgmlang.base.arrays import Floats, Ints, ranges, starts_of
from pgmlang.inference.expectation.sites import Sites

Ports = Ints | slice


class Belief(ABC):
    """Sender k has the ports `starts[k]..<starts[k + 1]`; its sum weights them by `coefficients`.

    The senders are the sites, and then the Gaussian rows in `linked`.
    """

    starts: Ints
    coefficients: Floats
    linked: Ints
    mean: Floats

    @property
    @abstractmethod
    def variances(self) -> Floats: ...

    @abstractmethod
    def marginals(self, ports: Ports) -> tuple[Floats, Floats]:
        """Means and precisions."""

    @abstractmethod
    def absorb(self, ports: Ports, precisions: Floats, shifts: Floats) -> bool:
        """Multiply by these messages, unless the result would be improper."""

    @abstractmethod
    def unanchored(self) -> Floats:
        """1 for each port that needs a first message to make the belief proper, or else 0."""

    @abstractmethod
    def log_determinant(self) -> float:
        """Of the covariance."""

    @abstractmethod
    def covariance(self, columns: Ints) -> Floats: ...

    @abstractmethod
    def draws(self, count: int, generator: np.random.Generator) -> Floats: ...


def is_thin(matrix: csr_array) -> bool:
    """Whether the rows have fewer pairs of entries than the matrix has cells."""
    return bool((np.diff(matrix.indptr) ** 2.0).sum() < np.prod(matrix.shape, dtype=float))


def outer_products(matrix: csr_array) -> csr_array:
    """Each row times itself, flattened."""
    lengths, size = np.diff(matrix.indptr).astype(np.int64), matrix.shape[1]
    partners = lengths.repeat(lengths)
    left = np.arange(matrix.nnz).repeat(partners)
    right = ranges(starts_of(lengths)[:-1].repeat(lengths), partners)
    cells = matrix.indices[left].astype(np.int64) * size + matrix.indices[right]
    values = matrix.data[left] * matrix.data[right]
    return csr_array((values, cells, starts_of(lengths**2)), (len(lengths), size * size))


class Correlated(Belief):
    """It holds the Gaussian rows exactly, and has a port for each site that reads an unknown."""

    _proper: bool  # whether those rows alone make it so

    def __init__(self, sites: Sites) -> None:
        active = np.diff(sites.matrix.indptr) > 0
        self._matrix, self.starts = sites.matrix[active], starts_of(active)
        self.coefficients, self.linked = np.ones(active.sum()), np.zeros(0, np.int64)

    @staticmethod
    def _are_safe(pivots: Floats, diagonal: Floats) -> bool:
        return bool((pivots > 1e-14 * np.abs(diagonal)).all())

    def unanchored(self) -> Floats:
        return np.full(len(self.coefficients), float(not self._proper))


class Full(Correlated):
    def __init__(self, sites: Sites) -> None:
        super().__init__(sites)
        matrix = self._matrix
        self._pairs = outer_products(matrix) if is_thin(matrix) else None
        self._rows: Any = matrix.toarray() if self._pairs is None else matrix
        weighted = sites.gaussian.T @ diags_array(sites.weights)
        self._proper = self._solve(
            (weighted @ sites.gaussian).toarray(), -(weighted @ sites.offsets), keep=True
        )

    def _solve(self, precision: Floats, shift: Floats, keep: bool = False) -> bool:
        try:
            pivots = np.linalg.cholesky(precision).diagonal() ** 2
            proper = self._are_safe(pivots, precision.diagonal())
        except np.linalg.LinAlgError:
            proper = False
        if proper or keep:
            self._precision, self._shift = precision, shift
        if proper:
            self._covariance = np.linalg.inv(precision)
            self.mean = self._covariance @ shift
        return proper

    @property
    def variances(self) -> Floats:
        return np.array(self._covariance.diagonal(), np.float64)

    def _row(self, port: int) -> tuple[Ints, Floats]:
        own = slice(*self._matrix.indptr[port : port + 2])
        return self._matrix.indices[own].astype(np.int64), self._matrix.data[own]

    def marginals(self, ports: Ports) -> tuple[Floats, Floats]:
        if not isinstance(ports, slice) and len(ports) == 1:
            at, row = self._row(ports[0])
            variance = row @ self._covariance[at[:, None], at] @ row
            return np.array([row @ self.mean[at]]), np.array([1 / variance])
        rows = self._rows[ports]
        if self._pairs is None:
            return rows @ self.mean, 1 / np.einsum("ij,ij->i", rows @ self._covariance, rows)
        return rows @ self.mean, 1 / (self._pairs[ports] @ self._covariance.ravel())

    def absorb(self, ports: Ports, precisions: Floats, shifts: Floats) -> bool:
        if not isinstance(ports, slice) and len(ports) == 1:
            return self._absorb_one(ports[0], precisions[0], shifts[0])
        rows = self._rows[ports]
        if self._pairs is None:
            added = (rows.T * precisions) @ rows
        else:
            added = (self._pairs[ports].T @ precisions).reshape(self._precision.shape)
        return self._solve(self._precision + added, self._shift + rows.T @ shifts)

    def _absorb_one(self, port: int, precision: float, shift: float) -> bool:
        at, row = self._row(port)
        gain = row @ self._covariance[at]
        growth = 1 + precision * (gain[at] @ row)
        if not growth > 0:
            return False
        self.mean = self.mean + gain * ((shift - precision * (row @ self.mean[at])) / growth)
        self._covariance -= np.outer(gain, gain * (precision / growth))
        self._precision[at[:, None], at] += precision * np.outer(row, row)
        self._shift[at] += shift * row
        return True

    def log_determinant(self) -> float:
        return -float(np.linalg.slogdet(self._precision)[1])

    def covariance(self, columns: Ints) -> Floats:
        block = self._covariance[columns[:, None], columns]
        return np.asarray((block + block.T) / 2)

    def draws(self, count: int, generator: np.random.Generator) -> Floats:
        root = np.linalg.cholesky(self.covariance(np.arange(len(self.mean))))
        return np.asarray(self.mean + generator.standard_normal((count, len(root))) @ root.T)


class Factorised(Belief):
    def __init__(self, sites: Sites) -> None:
        shared = np.diff(sites.gaussian.indptr) > 1
        self.linked = np.flatnonzero(shared)
        matrix = vstack([sites.matrix, sites.gaussian[self.linked]], format="csr")
        self.starts, self.coefficients = matrix.indptr.astype(np.int64), matrix.data
        self._columns = matrix.indices.astype(np.int64)
        weights = np.where(shared, 0, sites.weights)
        self._precision = (sites.gaussian * sites.gaussian).T @ weights
        self._shift = -(sites.gaussian.T @ (weights * sites.offsets))
        self.mean = self._shift / self._precision

    @property
    def variances(self) -> Floats:
        return np.asarray(1 / self._precision)

    def marginals(self, ports: Ports) -> tuple[Floats, Floats]:
        columns = self._columns[ports]
        return self.mean[columns], self._precision[columns]

    def absorb(self, ports: Ports, precisions: Floats, shifts: Floats) -> bool:
        columns, size = self._columns[ports], len(self.mean)
        precision = self._precision + np.bincount(columns, precisions, size)
        if not precision.min() > 0:
            return False
        self._precision = precision
        self._shift = self._shift + np.bincount(columns, shifts, size)
        self.mean = self._shift / precision
        return True

    def unanchored(self) -> Floats:
        return np.asarray(self._precision[self._columns] == 0, np.float64)

    def log_determinant(self) -> float:
        return -float(np.log(self._precision).sum())

    def covariance(self, columns: Ints) -> Floats:
        return np.asarray((columns[:, None] == columns) * self.variances[columns])

    def draws(self, count: int, generator: np.random.Generator) -> Floats:
        noise = generator.standard_normal((count, len(self.mean)))
        return self.mean + noise * np.sqrt(self.variances)
