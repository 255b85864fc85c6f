"""Fits, and independent optimisers to hold them against."""

import numpy as np
from scipy.optimize import minimize

import pgmlang


def fit(text, data=None, using=None, seed=1, **options):
    """The answer to fit(), even if it stopped early."""
    try:
        return pgmlang.loads(text, data).query("fit()", using=using, seed=seed, **options)
    except pgmlang.NotConverged as stopped:
        if using and "iterations" in using:
            return stopped.answer
        raise


def peak(log_likelihood, start):
    """The position and height of a function's maximum, by SciPy."""
    found = minimize(lambda at: -log_likelihood(*at), start, method="BFGS", options={"gtol": 1e-7})
    return found.x, -found.fun


def forwards(start, move, emissions):
    """A chain's log likelihood, from each step's [state] log emissions."""
    with np.errstate(divide="ignore"):
        logs, log_move = np.log(start) + emissions[0], np.log(move)
    for own in emissions[1:]:
        logs = np.logaddexp.reduce(logs[:, None] + log_move, axis=0) + own
    return np.logaddexp.reduce(logs)


def clusters(centres, each, seed=0, sd=1.0):
    random = np.random.default_rng(seed)
    points = np.repeat(np.asarray(centres, float), each, axis=0)
    return random.permutation(points + sd * random.standard_normal(points.shape))


def mixture(count, starts=("", "", ""), more=""):
    return f"""
    data y[N]: real
    param share[{count}]: simplex {starts[0]}
    param mean[{count}]: real {starts[1]}
    param sd[{count}]: positive {starts[2]}
    var z[N]: 0..<{count} ~ Categorical(share)
    y ~ Normal(mean[z], sd[z])
    {more}
    """
