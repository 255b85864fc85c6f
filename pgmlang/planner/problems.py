"""States a query as a problem: applies `do`, and fills in the targets that it leaves unsaid."""

import numpy as np

from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.queries import Query, Target, Targets
from pgmlang.graph.surgery import intervened, with_replicas
from pgmlang.inference.problem import Columns, Problem

_NO_TARGETS = Targets(())


def problem_of(graph: FactorGraph, query: Query, given: Columns, runs: int = 1) -> Problem:
    if query.targets:
        targets = Targets(query.targets)
    elif query.question in ("marginal", "joint", "filter"):
        targets = graph.derived(_unobserved)
    elif query.question in ("map", "sample"):
        targets = graph.derived(_not_data)
    else:
        targets = _NO_TARGETS
    if query.interventions:
        graph = intervened(graph, query.interventions)
    if query.question == "sample" and query.targets:
        observed = ~np.isnan(graph.data)
        observed[given.elements] = True
        graph, replicas = with_replicas(graph, query.targets, observed)
        targets = Targets(replicas)
    return Problem(graph, query, targets, given, runs)


def _not_data(graph: FactorGraph) -> Targets:
    """Missing data are summed out of `map()`."""
    return Targets(
        target for target in graph.derived(_unobserved) if target.variable.role != "data"
    )


def _unobserved(graph: FactorGraph) -> Targets:
    return Targets(
        Target.whole(variable)
        for variable in graph.variables
        if variable.top_level and variable.role != "param"
        if variable.values is None or np.isnan(variable.values).any()
    )
