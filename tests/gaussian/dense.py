"""The truth: a Gaussian as a linear map of independent noises, conditioned as a dense matrix."""

import numpy as np
from scipy.stats import multivariate_normal


def assert_close(found, wanted, tolerance=1e-8):
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


def conditioned(mean, covariance, values):
    """The mean, covariance and log evidence given the entries of `values` that are not NaN."""
    seen = ~np.isnan(values)
    if not seen.any():
        return mean, covariance, 0.0
    inner = covariance[np.ix_(seen, seen)]
    gain = np.linalg.solve(inner, covariance[seen]).T
    evidence = multivariate_normal(mean[seen], inner).logpdf(values[seen])
    return mean + gain @ (values - mean)[seen], covariance - gain @ covariance[seen], evidence


def state_space(start, start_root, motions, pushes, roots, sensor, sensor_root, readings):
    """Means [T, n] and covariances [T, n, T, n] of the states, and the log evidence."""
    steps, size, seen = len(readings), len(start), len(sensor)
    loading, mean = np.zeros((steps, size, steps, size)), np.zeros((steps, size))
    mean[0], loading[0, :, 0] = start, start_root
    for time in range(1, steps):
        mean[time] = motions[time] @ mean[time - 1] + pushes[time]
        loading[time] = np.tensordot(motions[time], loading[time - 1], 1)
        loading[time, :, time] = roots[time]
    count = steps * size
    outputs = np.vstack([np.eye(count), np.kron(np.eye(steps), sensor)])
    joint = outputs @ loading.reshape(count, count)
    covariance = joint @ joint.T
    covariance[count:, count:] += np.kron(np.eye(steps), sensor_root @ sensor_root.T)
    assert readings.shape == (steps, seen)
    values = np.concatenate([np.full(count, np.nan), readings.ravel()])
    mean, covariance, evidence = conditioned(outputs @ mean.ravel(), covariance, values)
    blocks = covariance[:count, :count].reshape(steps, size, steps, size)
    return mean[:count].reshape(steps, size), blocks, evidence


def own_blocks(blocks):
    return np.einsum("titj->tij", blocks)
