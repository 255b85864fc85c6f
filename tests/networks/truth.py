"""Sample networks, and joint distributions worked out without the package's inference."""

from itertools import product
from pathlib import Path

import numpy as np

SAMPLES = Path(__file__).parent / "samples"

RISE = np.array([[[0.9, 0.1], [0.2, 0.8], [0.05, 0.95]], [[0.9, 0.1], [0.7, 0.3], [0.5, 0.5]]])
BAKERY = np.einsum("y,w,ywr->ywr", [0.8, 0.2], [0.3, 0.6, 0.1], RISE)


def cellar():
    """The joint of cellar.xdsl, from every combination of the separate effects."""
    none = [0, 0, 1]
    by_rain = [none, [0.4, 0.5, 0.1], [0, 0.3, 0.7]]
    by_pipe, by_thaw, leak = [none, [0.9, 0.1, 0]], [[0.1, 0.4, 0.5], none], [0.01, 0.09, 0.9]
    joint = np.zeros((3, 2, 2, 3, 3))
    for rain, pipe, thaw in np.ndindex(3, 2, 2):
        prior = [0.6, 0.1, 0.3][rain] * [0.95, 0.05][pipe] * [0.2, 0.8][thaw]
        for a, b, c, d in product(range(3), repeat=4):
            water = min(a, b, c, d)
            chance = by_rain[rain][a] * by_pipe[pipe][b] * by_thaw[thaw][c] * leak[d]
            joint[rain, pipe, thaw, water, [2, 0, 0][water]] += prior * chance
    return joint


def joint_of(graph, names=None):
    """The product of a graph's tables, with an axis for each top-level (or named) variable."""
    tables, operands = graph.tables, []
    for element, size in enumerate(tables.sizes):
        operands += [np.ones(size), [element]]
    for factor in range(len(tables)):
        operands += [np.exp(tables.table(factor)), tables.scopes[factor].tolist()]
    names = names or [variable.name for variable in graph.variables if variable.top_level]
    return np.einsum(*operands, [graph.by_name[name].first for name in names], optimize="greedy")


def saved(folder, name, text):
    path = folder / name
    path.unlink(missing_ok=True)  # overwriting makes some file systems wait for the disk
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def edited(folder, sample, old, new):
    """A sample with one piece of its text replaced."""
    text = (SAMPLES / sample).read_text()
    assert old in text
    return saved(folder, sample, text.replace(old, new, 1))


def noisy_or(parents, strength=0.3, prior=0.1, leak=0.01):
    """The text of an .xdsl file in which `effect` is a noisy-OR of `c0`, `c1`, ..."""
    states = '<state id="yes"/><state id="no"/>'
    causes = [f"c{i}" for i in range(parents)]
    prior_row = f"<probabilities>{prior} {1 - prior}</probabilities>"
    return (
        "<smile><nodes>"
        + "".join(f'<cpt id="{cause}">{states}{prior_row}</cpt>' for cause in causes)
        + f'<noisymax id="effect">{states}<parents>{" ".join(causes)}</parents>'
        + f"<strengths>{'0 1 ' * parents}</strengths><parameters>"
        + f"{strength} {1 - strength} 0 1 " * parents
        + f"{leak} {1 - leak}</parameters></noisymax></nodes></smile>"
    )
