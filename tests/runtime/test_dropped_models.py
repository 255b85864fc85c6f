import gc
import weakref

import numpy as np

import pgmlang
from pgmlang.base.collector import backlog


def test_a_large_dropped_model_is_freed_before_the_next_is_made(monkeypatch):
    text = "data y[N]: real\nvar x[N]: real ~ Normal(0, 1)\ny ~ Normal(x, 1)"
    model = pgmlang.loads(text, {"y": np.zeros(1_100_000)})
    model.graph.derived(lambda graph: graph)  # as a view refers to its graph
    dropped = weakref.ref(model.graph)
    gc.collect()  # it is now old, and would outlast hundreds of young collections
    del model
    monkeypatch.setattr(backlog, "not_before", 0.0)
    pgmlang.loads("coin ~ Bernoulli(0.5)")
    assert dropped() is None
