"""The filters and their smoother as textbooks give them, with covariances and inverses."""

import numpy as np
from scipy import stats

from tests.codegen.functions import differences


def linearised(function, mean, covariance):
    """The image's mean and covariance, and its covariance with the argument."""
    slopes = differences(function, mean).T
    return function(mean), slopes @ covariance @ slopes.T, covariance @ slopes.T


def unscented(alpha, beta, kappa):
    def transform(function, mean, covariance):
        size = len(mean)
        scale = alpha**2 * (size + kappa)
        steps = np.linalg.cholesky(scale * covariance).T
        steps = np.vstack([np.zeros(size), steps, -steps])
        weights = np.array([1 - size / scale] + [0.5 / scale] * (2 * size))
        images = np.array([function(mean + step) for step in steps])
        centre = weights @ images
        weights[0] += 1 - alpha**2 + beta
        weighted = weights[:, None] * (images - centre)
        return centre, (images - centre).T @ weighted, steps.T @ weighted

    return transform


def filter_and_smooth(transform, mean, covariance, move, shake, sense, blur, readings):
    """Filtered and smoothed (mean, covariance) pairs, and the log evidence."""
    filtered, predictions, total = [], [], 0.0
    for time, reading in enumerate(readings):
        if time:
            noise = shake(mean)
            mean, covariance, cross = transform(lambda x, t=time: move(x, t), mean, covariance)
            covariance = covariance + noise
            predictions.append((mean, covariance, cross))
        if (seen := ~np.isnan(reading)).any():
            expected, spread, cross = transform(sense, mean, covariance)
            spread = (spread + blur)[seen][:, seen]
            total += stats.multivariate_normal(expected[seen], spread).logpdf(reading[seen])
            gain = cross[:, seen] @ np.linalg.inv(spread)
            mean = mean + gain @ (reading - expected)[seen]
            covariance = covariance - gain @ spread @ gain.T
        filtered.append((mean, covariance))
    smoothed = [filtered[-1]]
    for (mean, covariance), (ahead, spread, cross) in zip(
        filtered[-2::-1], predictions[::-1], strict=True
    ):
        gain, (later, later_spread) = cross @ np.linalg.inv(spread), smoothed[0]
        smoothed.insert(
            0, (mean + gain @ (later - ahead), covariance + gain @ (later_spread - spread) @ gain.T)
        )
    return filtered, smoothed, total
