"""Evaluates a model's density directly from its graph, with no inference."""

from pathlib import Path

import numpy as np

from pgmlang.base.source import Source
from pgmlang.expr.evaluate import Rows
from pgmlang.formats.data import Sources
from pgmlang.lowering import lower


def log_density(text, **values):
    """The log weight of a model that has only draws and factors, at a value for each variable."""
    graph = lower(Source("model.pgm", text), Path(), Sources()).graph
    assert {variable.name for variable in graph.variables} == set(values)
    bound = {variable.node: np.asarray(values[variable.name])[None] for variable in graph.variables}
    total = 0.0
    for family in graph.families:
        total += Rows(bound).expand(family.plate).column(family.log_weight).sum()
    return total
