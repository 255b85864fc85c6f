"""Generated functions for some expressions of one vector, and the truths to hold them against."""

import numpy as np

from pgmlang.codegen.writer import Writer
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Random


def vector(size):
    return Random("x", -1, (size,), "real")


def differentiated(x, expressions):
    """`(index, point) -> (value, gradient)`. One function serves all, so it compiles once."""
    writer = Writer(active=[x])
    writer.place(x, "given")
    writer.clear_adjoints(x)
    for number, expression in enumerate(expressions):
        with writer.stage(f"if index == {number}"):
            writer.term(expression)
            writer.unwind()
    function = writer.finish(1)

    def at(index, point):
        gradient = np.empty(x.shape)
        return function(np.zeros(1), np.array(point, float), gradient, index=index), gradient

    return at


def evaluated(x, expression, point):
    """By the NumPy evaluator, with -inf for a fault."""
    value, faults = Rows({x: np.array(point, float)[None]}).attempt(expression)
    sound = (faults is None or not faults.any()) and value[0] < np.inf
    return float(value[0]) if sound else -np.inf


def differences(function, point, step=1e-6):
    point = np.array(point, float)
    moves = step * np.eye(len(point))
    return np.array([np.subtract(function(point + m), function(point - m)) for m in moves]) / (
        2 * step
    )
