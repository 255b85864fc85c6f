"""Posteriors by brute force, and a short way to ask for an answer."""

import numpy as np
from scipy.special import logsumexp

import pgmlang


def ask(text, query, using, data=None, **options):
    return pgmlang.loads(text, data).compile(query, using=using, seed=1, **options).run()


def on_a_line(log_density, low=-12.0, high=12.0, cells=480_000):
    """Log mass, mean and sd by the midpoint rule. Round numbers fall between its points."""
    width = (high - low) / cells
    points = low + width * (np.arange(cells) + 0.5)
    logs = log_density(points)
    shares = np.exp(logs - logsumexp(logs))
    mean = shares @ points
    return logsumexp(logs) + np.log(width), mean, np.sqrt(shares @ (points - mean) ** 2)


def on_a_plane(log_density, reach=6.0, cells=400):
    """Log mass, mean and covariance."""
    line = np.linspace(-reach, reach, cells)
    points = np.stack([axis.ravel() for axis in np.meshgrid(line, line)])
    logs = log_density(*points)
    shares = np.exp(logs - logsumexp(logs))
    log_mass = logsumexp(logs) + 2 * np.log(line[1] - line[0])
    return log_mass, points @ shares, np.cov(points, aweights=shares, ddof=0)


def summary(answer, name="x"):
    return answer.log_evidence, answer[name].mean, answer[name].sd


def one_site_at_a_time(rows, weight, prior_precision, sweeps=8):
    """The mean and covariance by sequential EP, as it is usually written out."""
    precisions, shifts, steps = *np.zeros((2, len(rows))), np.linspace(-9, 9, 2001)
    for k in [*range(len(rows))] * sweeps:
        precisions[k] = shifts[k] = 0.0
        cavity = np.linalg.inv(prior_precision + (rows.T * precisions) @ rows)
        mean, variance = rows[k] @ cavity @ rows.T @ shifts, rows[k] @ cavity @ rows[k]
        points = mean + np.sqrt(variance) * steps
        masses = weight(points) * np.exp(-(steps**2) / 2)
        tilted = np.average(points, weights=masses), np.cov(points, aweights=masses, ddof=0)
        precisions[k] = 1 / tilted[1] - 1 / variance
        shifts[k] = tilted[0] / tilted[1] - mean / variance
    covariance = np.linalg.inv(prior_precision + (rows.T * precisions) @ rows)
    return covariance @ rows.T @ shifts, covariance
