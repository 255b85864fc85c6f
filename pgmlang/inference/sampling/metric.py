"""The linear map under which some draws and their gradients look most like a standard normal's.

Matching both is exact for a Gaussian after a few draws, wherever they lie (Seyboldt and others).
"""

import numpy as np

from pgmlang.base.arrays import Floats

_CORRELATED = 1.5  # a variance times its gradient's is 1 for an independent normal coordinate
_WILD = 1e8  # a spread, in scales, from which the directions would be lost in rounding
_WORTH_STRETCHING = 1.7  # in variance


def fit_metric(
    positions: Floats, gradients: Floats, scales: Floats, most_directions: int
) -> tuple[Floats, Floats]:
    """New scales, and a row for each direction to stretch after them: it and its stretch less 1."""
    count, size = positions.shape
    positions, gradients = positions - positions.mean(0), gradients - gradients.mean(0)
    spread, pull = (np.sqrt(np.einsum("ij,ij->j", v, v) / count) for v in (positions, gradients))
    # Where the density is flat or straight between walls, the gradient says nothing.
    told = spread * pull > 0.1
    found = np.where(told, np.sqrt(spread / pull), spread)
    scales = np.where((found > 1e-12 * scales) & (found < 1e150), found, scales)
    if size < 2 or not most_directions or not (spread * pull).max() ** 2 > _CORRELATED:
        return scales, np.zeros((0, size + 1))
    if not (np.maximum(spread / scales, pull * scales) < _WILD).all():
        return scales, np.zeros((0, size + 1))
    return scales, _directions(positions / scales, gradients * scales, most_directions)


def _directions(positions: Floats, gradients: Floats, most: int) -> Floats:
    count, size = positions.shape
    basis = None
    if size > 2 * count:
        basis = np.linalg.qr(np.vstack([positions, gradients]).T)[0]
        positions, gradients = positions @ basis, gradients @ basis
    # With few draws for the dimension, small variances are chance, so both lean on the identity.
    doubt = np.eye(positions.shape[1]) * (1e-6 if count > 3 * size else 0.1 * size / count)
    covariance, precision = (v.T @ v / count + doubt for v in (positions, gradients))
    values, vectors = np.linalg.eigh(precision)
    root = vectors * np.sqrt(np.maximum(values, 1e-12))
    inverse_root = vectors / np.sqrt(np.maximum(values, 1e-12))
    values, vectors = np.linalg.eigh(root.T @ covariance @ root)
    half = inverse_root @ (vectors * np.maximum(values, 1e-24) ** 0.25)
    variances, vectors = np.linalg.eigh(half @ half.T)  # the geometric mean of the two estimates
    variances = np.clip(variances, 1e-12, 1e12)
    surprise = np.abs(np.log(variances))
    chosen = np.argsort(-surprise)[: min(most, (surprise > np.log(_WORTH_STRETCHING)).sum())]
    vectors = vectors[:, chosen] if basis is None else basis @ vectors[:, chosen]
    return np.column_stack([vectors.T, np.sqrt(variances[chosen]) - 1])
