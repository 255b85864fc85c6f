"""The answers to a model's queries as a JSON document, a CSV table or a UAI result."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.errors import OptionError
from pgmlang.formats.data import csv_cell, csv_joined, csv_lines, csv_runs
from pgmlang.graph.answers import Answer
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.queries import Query
from pgmlang.graph.variables import Variable
from pgmlang.report.fields import Field, fields_of

UAI_QUESTIONS = {
    ".pr": "evidence",
    ".mar": "marginal",
    ".mpe": "map",
    ".map": "map",
    ".mmap": "map",
}
_ROWS_AT_ONCE = 10_000


def json_bytes(value: Any) -> bytes:
    import orjson

    try:
        text = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:  # half a surrogate pair in a label, or an id beyond 64 bits
        return json.dumps(value, allow_nan=False).encode()
    # JSON lets the second block of control characters stand, and terminals obey them.
    return text if text.isascii() else re.sub(rb"\xc2([\x80-\x9f])", _escaped, text)


def _escaped(control: re.Match[bytes]) -> bytes:
    return b"\\u%04x" % control[1][0]


def answers_json(answers: Sequence[Answer]) -> bytes:
    return json_bytes({"answers": [answer.to_dict() for answer in answers]}) + b"\n"


def answers_csv(answers: Sequence[Answer], graph: FactorGraph) -> Iterator[bytes]:
    """A table with one number or label to a row, in pieces."""
    yield csv_lines([["query", "quantity", "name", "state", "value"]])
    for answer in answers:
        query = answer.name or answer.query
        for field in fields_of(answer, graph):
            yield from _field_csv(query, field)
        yield csv_lines(
            [query, key, None, None, getattr(answer, key)] for key in ("quality", "converged")
        )


def _field_csv(query: str, field: Field) -> Iterator[bytes]:
    start = csv_cell(query) + b"," + csv_cell(field.quantity) + b","
    states = [b"," + csv_cell(state) for state in field.states or (None,)]
    names = (start + csv_cell(element) for element in field.elements())
    labels = (name + state for name in names for state in states)
    values = field.values.reshape(-1, 1)
    for first in range(0, len(values), _ROWS_AT_ONCE):
        cells = csv_runs(values[first : first + _ROWS_AT_ONCE])
        yield csv_joined(zip(islice(labels, len(cells)), cells, strict=True))


def check_uai(suffix: str, queries: Sequence[Query], graph: FactorGraph) -> None:
    """Refuse, before any work, what the UAI result file with this ending cannot hold."""
    question, kind = UAI_QUESTIONS[suffix], suffix[1:].upper()
    targets = bool(queries[0].targets)
    if (
        len(queries) > 1
        or queries[0].question != question
        or (suffix != ".map" and targets != (suffix == ".mmap"))
    ):
        asked = "map(a, b, ...)" if suffix == ".mmap" else f"{question}()"
        raise OptionError(
            f"a UAI {kind} file holds the answer to one query, {asked}",
            hint=f"add --query '{asked}'",
        )
    for variable in _listed(graph) if question != "evidence" else ():
        if variable.axes or not variable.domain.finite:
            cause = f"a UAI {kind} file holds only finite scalars, and {variable.name} is not one"
            raise OptionError(cause, hint="write .json or .csv")


def uai_result(query: Query, answer: Answer, graph: FactorGraph, observed: Floats) -> bytes:
    """`observed` has each element's number, or NaN: these files list observed variables too."""
    from pgmlang.formats.networks import uai_runs

    def position(variable: Variable) -> int:
        if answer.assignment and variable.name in answer.assignment:
            return variable.domain.positions[answer.assignment[variable.name]]
        return int(variable.domain.numbers.searchsorted(observed[variable.first]))

    def probs(variable: Variable) -> Any:
        if answer.marginals and variable.name in answer.marginals:
            return answer.marginals[variable.name].probs
        return np.arange(len(variable.domain.states)) == position(variable)

    variables = _listed(graph)
    if query.question == "evidence":
        text = uai_runs.evidence_result(answer.log_evidence)
    elif query.question == "marginal":
        text = uai_runs.marginals_result([probs(variable) for variable in variables])
    elif query.targets:
        numbers = {variable: number for number, variable in enumerate(variables)}
        asked = [target.variable for target in query.targets if target.variable in numbers]
        text = uai_runs.marginal_map_result({numbers[found]: position(found) for found in asked})
    else:
        text = uai_runs.map_result([position(variable) for variable in variables])
    return text.encode()


def _listed(graph: FactorGraph) -> list[Variable]:
    return [variable for variable in graph.variables if variable.top_level]
