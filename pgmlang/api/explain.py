"""Works out an `Explanation` from ordinary queries."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.errors import NotApplicable, NotConverged
from pgmlang.graph.answers import Answer, worst_quality
from pgmlang.graph.queries import Query, Target
from pgmlang.report.explanation import Explanation, Influence, Information

if TYPE_CHECKING:
    from pgmlang.api.model import Model


def explain(model: "Model", name: str, given: Mapping[str, Any], **options: Any) -> Explanation:
    target, graph = model.namespace.target(name), model.graph
    if target.axes or not target.variable.domain.finite:
        raise NotApplicable(f"explain takes one finite variable or element, and {name} is not")
    seen = dict(_by_element(model, given))
    finite = (v for v in graph.variables if v.top_level and v.domain.finite and v.role != "param")
    others = Query("marginal", "marginal()", targets=tuple(map(Target.whole, finite)))
    alone = replace(others, text=f"marginal({name})", targets=(target,))
    answers: list[Answer] = []

    def ask(query: Query, evidence: Mapping[str, Any]) -> Answer:
        try:
            answers.append(model.query(query, evidence, **options))
        except NotConverged as error:
            if error.answer is None:
                raise
            answers.append(error.answer)
        return answers[-1]

    probs = ask(alone, seen)[target.name].probs
    influences = []
    for left_out, value in seen.items():
        without = ask(alone, {k: v for k, v in seen.items() if k != left_out})[target.name].probs
        shift = float(np.abs(probs - without).sum() / 2)
        influences.append(Influence(left_out, value, shift, without.tolist()))

    own, states = graph.element_name(int(target.elements)), target.variable.domain.states
    branches = [
        (p, ask(others, seen | {own: s})) for s, p in zip(states, probs, strict=True) if p > 0
    ]
    known = {own, *seen}
    stated = {int(e) for setting in graph.evidence.settings for e in setting.target.elements.flat}
    candidates = [
        Information(graph.element_name(element), bits)
        for element, bits in _information(others, branches)
        if np.isnan(graph.data[element]) and element not in stated
        if graph.element_name(element) not in known
    ]
    return Explanation(
        target.name,
        list(states),
        probs.tolist(),
        float(_entropy(probs)),
        sorted(influences, key=lambda each: -each.shift),
        sorted(candidates, key=lambda each: -each.bits),
        worst_quality(answer.quality for answer in answers),
        all(answer.converged for answer in answers),
    )


def _by_element(model: "Model", given: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The name and the value of each element that is observed."""
    graph, names = model.graph, model.names_of(tuple(given))
    numbers = dict(zip(names.elements.tolist(), names.read(list(given.values())), strict=True))
    for element, number in numbers.items():
        if not np.isnan(number):
            values = graph.variable_of(element).domain.values_of(np.array([number]))
            yield graph.element_name(element), values.item()


def _information(query: Query, branches: list[tuple[float, Answer]]) -> Iterator[tuple[int, float]]:
    """Each element's entropy, less its mean entropy once the target's state is known."""
    for other in query.targets:
        weighted = [(share, answer[other.name].probs) for share, answer in branches]
        mixed = np.sum([share * probs for share, probs in weighted], axis=0)
        bits = _entropy(mixed) - sum(share * _entropy(probs) for share, probs in weighted)
        yield from zip(
            other.elements.ravel().tolist(), np.maximum(bits, 0).ravel().tolist(), strict=True
        )


def _entropy(probs: Floats) -> Floats:
    return np.asarray(0.0 - (probs * np.log2(np.where(probs > 0, probs, 1))).sum(axis=-1))
