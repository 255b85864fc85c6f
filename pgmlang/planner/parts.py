"""Splits a problem into sets of variables that do not interact, so that each gets its own step.

Parts within one set of variables are left to the algorithms, which take them all at once.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats, Ints, join
from pgmlang.base.digraph import leader_of
from pgmlang.expr.nodes import Random
from pgmlang.graph.answers import Answer, worst_quality
from pgmlang.graph.dependencies import variables_read, variables_touched
from pgmlang.graph.queries import Evidence, Query, Targets
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Estimate
from pgmlang.inference.context import Context
from pgmlang.inference.problem import Problem, Step

_MOST_PARTS = 16  # each is planned alone; further ones share the last


def split(problem: Problem) -> list[Problem]:
    """Independent problems whose answers make up this one's; just this one if there are none."""
    if problem.graph.tables is not None or problem.query.question in ("fit", "filter"):
        return [problem]
    if len(problem.graph.variables_among(np.flatnonzero(~problem.observed))) < 2:
        return [problem]  # known without pruning, which is dear on an image
    graph, unknown = problem.core
    leader = {
        variable.node: variable.node for variable in graph.variables_among(unknown.nonzero()[0])
    }
    part_of = partial(leader_of, leader)
    query = problem.query
    touched = [variables_touched(family) for family in graph.families]
    together = variables_read(query.expression) if query.expression else []
    # A predictive draw is held by a copy of its target's variable.
    ends = (
        [t.elements.min(), t.elements.max()] if t.elements.size else [] for t in problem.targets
    )
    holders = [[graph.variable_of(int(end)).node for end in own] for own in ends]
    if query.question == "joint":
        together = [node for nodes in holders for node in nodes]
    for nodes in (*touched, *holders, together):
        linked = [part_of(node) for node in nodes if node in leader]
        leader.update((node, linked[0]) for node in linked)
    heads = list(dict.fromkeys(map(part_of, leader)))
    if len(heads) < 2:
        return [problem]
    number = {head: min(at, _MOST_PARTS - 1) for at, head in enumerate(heads)}

    def place(nodes: Sequence[Random]) -> int:
        return next((number[part_of(node)] for node in nodes if node in leader), 0)

    def is_in(part: int, variable: Variable) -> bool:
        return place([variable.node]) == part

    parts = []
    for part in range(min(len(heads), _MOST_PARTS)):
        inside = graph.elements_where(partial(is_in, part)) & unknown
        families = tuple(
            f for f, nodes in zip(graph.families, touched, strict=True) if place(nodes) == part
        )
        pairs = zip(problem.targets, holders, strict=True)
        targets = Targets(target for target, nodes in pairs if place(together or nodes) == part)
        asks = len(targets) or (query.expression and place(together) == part)
        own = replace(query, evidence=Evidence()) if asks else Query("evidence", query.text)
        own_graph = replace(graph, families=families, dropped=~inside & ~problem.observed)
        parts.append(Problem(own_graph, own, targets, problem.given, problem.runs))
    return parts


class Together(Step):
    """The steps of independent parts, run one after another."""

    def __init__(self, problem: Problem, steps: Sequence[Step]) -> None:
        self.problem = problem
        self.steps = steps
        estimates = [step.estimate for step in steps]
        self.estimate = Estimate(
            "the parts are independent",
            sum(estimate.seconds for estimate in estimates),
            max(estimate.bytes for estimate in estimates),
            worst_quality(estimate.quality for estimate in estimates),
            algorithm=" and ".join(dict.fromkeys(estimate.algorithm for estimate in estimates)),
        )

    def elements(self) -> Ints:
        return join([step.elements() for step in self.steps])

    def parts(self) -> list[Step]:
        return [part for step in self.steps for part in step.parts()]

    def notes(self) -> list[str]:
        return [f"it falls into {len(self.steps)} independent parts, each with its own algorithm"]

    def run(self, numbers: Floats, context: Context) -> Answer:
        answers = []
        for step in self.steps:
            context.stream += 1
            answers.append(step.run(numbers, context))
        merged = Answer(
            worst_quality(answer.quality for answer in answers),
            all(answer.converged for answer in answers),
        )
        for step, answer in zip(self.steps, answers, strict=True):
            merged.algorithms += answer.algorithms or [step.estimate.algorithm]
            merged.joint = answer.joint or merged.joint
            merged.value = merged.value if answer.value is None else answer.value
        merged.algorithms = list(dict.fromkeys(merged.algorithms))
        for answer in sorted(answers, key=lambda answer: answer.quality != "exact"):
            merged.diagnostics |= answer.diagnostics
        for key in ("marginals", "assignment", "draws"):
            held = [named for answer in answers if (named := getattr(answer, key)) is not None]
            found = {name: value for named in held for name, value in named.items()}
            if held:
                setattr(merged, key, {n: found[n] for n in self.problem.reported if n in found})
        _add_weights(merged, answers, self.problem.query.question == "map")
        return merged


def _add_weights(merged: Answer, answers: Sequence[Answer], is_map: bool) -> None:
    weights: list[Any] = [a.log_evidence if a.log_score is None else a.log_score for a in answers]
    if None not in weights:
        setattr(merged, "log_score" if is_map else "log_evidence", sum(weights))
    if any(answer.bounds is not None for answer in answers):
        merged.bounds = np.zeros(2)
        for answer, weight in zip(answers, weights, strict=True):
            known = weight if answer.quality == "exact" else np.array([-np.inf, np.inf])
            merged.bounds += known if answer.bounds is None else answer.bounds
