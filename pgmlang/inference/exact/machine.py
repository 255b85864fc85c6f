"""The kernel that carries out a schedule's instructions for several rows of evidence at once."""

from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.inference.exact.circuit import END, FACTOR, FIRST, ONES, PARENT, SECOND, SOURCE, START
from pgmlang.inference.exact.schedule import (
    ACTION,
    ADDRESS,
    BELIEF,
    CHOOSE,
    COMPUTE,
    GRADIENT,
    SUBJECT,
    WORK,
)
from pgmlang.potentials.axes import (
    COUNTER,
    LEFT,
    LENGTH,
    RESULT,
    RIGHT,
    advance,
    align,
    inner_kernel,
    lean_kernel,
    stride_in,
)
from pgmlang.potentials.product import multiply, narrow
from pgmlang.potentials.scaling import WIDEST_SPAN, normalise, rescale, rescale_gradient


class Code(NamedTuple):
    """What to do: the parts of the circuit, the schedule and the problem that every run shares."""

    instructions: Ints
    nodes: Ints
    entries: Ints
    variables: Ints
    sizes: Ints
    first_maximised: int
    variable: Ints  # of each element
    column: Ints  # of each element whose state the evidence fixes, or -1
    element_sizes: Ints
    factors: Ints
    factor_start: Ints
    factor_elements: Ints
    value_start: Ints
    logs: Floats
    weights: Floats
    log_peaks: Floats
    factor_spans: Floats
    host: Ints
    target_variable_start: Ints  # into `variables`
    target_start: Ints
    target_elements: Ints
    belief_start: Ints


class Run(NamedTuple):
    """One run's inputs, memory and answers. A leading axis is over lanes."""

    evidence: Ints
    uniforms: Floats  # [lane, draw, variable]; empty unless sampling
    in_logs: bool
    slack: float  # the span that a table may reach before it is rescaled
    work: Floats
    address: Ints  # [0, node] of its table and [1, node] of its gradient
    spans: Floats
    log_weight: Floats
    beliefs: Floats
    states: Ints  # [lane, draw, variable]


@lean_kernel
def execute(
    code: Code,
    run: Run,
    axes: Ints,
    buffers: Floats,
    offsets: Ints,
    first: int,
    end: int,
    first_piece: int,
    end_piece: int,
    pieces: int,
    finish: bool,
) -> bool:
    """Carry out some instructions, or return False on finding that their numbers need logs.

    Threads share out one large product by each taking some of its `pieces`; one then `finish`es it.
    """
    nodes, variables, work, address = code.nodes, code.variables, run.work, run.address
    lanes = len(run.evidence)
    for index in range(first, end):
        action, node = code.instructions[index, ACTION], code.instructions[index, SUBJECT]
        if action == CHOOSE:
            _choose(code, run, node)
            continue
        result = code.instructions[index, ADDRESS] * lanes
        start, stop = nodes[min(node, len(nodes) - 1), START], nodes[min(node, len(nodes) - 1), END]
        maximise, span = False, 0.0
        if action == BELIEF:
            start, stop = code.target_variable_start[node], code.target_variable_start[node + 1]
            one = other = code.host[node]
            left, right = address[1, one], address[0, other]
        elif action == GRADIENT:
            one = nodes[node, PARENT]
            other = nodes[one, FIRST] + nodes[one, SECOND] - node if one >= 0 else node
            left, right, address[1, node] = address[1, one], address[0, other], result
        else:
            one, other, address[0, node] = nodes[node, FIRST], nodes[node, SECOND], result
            left = right = 0
            if one >= 0:
                left, right = address[0, one], address[0, other]
                maximise = nodes[node, SOURCE] >= code.first_maximised
                span = run.spans[one] + run.spans[other]
                if nodes[node, SOURCE] >= 0 and not maximise:
                    span += np.log(1.0 * code.instructions[index, WORK] / code.entries[node])
            elif one == FACTOR:
                span = code.factor_spans[code.factors[nodes[node, SOURCE]]]
            if span > WIDEST_SPAN and not run.in_logs:
                return False

        scope = variables[start:stop]
        if one >= 0:
            left_scope = variables[nodes[one, START] : nodes[one, END]]
            right_scope = variables[nodes[other, START] : nodes[other, END]]
            for piece in range(first_piece, end_piece):
                count = align(axes, code.sizes, scope, left_scope, right_scope, lanes)
                into_result = into_left = into_right = np.int64(0)
                if pieces > 1:
                    count, into_result, into_left, into_right = narrow(axes, count, piece, pieces)
                multiply(
                    work,
                    axes,
                    count,
                    result + into_result,
                    left + into_left,
                    right + into_right,
                    maximise,
                    run.in_logs,
                    buffers,
                    offsets,
                )
        if not finish:
            continue
        if action == BELIEF:
            _read_belief(code, run, axes, node, scope, result)
            continue

        size = code.entries[node] * lanes
        table = work[address[0, node] : address[0, node] + size]
        scales = work[address[0, node] + size : address[0, node] + size + lanes]
        if action == GRADIENT:
            gradient = work[result : result + size]
            for lane in range(lanes if one < 0 else 0):
                gradient[lane] = 0.0 if run.in_logs else 1.0
            if run.in_logs or scales[0] >= 0.0:
                rescale_gradient(gradient, table, scales, run.in_logs)
            continue
        if one < 0:
            _load(code, run, axes, node, scope, table, action == COMPUTE)
        scales[0] = -1.0  # not rescaled
        if run.in_logs or span > run.slack or nodes[node, PARENT] < 0:
            span = rescale(table, scales, run.in_logs)
            for lane in range(lanes if action == COMPUTE else 0):
                run.log_weight[lane] += scales[lane] if run.in_logs else np.log(scales[lane])
        run.spans[node] = span
    return True


@inner_kernel
def _load(
    code: Code, run: Run, axes: Ints, leaf: int, scope: Ints, table: Floats, counted: bool
) -> None:
    """Fill in a leaf's table, cut down to each lane's evidence."""
    lanes, source = len(run.evidence), code.nodes[leaf, SOURCE]
    if code.nodes[leaf, FIRST] != FACTOR:
        one, zero = (0.0, -np.inf) if run.in_logs else (1.0, 0.0)
        for entry in range(len(table)):
            table[entry] = one
        # The indicator of a variable that is conditioned on is left to whoever chose its state.
        if code.nodes[leaf, FIRST] != ONES and len(table) > lanes:
            for lane in range(lanes):
                seen = run.evidence[lane, source - len(code.factors)]
                for state in range(len(table) // lanes if seen >= 0 else 0):
                    table[state * lanes + lane] = one if state == seen else zero
        return
    factor = code.factors[source]
    elements = code.factor_elements[code.factor_start[factor] : code.factor_start[factor + 1]]
    count, end = _match_elements(code, axes, elements, scope, lanes)
    values = code.logs if run.in_logs else code.weights
    length, table_step, value_step = axes[0, LENGTH], axes[0, RESULT], axes[0, LEFT]
    runs, outer = code.entries[leaf] // length, np.int64(1)
    for lane in range(lanes):
        at, unused = lane, lane
        origin = code.value_start[factor] + _fixed_offset(axes, count, end, run.evidence[lane])
        for _ in range(runs):
            for state in range(length):
                value = values[np.uint64(origin + state * value_step)]
                table[np.uint64(at + state * table_step)] = value
            at, origin, unused = advance(axes, outer, count, at, origin, unused)
        if counted and not run.in_logs:
            run.log_weight[lane] += code.log_peaks[factor]


@inner_kernel
def _read_belief(code: Code, run: Run, axes: Ints, target: int, scope: Ints, start: int) -> None:
    """Copy a belief into the target's own order of elements, and normalise it."""
    lanes = len(run.evidence)
    elements = code.target_elements[code.target_start[target] : code.target_start[target + 1]]
    count, end = _match_elements(code, axes, elements, scope, lanes)
    entries = 1
    for axis in range(count):
        entries *= axes[axis, LENGTH]
    for lane in range(lanes):
        belief = run.beliefs[lane, code.belief_start[target] : code.belief_start[target + 1]]
        for entry in range(len(belief) if end > count else 0):
            belief[entry] = -np.inf if run.in_logs else 0.0
        at, entry, unused = start + lane, _fixed_offset(axes, count, end, run.evidence[lane]), lane
        for _ in range(entries):
            belief[entry] = run.work[at]
            at, entry, unused = advance(axes, np.int64(0), count, at, entry, unused)
        normalise(belief, run.in_logs)


@inner_kernel
def _match_elements(
    code: Code, axes: Ints, elements: Ints, scope: Ints, lanes: int
) -> tuple[int, int]:
    """Loops over our table (RESULT) and one laid out by `elements` (LEFT), and where they end.

    After them come the elements that evidence fixes, with their columns in RIGHT, and a second end.
    """
    count = 1
    axes[0, LENGTH], axes[0, COUNTER] = 1, 0
    axes[0, RESULT] = axes[0, LEFT] = axes[0, RIGHT] = 0
    end = 0
    for fixed in range(2):
        stride = 1
        for index in range(len(elements) - 1, -1, -1):
            element = elements[index]
            length, column = code.element_sizes[element], code.column[element]
            if length > 1 and (column >= 0) == fixed:
                axes[end, LENGTH], axes[end, COUNTER] = length, 0
                axes[end, LEFT], axes[end, RIGHT] = stride, column
                if not fixed:
                    axes[end, RESULT] = lanes * stride_in(scope, code.sizes, code.variable[element])
                end += 1
            stride *= length
        if not fixed:
            count = end = max(end, 1)
    return count, end


@inner_kernel
def _fixed_offset(axes: Ints, first: int, end: int, evidence: Ints) -> int:
    offset = 0
    for axis in range(first, end):
        offset += axes[axis, LEFT] * evidence[axes[axis, RIGHT]]
    return offset


@inner_kernel
def _choose(code: Code, run: Run, node: int) -> None:
    """Give the node's variable its best state, or draw one, given the states of all later ones."""
    nodes, work, lanes = code.nodes, run.work, len(run.evidence)
    variable, one, other = nodes[node, SOURCE], nodes[node, FIRST], nodes[node, SECOND]
    left_scope = code.variables[nodes[one, START] + 1 : nodes[one, END]]
    right_scope = code.variables[nodes[other, START] + 1 : nodes[other, END]]
    length = code.sizes[variable]
    left_step = lanes * (code.entries[one] // length)
    right_step = lanes * (code.entries[other] // length)
    for lane in range(lanes):
        for draw in range(run.states.shape[1]):
            states = run.states[lane, draw]
            left = run.address[0, one] + lane + lanes * _position(left_scope, code.sizes, states)
            right = (
                run.address[0, other] + lane + lanes * _position(right_scope, code.sizes, states)
            )
            choice, high, total = 0, -np.inf, 0.0
            # The passes find the best state, the total weight, and the state where a draw falls.
            for turn in range(3 if len(run.uniforms) else 1):
                for state in range(length):
                    first, second = work[left + state * left_step], work[right + state * right_step]
                    weight = first + second if run.in_logs else first * second
                    if turn == 0:
                        if weight > high:
                            choice, high = state, weight
                        continue
                    if run.in_logs:
                        weight = np.exp(weight - high) if weight > -np.inf else 0.0
                    total += weight if turn == 1 else -weight
                    if total < 0.0:
                        choice = state
                        break
                if turn == 1:
                    total *= run.uniforms[lane, draw, variable]
            states[variable] = choice


@inner_kernel
def _position(scope: Ints, sizes: Ints, states: Ints) -> int:
    position = 0
    for variable in scope:
        position = position * sizes[variable] + states[variable]
    return position
