"""Covariance matrices in batches, taken apart into independent noises. They may be singular."""

import numpy as np

from pgmlang.base.arrays import Floats

_ROUNDING = 1e-12  # of a variance: what is left below this share of it counts as none
_FRAGILE = 1e-6  # a triangular factor that leaves less than this share magnifies rounding
_SMALL = 8


def decorrelated(covariance: Floats) -> tuple[Floats, Floats]:
    """An invertible `mixing`, and `variances`, that give `mixing @ diag(variances) @ mixing.T`.

    `mixing` is a unit lower triangle, which keeps zeros, unless a matrix is nearly singular.
    """
    diagonal = np.diagonal(covariance, axis1=-2, axis2=-1)
    mixing, variances = _triangular(covariance, _ROUNDING * diagonal)
    if not ((variances > 0) & (variances < _FRAGILE * diagonal)).any():
        return mixing, variances
    scales = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))[..., None]
    shares, axes = np.linalg.eigh(covariance / scales / scales.mT)
    return scales * axes, np.where(shares > _ROUNDING, shares, 0.0)


def _triangular(covariance: Floats, floors: Floats) -> tuple[Floats, Floats]:
    size = covariance.shape[-1]
    if size > _SMALL and (root := _cholesky(covariance)) is not None:
        scales = np.diagonal(root, axis1=-2, axis2=-1)
        if (scales**2 > floors).all():
            return root / scales[..., None, :], scales**2
    mixing, variances = np.zeros(covariance.shape), np.zeros(covariance.shape[:-1])
    for at in range(size):
        explained = mixing[..., at:, :at] @ (mixing[..., at, :at] * variances[..., :at])[..., None]
        left = covariance[..., at:, at] - explained[..., 0]
        spread = left[..., 0] > floors[..., at]
        variances[..., at] = np.where(spread, left[..., 0], 0.0)
        mixing[..., at:, at] = left / np.where(spread, left[..., 0], np.inf)[..., None]
        mixing[..., at, at] = 1.0
    return mixing, variances


def root_of(covariance: Floats) -> Floats:
    """A square `root` with `root @ root.T == covariance`."""
    mixing, variances = decorrelated(covariance)
    return mixing * np.sqrt(variances)[..., None, :]


def _cholesky(covariance: Floats) -> Floats | None:
    try:
        return np.linalg.cholesky(covariance).astype(np.float64, copy=False)
    except np.linalg.LinAlgError:
        return None
