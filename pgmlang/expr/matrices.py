"""Linear algebra on batches. A bad matrix spoils only its own result, and raises nothing."""

from collections.abc import Sequence

import numpy as np

from pgmlang.base.arrays import Array

ROUNDING = 1e-12


def product(left: Array, right: Array, ranks: Sequence[int]) -> Array:
    left_vector, right_vector = ranks[0] == 1, ranks[1] == 1
    result = (left[..., None, :] if left_vector else left) @ (
        right[..., None] if right_vector else right
    )
    return np.asarray(result.squeeze((-2,) * left_vector + (-1,) * right_vector))


def inverse(matrix: Array, ranks: Sequence[int]) -> Array:
    singular = ~np.isfinite(np.linalg.slogdet(matrix)[1])[..., None, None]
    safe = np.where(singular, np.eye(matrix.shape[-1]), matrix)
    return np.where(singular, np.nan, np.linalg.inv(safe))


def cholesky(matrix: Array, ranks: Sequence[int]) -> Array:
    """The lower root of a semidefinite matrix, with a zero column for each rank that it lacks."""
    root = np.zeros(matrix.shape)
    for k in range(matrix.shape[-1]):
        column = matrix[..., k:, k] - (root[..., k:, :] @ root[..., k, :, None])[..., 0]
        kept = column[..., :1] > ROUNDING * np.abs(matrix[..., k, k, None])
        root[..., k:, k] = column / np.sqrt(np.where(kept, column[..., :1], np.inf))
    return root


def log_determinant(matrix: Array, ranks: Sequence[int]) -> Array:
    return np.asarray(np.linalg.slogdet(matrix)[1])


def is_definite(matrix: Array, ranks: Sequence[int]) -> Array:
    return np.asarray(_least_scaled_eigenvalue(matrix) > ROUNDING)


def is_semidefinite(matrix: Array, ranks: Sequence[int]) -> Array:
    return np.asarray(_least_scaled_eigenvalue(matrix) > -1e3 * ROUNDING)


def normal_log_density(offset: Array, covariance: Array, ranks: Sequence[int]) -> Array:
    """The centred normal's log density; if it is singular, on the subspace that carries it."""
    scale, correlation = _standardise(covariance)
    variances, axes = np.linalg.eigh(correlation)
    spread = variances > ROUNDING
    along = ((offset / scale)[..., None, :] @ axes)[..., 0, :]
    safe = np.where(spread, variances, 1.0)
    inside = np.where(spread, along**2 / safe + np.log(2 * np.pi * safe), 0.0).sum(axis=-1)
    # The volume that undoing the scaling gives to a unit cube of that subspace.
    stretched = scale[..., :, None] * axes * spread[..., None, :]
    gram = stretched.mT @ stretched + ~spread[..., None, :] * np.eye(offset.shape[-1])
    volume = np.where(spread.all(axis=-1), 2 * np.log(scale).sum(-1), np.linalg.slogdet(gram)[1])
    outside = (~spread & (np.abs(along) > np.sqrt(ROUNDING))).any(axis=-1)
    return np.where(outside, -np.inf, -(inside + volume) / 2)


def _standardise(matrix: Array) -> tuple[Array, Array]:
    """Scale to a unit diagonal, so that no test depends on the units of each coordinate."""
    finite = np.where(np.isfinite(matrix), matrix, 0.0)
    diagonal = np.abs(np.diagonal(finite, axis1=-2, axis2=-1))
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    return scale, np.nan_to_num(finite / scale[..., :, None] / scale[..., None, :])


def _least_scaled_eigenvalue(matrix: Array) -> Array:
    """-inf for a matrix that is not finite and symmetric."""
    _, scaled = _standardise(matrix)
    sound = (np.isfinite(matrix) & (np.abs(scaled - scaled.mT) < 1e-6)).all(axis=(-2, -1))
    return np.where(sound, np.linalg.eigvalsh(scaled).min(axis=-1, initial=np.inf), -np.inf)
