"""What the options of a command come to: a model with its data, queries, evidence and budgets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pgmlang.api.loading import load
from pgmlang.api.model import Model, meant_for
from pgmlang.api.program import Program
from pgmlang.base.arrays import Floats
from pgmlang.base.errors import Error, EvidenceError, ImpossibleEvidence, OptionError
from pgmlang.base.files import format_suffix
from pgmlang.cli import console
from pgmlang.formats.data import Sources, read_json
from pgmlang.formats.networks import read_uai_evidence
from pgmlang.graph.queries import Query
from pgmlang.runtime.budgets import budget_of
from pgmlang.runtime.evidence import flatten


@dataclass(frozen=True)
class Options:
    """The arguments that `run`, `compile` and `check` share."""

    model: Path
    data: Sequence[Path] = ()
    settings: Sequence[str] = ()
    given: Sequence[str] = ()
    evidence: Sequence[Path] = ()
    queries: Sequence[str] = ()
    using: str | None = None
    memory: str | None = None
    time: str | None = None
    threads: int | None = None
    seed: int | None = None
    scheduler: str | None = None
    as_json: bool = False
    batch: Path | None = None
    ids: Sequence[str] = ()
    output: Path | None = None
    plot: Path | None = None


class Job:
    def __init__(self, options: Options) -> None:
        if options.ids and options.batch is None:
            raise OptionError("--id names a column of the --batch file, and there is none")
        if options.plot and options.batch:
            raise OptionError("--plot draws one set of evidence, not a --batch")
        self.options = options
        self.budget = budget_of(options.memory, options.time, options.threads)
        sources = sources_of(options.data, options.settings)
        console.announce_compiling()
        with console.progress(f"reading {options.model.name}"):
            self.model = load(options.model, sources, options.queries)
        self.queries = [self.model.namespace.query(text) for text in options.queries]
        self.queries = self.queries or list(self.model.queries)
        if fits := [query for query in self.queries if query.question == "fit"]:
            self.model.fitting.query = fits[0]
            if options.batch:  # the rows are answered with what it finds
                others = [query for query in self.queries if query not in fits]
                self.queries = others or [self.model.namespace.query("marginal()")]
        self.given = _evidence(self.model, options)
        self.inputs = [options.model, *sources.files, *options.evidence]
        self.inputs += [options.batch] if options.batch else []

    def program(self, query: Query, given: Iterable[str] = (), **more: Any) -> Program:
        shared = ("memory", "time", "threads", "seed", "scheduler")
        chosen = {name: getattr(self.options, name) for name in shared}
        chosen["using"] = meant_for(query, self.queries, self.options.using)
        return self.model.program(query, given, **chosen, **more)

    def observed(self, query: Query) -> Floats:
        """Each element's number where data, evidence or `do` fixes it, and NaN elsewhere."""
        graph, names = self.model.graph, self.model.names_of(tuple(self.given))
        numbers = graph.data.copy()
        stated = flatten(graph.evidence.settings + query.evidence.settings + query.interventions)
        for elements, values in stated, (names.elements, names.read(list(self.given.values()))):
            numbers[elements] = np.where(np.isnan(values), numbers[elements], values)
        return numbers


def sources_of(files: Sequence[Path], settings: Sequence[str]) -> Sources:
    sources = Sources()
    for path in files:
        sources.add_file(path)
    for setting in settings:
        from pgmlang.lowering import parse_literal

        name, text = split_assignment(setting, "--set", ())
        sources.add_values({name.strip("`"): parse_literal(text)}, "--set")
    return sources


def split_assignment(assignment: str, option: str, names: Any) -> tuple[str, str]:
    """NAME and VALUE, either of which may itself hold `=`."""
    cuts = [
        (assignment[:position].strip(), assignment[position + 1 :].strip())
        for position, char in enumerate(assignment)
        if char == "="
    ]
    known = [cut for cut in cuts if cut[0] in names]
    closed = [cut for cut in cuts if cut[0] and cut[0].count("`") % 2 == 0]
    if not known and not closed:
        raise OptionError(f"{option} takes NAME=VALUE, not '{assignment}'")
    return (known or closed)[0]


def _evidence(model: Model, options: Options) -> dict[str, Any]:
    pairs = [pair for path in options.evidence for pair in _evidence_file(model, path).items()]
    pairs += [split_assignment(text, "--given", model.graph.by_name) for text in options.given]
    given: dict[str, Any] = {}
    for name, value in pairs:
        if name in given:
            read = model.names_of((name,)).read
            if not np.array_equal(read([given[name]]), read([value]), equal_nan=True):
                cause = f"the evidence says both {name} = {given[name]} and {name} = {value}"
                raise ImpossibleEvidence(cause)
        given[name] = value
    model.names_of(tuple(given)).read(list(given.values()))
    return given


def _evidence_file(model: Model, path: Path) -> dict[str, Any]:
    suffix = format_suffix(path)
    if suffix in (".csv", ".tsv"):
        hint = "for a table of cases, use --batch"
        raise EvidenceError(f"{path}: --evidence takes a JSON object or UAI evidence", hint=hint)
    if suffix != ".json":
        positions = read_uai_evidence(path, model.graph)
        return {name: model.graph.by_name[name].domain.states[k] for name, k in positions.items()}
    given = read_json(path)
    if not isinstance(given, dict):
        hint = 'write it like {"smoke": "yes"}; for several cases, use --batch'
        raise EvidenceError(f"{path} must hold one object, from names to values", hint=hint)
    try:
        model.names_of(tuple(given)).read(list(given.values()))
    except Error as error:
        raise EvidenceError(f"{path}: {error.message}", hint=error.hint) from None
    return {name: value for name, value in given.items() if value is not None}
