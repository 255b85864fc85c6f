"""A loaded model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgmlang.api.given import Names
from pgmlang.api.program import Program, checked_seed
from pgmlang.base.errors import FixedValue, ModelError, OptionError
from pgmlang.formats.data import Sources
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.queries import Query
from pgmlang.inference.context import Budget
from pgmlang.lowering import Namespace, parse_using
from pgmlang.lowering.horizon import Horizon
from pgmlang.planner.tables.viewing import whole_view
from pgmlang.report.presented import Answer
from pgmlang.runtime.budgets import budget_of
from pgmlang.runtime.running import Progress

if TYPE_CHECKING:
    from pgmlang.api.fitting import Fitting
    from pgmlang.api.stream import Stream
    from pgmlang.report.comparison import Comparison
    from pgmlang.report.explanation import Explanation

_DEFAULT_QUERY = Query("marginal", "marginal()")
_EXPECTED_RUNS = 100  # of a compiled program, which is worth a longer search for its plan
_REMEMBERED = 256  # texts of queries and lists of names


class Model:
    """A model with its data. Made by `load` or `loads`; it never changes."""

    _learnt: tuple[FactorGraph, Answer] | None = None  # the fit that made it, and of what

    def __init__(
        self,
        graph: FactorGraph,
        namespace: Namespace,
        queries: Sequence[Query],
        inputs: Sources,
        reload: Callable[..., "Model"],
        lengths: Mapping[str, int] | None = None,
    ) -> None:
        self._lengths = lengths or {}
        self.graph = graph
        self.namespace = namespace
        self.queries = tuple(queries) or (_DEFAULT_QUERY,)
        self._inputs = inputs
        self._reload = reload
        self._parse = lru_cache(_REMEMBERED)(namespace.query)
        self.names_of = lru_cache(_REMEMBERED)(partial(Names, namespace))

    def run(self, given: Mapping[str, Any] | None = None, **options: Any) -> dict[str, Answer]:
        """The answers to the file's queries, by name, or by text where they have none."""
        using = options.pop("using", None)
        return {
            q.name or q.text: self.query(
                q, given, using=meant_for(q, self.queries, using), **options
            )
            for q in self.queries
        }

    def query(
        self,
        query: str | Query = _DEFAULT_QUERY,
        given: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Answer:
        """Answer one question, with more evidence by name. The options are those of `compile`."""
        return self.program(query, (), runs=1, **options).run(given)

    def compare(
        self,
        query: str | Query = _DEFAULT_QUERY,
        given: Mapping[str, Any] | None = None,
        *,
        using: str | None = None,
        time: str | float | None = None,
        **options: Any,
    ) -> "Comparison":
        """Answer one question with every algorithm that applies, each within `time`."""
        from pgmlang.api.compare import SECONDS_EACH, compare

        asked = replace(query if isinstance(query, Query) else self._parse(query), using=None)
        options["time"] = SECONDS_EACH if time is None else time
        return compare(asked, lambda name: self.query(asked, given, using=name, **options), using)

    def explain(
        self, target: str, given: Mapping[str, Any] | None = None, **options: Any
    ) -> "Explanation":
        """How far each of `given` moved a finite target, and what would tell most about it."""
        from pgmlang.api.explain import explain

        budget = budget_of(*map(options.get, ("memory", "time", "threads")))
        return explain(self._fitted(budget, options.get("seed")), target, given or {}, **options)

    def compile(
        self, query: str | Query = _DEFAULT_QUERY, given: Iterable[str] = (), **options: Any
    ) -> Program:
        """Plan a question for evidence on the names in `given`. The options are `program`'s."""
        program = self.program(query, [given] if isinstance(given, str) else given, **options)
        program.plan  # noqa: B018  (refuse now what cannot be planned)
        return program

    def program(
        self,
        query: str | Query,
        given: Iterable[str] = (),
        *,
        using: str | None = None,
        memory: str | float | None = None,
        time: str | float | None = None,
        threads: int | None = None,
        seed: int | None = None,
        scheduler: Any = None,
        runs: int = _EXPECTED_RUNS,
        progress: Progress | None = None,
    ) -> Program:
        """A program that plans only when it meets its evidence.

        `using` names an algorithm, with its options. `memory` ("2GB", or bytes), `time` ("20s", or
        seconds) and `threads` are budgets. `runs` is how often the plan is expected to run, and
        `progress` is called with the fraction done, or None, during long work. A `scheduler` is a
        Dask client or address, to whose workers rows, chains, restarts and cases are sent.
        """
        budget = budget_of(memory, time, threads, scheduler)
        model, asked = self.prepared(query, using)
        if asked.question == "fit" or self.has_params:
            from pgmlang.api.fitting import FitProgram, is_learner

            if asked.question == "fit":
                return FitProgram(model, asked, budget, seed, progress)
            fit = self.fitting.query
            if using and is_learner(asked.using):
                fit, asked = replace(fit, using=asked.using), self.prepared(query, None)[1]
            fitted = self.fitting.fitted(FitProgram(self, fit, budget, seed, progress))
            model, asked = fitted.restated(asked)
        return Program(model, asked, given, budget, seed, runs, progress)

    def fit(
        self,
        rows: Any = None,
        *,
        using: str | None = None,
        memory: str | float | None = None,
        time: str | float | None = None,
        threads: int | None = None,
        seed: int | None = None,
        scheduler: Any = None,
        progress: Progress | None = None,
    ) -> "Model":
        """This model with its params learnt and fixed. Each of any `rows` is one case.

        A network file's params are its tables. The new model has `fit_answer` and `save`.
        """
        from pgmlang.api.fitting import FitProgram, cases_in, with_parameters

        query, budget = (
            self.prepared(self.fitting.query, using)[1],
            budget_of(memory, time, threads, scheduler),
        )
        cases = None if rows is None else cases_in(rows, self)
        answer = FitProgram(self, query, budget, seed, progress, cases).run()
        fitted = with_parameters(self, answer.parameters or {})
        fitted._learnt = self.graph, answer
        return fitted

    def _fitted(self, budget: Budget, seed: int | None) -> "Model":
        """The model that other queries are asked of."""
        if not self.has_params:
            return self
        from pgmlang.api.fitting import FitProgram

        return self.fitting.fitted(FitProgram(self, self.fitting.query, budget, seed, None))

    @property
    def fit_answer(self) -> Answer | None:
        """The answer to `fit()`, if `fit` made this model."""
        return self._learnt[1] if self._learnt else None

    def save(self, path: str | PathLike[str]) -> None:
        """Write what `fit` learnt: a .json file of params, or a network in any format."""
        from pgmlang.api.fitting import save

        if not self._learnt:
            raise OptionError("this model has no fit to save", hint="use model.fit().save(path)")
        save(*self._learnt, Path(path))

    @cached_property
    def has_params(self) -> bool:
        """Whether any are still to be fitted."""
        return any(variable.role == "param" for variable in self.graph.variables)

    @cached_property
    def fitting(self) -> "Fitting":
        from pgmlang.api.fitting import Fitting

        return Fitting(self)

    def restated(self, query: Query) -> tuple["Model", Query]:
        """As `prepared`, for a query that was read for this model with other data."""
        model, own = self.prepared(query.text, None)
        return model, replace(own, name=query.name, using=query.using, span=query.span)

    def stream(
        self,
        query: str | None = None,
        given: Mapping[str, Any] | None = None,
        *,
        using: str | None = None,
        memory: str | float | None = None,
        threads: int | None = None,
        seed: int | None = None,
    ) -> "Stream":
        """A `filter`, by default the file's first, that is fed step by step from time 0."""
        from pgmlang.api.opening import Request
        from pgmlang.api.stream import Stream

        request = Request(query, using, given or {}, budget_of(memory, None, threads))
        return Stream(self._fitted(request.budget, seed), request, checked_seed(seed))

    def length_name(self) -> str | None:
        """The size that counts the steps, if data bind it: that of the observations, at best."""
        firsts = [(v.role == "data", v.axes[0].name or "") for v in self.graph.variables if v.axes]
        ranked = [
            (seen, self._lengths[name], name) for seen, name in firsts if name in self._lengths
        ]
        return max(ranked)[2] if ranked else None

    def at_horizon(self, horizon: Horizon, *queries: str) -> "Model":
        """This model with stand-ins for its timed data."""
        return self._reload(self._inputs.copy(), *queries, horizon=horizon)

    def prepared(self, query: str | Query, using: str | None) -> tuple["Model", Query]:
        """A query with its algorithm, and the model that can be asked it."""
        model = self
        if not isinstance(query, Query):
            text = query
            try:
                query = self._parse(text)
            except ModelError as error:
                if not any(isinstance(fault, FixedValue) for fault in error.errors):
                    raise
                # A constant is folded away, unless a query that sets or asks for it is known.
                model = self._reload(self._inputs.copy(), text)
                query = model.namespace.query(text)
        if using is not None:
            query = replace(query, using=parse_using(using))
        return model, query

    def with_data(self, data: Any) -> "Model":
        """This model with some of its inputs replaced."""
        return self._reload(with_inputs(data, self._inputs.copy()))

    def check(self) -> None:
        """Raise the faults that show only at some values of the finite variables."""
        self.graph.derived(whole_view)

    def to_networkx(self) -> Any:
        """A directed graph of the variables, with a numbered node for each undirected factor."""
        from pgmlang.report.structure import model_graph

        return model_graph(self.graph)

    def plot(self, path: str | PathLike[str] | None = None) -> Any:
        """A Graphviz diagram with the plates, saved if `path` is a .png, .svg, .pdf or .dot."""
        from pgmlang.report.pictures.diagrams import model_diagram, save

        diagram = model_diagram(self.graph)
        if path is not None:
            save(diagram, Path(path))
        return diagram

    def _repr_html_(self) -> str | None:
        from pgmlang.report.notebook import model_html

        return model_html(self.graph, [query.text for query in self.queries])

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the text, the imports and the data, so it needs none of their files."""
        return self._reload, (self._inputs,)

    def __repr__(self) -> str:
        count = len(self.graph.variables)
        return (
            f"<Model {self.graph.name}: {count:,} variables, {self.graph.element_count:,} elements>"
        )


def meant_for(query: Query, queries: Sequence[Query], using: str | None) -> str | None:
    """An algorithm that is named for several queries leaves their fit alone, unless it learns."""
    if using and query.question == "fit" and any(other.question != "fit" for other in queries):
        from pgmlang.api.fitting import is_learner

        return using if is_learner(parse_using(using)) else None
    return using


def with_inputs(data: Any, sources: Sources) -> Sources:
    if isinstance(data, Sources):
        return data
    if isinstance(data, str | PathLike):
        sources.add_file(Path(data))
    elif data is not None:
        sources.add_values(data, "data")
    return sources
