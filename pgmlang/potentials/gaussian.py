"""Covariance matrices in batches, taken apart into independent noises. They may be singular."""

import numpy as np

from pgmlang.base.arrays import Floats

_ROUNDING = 1e-12  # of a variance: what is left below this share of it counts as none
_SMALL = 8


def decorrelated(covariance: Floats) -> tuple[Floats, Floats]:
    """A unit lower triangle `mixing` and `variances` with `mixing @ diag(variances) @ mixing.T`."""
    size = covariance.shape[-1]
    floors = _ROUNDING * np.diagonal(covariance, axis1=-2, axis2=-1)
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
    """A lower triangle `root` with `root @ root.T == covariance`."""
    mixing, variances = decorrelated(covariance)
    return mixing * np.sqrt(variances)[..., None, :]


def _cholesky(covariance: Floats) -> Floats | None:
    try:
        return np.linalg.cholesky(covariance).astype(np.float64, copy=False)
    except np.linalg.LinAlgError:
        return None
