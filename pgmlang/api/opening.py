"""Plans a stream: lowers the model without its length, and checks that no step depends on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmlang.base.arrays import Shape
from pgmlang.base.errors import NotApplicable
from pgmlang.graph.dependencies import body_of, variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Draw
from pgmlang.graph.queries import Query
from pgmlang.graph.variables import Variable
from pgmlang.inference.context import Budget
from pgmlang.inference.filters.engine import FilterStep, observations_of
from pgmlang.inference.problem import Problem
from pgmlang.lowering.horizon import NOMINAL_LENGTH, Horizon, Timed
from pgmlang.planner.choosing import plan
from pgmlang.planner.plan import Plan
from pgmlang.runtime.evidence import flatten, problem_given
from pgmlang.runtime.framing import Framer
from pgmlang.views.chain.likeness import dependent_on_length

if TYPE_CHECKING:
    from pgmlang.api.model import Model


@dataclass(frozen=True)
class Request:
    query: str | None  # None for the model's first `filter`
    using: str | None
    given: Mapping[str, Any]
    budget: Budget


@dataclass(frozen=True)
class Opened:
    plan: Plan
    step: FilterStep
    series: dict[str, Timed]
    framer: Framer
    steady: int  # every later time has the slices of this one
    length: float  # infinite, unless the model states it
    guessed: bool  # whether it must be opened again once the shapes of the series are known


def open_stream(model: "Model", request: Request, shapes: Mapping[str, Shape]) -> Opened:
    size, asked = model.length_name(), [request.query] if request.query else []
    horizon = Horizon(size, NOMINAL_LENGTH, shapes) if size else None
    lowered = model.at_horizon(horizon, *asked) if horizon else model
    chosen, step = _planned(lowered, request, horizon)
    chain, problem = step.chain, chosen.problem
    steady, series = chain.length - 1, dict(horizon.series if horizon else {})
    if horizon:
        steady, longer = NOMINAL_LENGTH // 2, Horizon(horizon.size, NOMINAL_LENGTH + 1, shapes)
        other = _planned(model.at_horizon(longer, *asked), request, longer)[1].chain
        for irregular in chain.irregular:
            hint = "write each lag as a constant, as in x[t-2], and state the first steps apart"
            message = "a stream cannot run this, since its steps do not follow one pattern"
            raise NotApplicable(message, irregular.span, hint)
        if family := dependent_on_length(chain, other, steady):
            message = (
                f"a stream cannot run this, since it depends on {size} or on data still to come"
            )
            raise NotApplicable(message, family.span)
    for variable in problem.online or ():
        if variable in chain.tracks and chain.tracks[variable].time_axis == 0:
            series.setdefault(
                variable.name, Timed(variable.name, variable.domain, variable.axes[1:])
            )
    observations = observations_of(problem, problem.given.sample)
    for variable in problem.graph.variables_among(problem.given.elements):
        track = chain.tracks.get(variable)
        if track is None:  # it has no time axis, and is only read
            continue
        late = observations[variable]
        if horizon and track.time_axis is not None:
            late = np.moveaxis(late, track.time_axis, 0)[steady // 2 : steady + 1]
        varies = (
            horizon and not track.static and not np.array_equal(late[1:], late[:-1], equal_nan=True)
        )
        if variable.name in series or varies:
            raise NotApplicable(f"a stream cannot take evidence on {variable.name} in advance")
    sizes = {name: math.prod(axis.size for axis in each.axes) for name, each in series.items()}
    framer = Framer(chain, sizes, observations, steady)
    length = math.inf if horizon else chain.length
    return Opened(chosen, step, series, framer, steady, length, bool(horizon and horizon.guessed))


def _planned(model: "Model", request: Request, horizon: Horizon | None) -> tuple[Plan, FilterStep]:
    chosen = plan(_problem(model, request, horizon), request.budget)
    if not isinstance(chosen.step, FilterStep):
        raise NotApplicable(f"{chosen.algorithm} cannot run as a stream")
    return chosen, chosen.step


def _problem(model: "Model", request: Request, horizon: Horizon | None) -> Problem:
    model, query = _query(model, request)
    graph = model.graph
    for setting in graph.evidence.settings if horizon else ():
        if np.isnan(setting.numbers).all():
            hint = "give the data a distribution with ~"
            raise NotApplicable("a stream cannot feed its data to observe", setting.span, hint)
    names = model.names_of(tuple(request.given))
    elements, numbers = flatten(graph.evidence.settings + query.evidence.settings)
    elements = np.concatenate([elements, names.elements])
    numbers = np.concatenate([numbers, names.read(list(request.given.values()))])
    problem = problem_given(graph, query, elements, numbers)
    online = [v for v in graph.variables if v.role == "data" and v.axes]
    online = [v for v in online if not horizon or v.name in horizon.series] or _leaves(graph)
    return replace(problem, online=frozenset(online))


def _query(model: "Model", request: Request) -> tuple["Model", Query]:
    own = (query for query in model.queries if query.question == "filter")
    model, query = model.prepared(request.query or next(own, "filter()"), request.using)
    if query.question != "filter":
        raise NotApplicable(f"a stream answers filter, not {query.question}", query.span)
    for target in query.targets:
        if target.name != target.variable.name:
            hint = f"ask for filter({target.variable.name})"
            raise NotApplicable(
                f"a stream reports whole variables, not {target.name}", query.span, hint
            )
    return model, query


def _leaves(graph: FactorGraph) -> list[Variable]:
    """In a model with no observed data, the arrays that are drawn and that nothing reads."""
    read = {node for family in graph.families for node in variables_read(body_of(family))}
    drawn = dict.fromkeys(family.variable for family in graph.families if isinstance(family, Draw))
    return [v for v in drawn if v.top_level and v.axes and v.node not in read]
