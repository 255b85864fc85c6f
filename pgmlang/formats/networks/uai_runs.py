"""The evidence and result files that go with a UAI model."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pgmlang.base.errors import EvidenceError, ModelError
from pgmlang.formats.networks.network import MAX_ENTRIES
from pgmlang.formats.networks.uai import Numbers
from pgmlang.formats.networks.words import spell_numbers
from pgmlang.graph.factor_graph import FactorGraph


def read_evidence(path: Path, graph: FactorGraph) -> dict[str, int]:
    """Each observed variable's name, and the position of its state."""
    try:
        numbers = Numbers(path, headed=False)
        everything = np.arange(len(numbers.values))
        found = numbers.whole(everything, "each number of the evidence", 0, MAX_ENTRIES).tolist()
    except ModelError as error:
        raise EvidenceError(error.message, error.span, error.hint) from None
    variables = [variable for variable in graph.variables if variable.top_level]
    if not all(variable.domain.finite and not variable.axes for variable in variables):
        raise EvidenceError(
            f"{path} is UAI evidence, which needs a model of finite scalar variables",
            hint="give the evidence as a JSON object",
        )
    evidence: dict[str, int] = {}
    for position in range(_first_pair(numbers, found), len(found), 2):
        number, state = found[position : position + 2]
        if number >= len(variables):
            fault = f"there is no variable {number}: the model has 0 to {len(variables) - 1}"
            raise EvidenceError(fault, numbers.span(position))
        name, size = variables[number].name, len(variables[number].domain.states)
        if state >= size:
            fault = f"{name} has no state {state}: its states are 0 to {size - 1}"
            raise EvidenceError(fault, numbers.span(position + 1))
        if evidence.setdefault(name, state) != state:
            fault = f"{name} is observed as both {evidence[name]} and {state}"
            raise EvidenceError(fault, numbers.span(position))
    return evidence


def _first_pair(numbers: Numbers, found: list[int]) -> int:
    """Where the pairs start: after their count, which a count of samples may precede."""
    if not found:
        return 0
    first = 1 if len(found) % 2 else 2
    if found[first - 1] * 2 == len(found) - first and (first == 1 or found[0] == 1):
        return first
    raise EvidenceError(
        f"these {len(found)} numbers are not a count and then that many pairs 'variable state'",
        numbers.span(0),
        "a file may hold one sample; for several, use --batch with a CSV file",
    )


def evidence_result(log_evidence: float) -> str:
    """A PR file, which holds the logarithm to base 10."""
    return _result("PR", [float(log_evidence) / math.log(10)])


def marginals_result(marginals: Sequence[Sequence[float]]) -> str:
    """A MAR file, from the probabilities of every variable, observed ones too, in order."""
    numbers = [number for row in marginals for number in (len(row), *map(float, row))]
    return _result("MAR", [len(marginals), *numbers])


def map_result(states: Sequence[int]) -> str:
    """An MPE file, from the position of the state of every variable in order."""
    return _result("MPE", [len(states), *map(int, states)])


def marginal_map_result(states: Mapping[int, int]) -> str:
    """An MMAP file, from the position of each query variable and of its state."""
    return _result("MMAP", [len(states), *[int(n) for pair in states.items() for n in pair]])


def _result(task: str, numbers: Sequence[float]) -> str:
    return f"{task}\n{spell_numbers(numbers)}\n"
