"""Tells the grids that are too wide to be exact, for which a table for each term would be waste."""

from importlib import import_module

from pgmlang.graph.families import Draw
from pgmlang.inference.problem import Problem

SUMMED_ON_PLATES = ("bp", "mean_field")
_MANY_ELEMENTS = 2000


def is_large_field(problem: Problem) -> bool:
    """Whether plates of undirected terms are so large that tables are best avoided."""
    graph = problem.graph
    if graph.tables is not None or graph.element_count < _MANY_ELEMENTS:
        return False
    return not any(isinstance(f, Draw) and f.variable.role != "data" for f in graph.families)


def too_wide_for_tables(problem: Problem) -> str | None:
    """Why algorithms over tables need not be asked. One that reads plates takes their place."""
    question, using = problem.query.question, problem.query.using
    if question == "map" and not using:
        reader = "optimisation.default"
    elif question in ("marginal", "evidence") and (
        not using or using.algorithm in SUMMED_ON_PLATES
    ):
        reader = "messages.plates"
    else:
        return None
    if not is_large_field(problem):
        return None
    reason: str | None = import_module(f"{__package__}.{reader}").grid_too_wide(problem)
    return reason
