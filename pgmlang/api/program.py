"""A query that is planned once and run many times."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmlang.api.given import ColumnTypes
from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.errors import EvidenceError, ImpossibleEvidence, OptionError
from pgmlang.formats.data import Rows, read_rows
from pgmlang.graph.queries import Query
from pgmlang.inference.context import Budget
from pgmlang.report.presented import Answer, Plan, presented
from pgmlang.runtime.batches import BatchRunner, concatenate, rows_at_once
from pgmlang.runtime.conflicts import explain_impossible
from pgmlang.runtime.evidence import Layout, flatten
from pgmlang.runtime.running import Progress, Run, execute, insist_converged

if TYPE_CHECKING:
    from pgmlang.api.model import Model

_MOST_PLANS = 32


def checked_seed(seed: int | None) -> int | None:
    if seed is not None and (not isinstance(seed, Integral) or seed < 0):
        raise OptionError(f"the seed must be a whole number, at least 0, not {seed!r}")
    return seed


class Program:
    """Made by `Model.compile`. Threads may share one.

    Evidence on other names than those compiled for, or with None among its values, gets a plan of
    its own, which is kept.
    """

    def __init__(
        self,
        model: "Model",
        query: Query,
        given: Iterable[str],
        budget: Budget,
        seed: int | None,
        runs: int,
        progress: Progress | None,
    ) -> None:
        self._model = model
        self._query = query
        self._given = tuple(given)
        self._budget = budget
        self._seed = checked_seed(seed)
        self._runs = runs
        self._progress = progress
        settings = model.graph.evidence.settings + query.evidence.settings
        self._stated = flatten(settings) if settings else None
        self._plans: dict[tuple[tuple[str, ...], bytes], tuple[Layout, Plan]] = {}

    @property
    def plan(self) -> Plan:
        """The plan for the names that were given to `compile`."""
        raw = self._with_stated(self._model.names_of(self._given).example())
        return self._planned(self._given, raw)[1]

    def run(self, evidence: Mapping[str, Any] | None = None) -> Answer:
        """The answer given a value for each name."""
        run = Run(self._budget, self._seed, self._progress)
        names, raw = self._read(evidence)
        layout, chosen = self._planned(names, raw)
        numbers = layout.row(raw, self._model.graph)
        try:
            return insist_converged(presented(execute(chosen, numbers, run), self._model.graph))
        except ImpossibleEvidence:
            written = chosen.unrolled or chosen.problem
            raise explain_impossible(written, numbers, self._budget) from None

    def run_batch(self, rows: Any, given: Mapping[str, Any] | None = None) -> Answer:
        """One answer whose arrays have a leading axis over the rows of evidence.

        `rows` is a data frame, a mapping of columns, a list of records or the path of a CSV file.
        An empty cell is unobserved, and `given` holds in every row.
        """
        answer = concatenate([part for _, part in self.batches(rows, given)])
        return insist_converged(presented(answer, self._model.graph))

    def batches(
        self, rows: Any, given: Mapping[str, Any] | None = None, id_columns: Sequence[str] = ()
    ) -> Iterator[tuple[Rows, Answer]]:
        """As `run_batch`, a run of rows at a time, so that memory stays bounded."""
        model, answer = self._model, self.batch_answerer(given)
        types = ColumnTypes(model.graph, model.namespace)
        most = rows_at_once(model.graph, self._query, self._budget)
        return ((chunk, answer(chunk)) for chunk in read_rows(rows, types, id_columns, most))

    def batch_answerer(self, given: Mapping[str, Any] | None) -> Callable[[Rows], Answer]:
        """A function that answers the consecutive runs of rows of one source."""
        run = Run(self._budget, self._seed, self._progress)
        names, steady = self._read(given)

        @cache
        def runner(columns: tuple[str, ...]) -> BatchRunner:
            elements = self._elements(names + columns)
            return BatchRunner(self._model.graph, self._query, elements, steady, run)

        return lambda chunk: presented(runner(chunk.names).answer(chunk.numbers), self._model.graph)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model and the question, and is planned again when it is first run."""
        query = self._query
        using = query.using and replace(query.using, span=None)
        bare = Query(query.question, query.text, query.name, using=using)
        return _restored, (self._model, bare, self._given, self._budget, self._seed, self._runs)

    def _read(self, evidence: Mapping[str, Any] | None) -> tuple[tuple[str, ...], Floats]:
        """The names, and the raw numbers of all the evidence, the query's own first."""
        if evidence is None:
            evidence = {}
        elif not isinstance(evidence, Mapping):
            if not hasattr(evidence, "items"):
                raise EvidenceError("evidence must map each name to its value")
            evidence = dict(evidence.items())
        names = tuple(evidence)
        if (
            names != self._given
            and len(names) == len(self._given)
            and set(names) == set(self._given)
        ):
            names = self._given
        values = [evidence[name] for name in names]
        return names, self._with_stated(self._model.names_of(names).read(values))

    def _with_stated(self, numbers: Floats) -> Floats:
        return numbers if self._stated is None else np.concatenate([self._stated[1], numbers])

    def _elements(self, names: tuple[str, ...]) -> Ints:
        elements = self._model.names_of(names).elements
        return elements if self._stated is None else np.concatenate([self._stated[0], elements])

    def _planned(self, names: tuple[str, ...], raw: Floats) -> tuple[Layout, Plan]:
        seen = raw == raw
        key = names, seen.tobytes()
        found = self._plans.get(key)
        if found is None:
            layout = Layout(self._elements(names), len(raw), seen, seen)
            chosen = layout.plan(self._model.graph, self._query, raw, self._runs, self._budget)
            found = layout, Plan(**vars(chosen))
            if len(self._plans) >= _MOST_PLANS:
                self._plans = {}
            self._plans[key] = found
        return found


def _restored(
    model: "Model", query: Query, given: Iterable[str], budget: Budget, seed: int | None, runs: int
) -> Program:
    return Program(*model.restated(query), given, budget, seed, runs, None)
