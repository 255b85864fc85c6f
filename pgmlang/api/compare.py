"""Runs every algorithm that applies to a question, and measures how far their answers differ."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.errors import NotApplicable, NotConverged
from pgmlang.base.kernel import policy
from pgmlang.graph.answers import Answer
from pgmlang.graph.queries import Query
from pgmlang.inference import registry
from pgmlang.report.comparison import Comparison, Entry

SECONDS_EACH = 10.0  # unless the user sets a time
_DEFAULT = "default"

Ask: TypeAlias = Callable[[str | None], Answer]  # with the name of an algorithm, or by default


def compare(query: Query, ask: Ask, using: str | None) -> Comparison:
    """The default against every algorithm, or against the one that `using` names."""
    names = [a.name for a in registry.ALGORITHMS if query.question in a.questions]
    names = [using] if using else names
    entries, declined = [], {}
    refusal: NotApplicable | NotConverged | None = None
    for name in (None, *dict.fromkeys(names)):
        try:
            entries.append(Entry(name or _DEFAULT, *_timed(ask, name)))
        except (NotApplicable, NotConverged) as error:
            declined[name or _DEFAULT] = error.message.split(f"{query.text}: ", 1)[-1]
            refusal = refusal or error
    if not entries:
        assert refusal
        raise refusal
    reference = min(entries, key=_distrust)
    for entry in entries:
        entry.differences = dict(_differences(entry.answer, reference.answer))
    return Comparison(query.text, reference, entries, declined)


def _timed(ask: Ask, name: str | None) -> tuple[Answer, float]:
    """A quick algorithm is timed again, once its modules and the model's views are loaded."""
    answer, seconds = _attempt(ask, name)
    return _attempt(ask, name) if seconds < 1 else (answer, seconds)


def _attempt(ask: Ask, name: str | None) -> tuple[Answer, float]:
    started = perf_counter() - policy.seconds_compiling
    try:
        answer = ask(name)
    except NotConverged as error:
        if error.answer is None:
            raise
        answer = error.answer
    if answer.diagnostics.get("interrupted"):
        raise KeyboardInterrupt
    return answer, perf_counter() - policy.seconds_compiling - started


def _distrust(entry: Entry) -> tuple[bool, float, bool]:
    """An exact answer is trusted most; then the best score; then the first that converged."""
    answer = entry.answer
    exact = answer.quality == "exact"
    return not exact, 0.0 if exact else -(answer.log_score or 0.0), not answer.converged


def _differences(answer: Answer, reference: Answer) -> Iterator[tuple[str, float]]:
    """The largest difference in each quantity that both answers hold."""
    found: dict[str, list[Floats]] = {}
    for quantity, gaps in _gaps(answer, reference):
        found.setdefault(quantity, []).append(np.ravel(gaps))
    for quantity, parts in found.items():
        gaps = np.concatenate(parts)
        if not len(gaps := gaps[~np.isnan(gaps)]):
            continue
        if quantity == "tv":
            yield "mean_tv", float(gaps.mean())
            yield "max_tv", float(gaps.max())
        else:
            yield quantity, float(gaps.mean() if quantity == "assignment" else gaps.max())


def _gaps(answer: Answer, reference: Answer) -> Iterator[tuple[str, Any]]:
    for name, ours in (answer.marginals or {}).items():
        if (theirs := (reference.marginals or {}).get(name)) is None:
            continue
        if ours.probs is not None and theirs.probs is not None and ours.states == theirs.states:
            yield "tv", np.abs(ours.probs - theirs.probs).sum(axis=-1) / 2
        else:
            yield from _apart(ours, theirs, "mean", "sd")
    if answer.joint and reference.joint:
        for quantity, gaps in _apart(answer.joint, reference.joint, "probs", "mean", "covariance"):
            yield ("tv", gaps.sum() / 2) if quantity == "probs" else (quantity, gaps)
    for key in ("assignment", "parameters"):
        others = getattr(reference, key) or {}
        for name in (getattr(answer, key) or {}).keys() & others.keys():
            one, two = np.asarray(getattr(answer, key)[name]), np.asarray(others[name])
            if key == "parameters":
                yield key, np.abs(one - two)
            else:
                yield key, 1.0 * (~np.isclose(one, two) if one.dtype.kind == "f" else one != two)
    yield from _apart(answer, reference, "value", "log_score", "log_evidence")


def _apart(ours: Any, theirs: Any, *quantities: str) -> Iterator[tuple[str, Any]]:
    for quantity in quantities:
        one, two = getattr(ours, quantity), getattr(theirs, quantity)
        if one is not None and two is not None and np.shape(one) == np.shape(two):
            with np.errstate(invalid="ignore"):
                gaps = np.abs(np.subtract(one, two, dtype=float))
            yield quantity, gaps
