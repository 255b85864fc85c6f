"""Lowering a whole model."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pgmlang.base.errors import Error, ModelError, raise_all
from pgmlang.base.source import Source
from pgmlang.formats.data import Request, Sources
from pgmlang.graph.domain import Domain
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Draw, Weight
from pgmlang.graph.queries import Evidence, Query
from pgmlang.graph.validate import faults_of, unaffected
from pgmlang.graph.variables import Variable
from pgmlang.lowering.declarations import domain_of_values, new_variable
from pgmlang.lowering.evidence import Findings
from pgmlang.lowering.horizon import Horizon
from pgmlang.lowering.inputs import numbers_with_gaps
from pgmlang.lowering.namespace import FindStates, Namespace, unobservable
from pgmlang.lowering.program import Program
from pgmlang.lowering.statements import Emitter
from pgmlang.semantics.labels import numbers_in
from pgmlang.semantics.series import as_value, check_size
from pgmlang.semantics.static import hull
from pgmlang.syntax import tree
from pgmlang.syntax.parser import names_in_text, parse_query

_MOST_LISTED_INTEGERS = 10_000
_CALLED = (tree.Function, tree.Submodel)


@dataclass(frozen=True)
class Lowered:
    graph: FactorGraph
    queries: tuple[Query, ...]
    names: Namespace
    lengths: Mapping[str, int]  # the sizes that data bind on their first axis


def lower_model(
    source: Source,
    folder: Path,
    inputs: Sources,
    extra_queries: Sequence[str],
    find_states: FindStates | None,
    horizon: Horizon | None,
) -> Lowered:
    program = Program(source, folder, inputs, horizon)
    scope = program.top.scope
    asked = [s for s in scope.module.file.statements if isinstance(s, tree.Query)]
    every_query = asked + _parsed(extra_queries)
    settings = (s for query in every_query for s in query.do if isinstance(s, tree.Assignment))
    program.intervened.update(_roots(setting.target for setting in settings))
    emitter = Emitter(program)
    emitter.emit(program.top)
    _add_asked_constants(program, emitter, every_query)
    _narrow_integers(program, emitter)
    variables = _numbered(emitter)
    local_params = [v for v in variables if v.role == "param" and not v.top_level]
    with program.reporting():
        _fix_supplied(local_params, emitter, inputs)
    graph = FactorGraph(source.name, variables, tuple(emitter.families))
    graph = replace(
        graph, evidence=_observations(program, emitter, Namespace(graph, scope, find_states))
    )
    names = Namespace(graph, scope, find_states)
    queries = _queries(program, asked, names)
    with program.reporting():
        _check_inputs(program, inputs, extra_queries, local_params)
    _check_families(program, names)
    sound_part = _validate_sound_part(graph, program, emitter)
    try:
        raise_all(dict.fromkeys(program.errors))
    except Error as error:
        error.sound_part = sound_part
        raise
    return Lowered(graph, queries, names, program.inputs.lengths)


def _parsed(texts: Sequence[str]) -> list[tree.Query]:
    queries = []
    for text in texts:
        with suppress(Error):  # reported when the query is asked
            queries.append(parse_query(Source("<query>", text)))
    return queries


def _roots(targets: Iterable[tree.Node]) -> dict[str, tree.Name]:
    return {root.text: root for root in map(tree.root_name, targets) if root}


def _add_asked_constants(program: Program, emitter: Emitter, asked: list[tree.Query]) -> None:
    """A plain `x = expr` is inlined if it is fixed; as a target it needs a variable as well."""
    questions = [query.question for query in asked]
    targets = (a for q in questions if q.function.text != "expect" for a in q.arguments)
    top = program.top
    for name in _roots(targets).values():
        with suppress(Error):  # the query itself reports it
            meaning = top.scope.find(name)
            if meaning is None or (value := as_value(meaning)).expr.random:
                continue
            domain = domain_of_values([value], program.known)
            new_variable(name, top, top.layout, domain, value.axes, "deterministic")
            variable = top.variables[-1]
            variable.top_level = False
            emitter.families.append(
                Definition((), variable, (), numbers_in(value, domain), name.span)
            )


def _narrow_integers(program: Program, emitter: Emitter) -> None:
    """List the values of an `int` whose draws are bounded, to sum it out or to draw it again."""
    computed = {family.variable for family in emitter.families if isinstance(family, Definition)}
    for variable, reach in emitter.reach.items():
        if variable.role == "param" or variable in computed or variable.name in program.intervened:
            continue
        low, high = hull(reach)
        if variable.values is not None:
            low, high = (
                np.nanmin(variable.values, initial=low),
                np.nanmax(variable.values, initial=high),
            )
        if high - low < _MOST_LISTED_INTEGERS:
            variable.domain = Domain("integers", range(math.ceil(low), math.floor(high) + 1))


def _numbered(emitter: Emitter) -> tuple[Variable, ...]:
    """Give the variables their ids, top-level ones in the order of the text, and distinct names."""
    variables = [variable for block in emitter.blocks for variable in block.variables]
    variables.sort(key=lambda v: (0, v.span.start) if v.top_level and v.span else (1, 0))
    drawn = {family.variable for family in emitter.families if isinstance(family, Draw)}
    computed = {family.variable for family in emitter.families if isinstance(family, Definition)}
    written = {variable.name for variable in variables}
    copies: dict[str, int] = {}
    first = 0
    for variable in variables:
        stem = variable.name
        copies[stem] = copies.get(stem, 0) + 1
        while copies[stem] > 1 and (f"{stem}_{copies[stem]}" in written):
            copies[stem] += 1
        variable.name = stem if copies[stem] == 1 else f"{stem}_{copies[stem]}"
        # Expressions were built before the order was known, so their leaves are completed here.
        variable.first = variable.node.first = first
        variable.node.name = variable.name
        first += variable.size
        assert variable.span
        check_size(first, f"with {variable.name}, the model", variable.span)
        if variable.role == "var" and variable in computed and variable not in drawn:
            variable.role = "deterministic"
    return tuple(variables)


def _fix_supplied(params: Sequence[Variable], emitter: Emitter, inputs: Sources) -> None:
    """The params of plates and submodels can be given as data only once they have their names."""
    for param in params:
        if cells := inputs.fetch(Request(param.name, len(param.axes), span=param.span)):
            param.role, param.values = (
                "data",
                numbers_with_gaps(cells.convert(param.domain, param.axes)),
            )
            families = emitter.families
            families[:] = [f for f in families if isinstance(f, Weight) or f.variable is not param]


def _observations(program: Program, emitter: Emitter, names: Namespace) -> Evidence:
    found = []
    for line in emitter.observations:
        assert isinstance(line.statement, tree.Observe)
        with program.reporting():
            scope = (
                line.block.scope
                if line.block.parent
                else names.reader.scope_within(line.block.scope)
            )
            found.append(Findings(names, scope, line.plate).evidence(line.statement.findings))
    settings = tuple(setting for evidence in found for setting in evidence.settings)
    return Evidence(settings, tuple(weight for evidence in found for weight in evidence.weights))


def _queries(program: Program, asked: list[tree.Query], names: Namespace) -> tuple[Query, ...]:
    queries = []
    named: dict[str, tree.Name] = {}
    for node in asked:
        with program.reporting():
            if (
                node.name
                and (first := named.setdefault(node.name.text, node.name)) is not node.name
            ):
                message = f"another query is called {first.text}, at {first.span}"
                raise ModelError(message, node.name.span)
            queries.append(names.reader.query(node))
    return tuple(queries)


def _check_inputs(
    program: Program,
    inputs: Sources,
    extra_queries: Sequence[str],
    local_params: Sequence[Variable],
) -> None:
    """Everything declared or supplied is read, and what nothing calls has no unknown names."""
    scope = program.top.scope
    for statement in scope.module.file.statements:
        if isinstance(statement, _CALLED) and statement.name.text not in scope.read:
            with program.reporting():
                scope.pass_over(statement)
    declarations = program.inputs.declarations
    mentions = Counter(name.text for name in scope.module.file.names)
    read = scope.read.union(*map(names_in_text, extra_queries))
    has_failed = bool(program.errors)
    for declaration in declarations:
        name = declaration.name
        # A statement that failed may not have got as far as reading it.
        may_be_read = has_failed and mentions[name.text] > 1
        if declaration.role == "data" and name.text not in read and not may_be_read:
            message = f"no statement or query reads the data '{name.text}'"
            program.errors.append(
                ModelError(message, name.span, "use it, or remove its declaration")
            )
    inputs.check_used([d.name.text for d in declarations] + [v.name for v in local_params])


def _check_families(program: Program, names: Namespace) -> None:
    graph = names.graph
    has_params = any(variable.role == "param" for variable in graph.variables)
    for family in graph.families:
        is_observed = isinstance(family, Definition) and family.variable.role == "data"
        if is_observed and isinstance(family, Definition) and names.is_continuous(family.value):
            program.errors.append(unobservable(family.variable.name, family.span))
    for family in graph.families if has_params else ():
        if isinstance(family, Weight) and family.statement != "require":
            roles = {variable.role for variable in names.sources_of(family.value)}
            if "param" in roles and "var" not in roles:
                message = (
                    f"this {family.statement} reads a param but no var, so it cannot be fitted"
                )
                hint = "state it with ~, or make the observations a var with observe"
                program.errors.append(ModelError(message, family.span, hint))


def _validate_sound_part(
    graph: FactorGraph, program: Program, emitter: Emitter
) -> FactorGraph | None:
    """Check element by element, leaving out the variables that a failed statement may define.

    If there are errors, returns the part of the graph whose tables can still be checked.
    """
    if any(line.block.prefix for line in emitter.failed):
        return None
    broken = program.assigned.within(
        tuple(line.statement for line in emitter.failed), program.top.scope
    )
    sound = (f for f in graph.families if isinstance(f, Weight) or f.variable.name not in broken)
    graph = replace(graph, families=tuple(sound)) if broken else graph
    faults = [fault for fault in faults_of(graph) if not program.inputs.is_premature(fault.error)]
    program.errors += [fault.error for fault in faults]
    blamed = {fault.variable for fault in faults if fault.variable}
    only_definitions = all(fault.variable for fault in faults) and all(
        isinstance(line.statement, tree.Assignment | tree.Declaration) for line in emitter.failed
    )
    if not program.errors or not only_definitions:
        return None
    return unaffected(graph, blamed | {v for v in graph.variables if v.name in broken})
