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
    narrow,
    stride_in,
    visits,
)
from pgmlang.potentials.kernels import as_int, inner_kernel, lean_kernel
from pgmlang.potentials.product import multiply_blocks, multiply_entries, suits_blocks
from pgmlang.potentials.scaling import WIDEST_SPAN, normalise, rescale, rescale_gradient

_UNSCALED = -1.0  # in place of the scale that follows each table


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
    nodes, variables, address, lanes = code.nodes, code.variables, run.address, len(run.evidence)
    for index in range(first, end):
        action, subject = code.instructions[index, ACTION], code.instructions[index, SUBJECT]
        if action == CHOOSE:
            _choose(code, run, subject)
            continue
        result = code.instructions[index, ADDRESS] * lanes
        downward = int(action >= GRADIENT)
        one, other = operands(nodes, code.host, action, subject)
        if action == BELIEF:
            starts = code.target_variable_start
            scope = variables[starts[subject] : starts[subject + 1]]
        else:
            scope = variables[nodes[subject, START] : nodes[subject, END]]
            address[downward, subject] = result

        maximise, span = False, 0.0
        if not downward and one >= 0:
            maximise = nodes[subject, SOURCE] >= code.first_maximised
            terms = 1 if maximise else code.instructions[index, WORK] / code.entries[subject]
            span = run.spans[one] + run.spans[other] + np.log(terms)
        elif not downward and one == FACTOR:
            span = code.factor_spans[code.factors[nodes[subject, SOURCE]]]
        if span > WIDEST_SPAN and not run.in_logs:
            return False

        for piece in range(first_piece, end_piece if one >= 0 else 0):
            left_scope = variables[nodes[one, START] : nodes[one, END]]
            right_scope = variables[nodes[other, START] : nodes[other, END]]
            count = align(axes, code.sizes, scope, left_scope, right_scope, lanes)
            at = result, address[downward, one], address[0, other]
            if pieces > 1:
                count, at = narrow(axes, count, at, piece, pieces)
            if run.in_logs or not suits_blocks(axes, count):
                multiply_entries(run.work, axes, count, at, maximise, run.in_logs)
            else:
                multiply_blocks(run.work, axes, count, at, maximise, buffers, offsets)

        if finish and action == BELIEF:
            _read_belief(code, run, axes, subject, scope, result)
        elif finish:
            size, start = code.entries[subject] * lanes, address[0, subject]
            table = run.work[start : start + size]
            scales = run.work[start + size : start + size + lanes]
            if downward:
                _finish_gradient(run.work[result:], table, scales, one < 0, run.in_logs)
                continue
            if one < 0:
                _load(code, run, axes, subject, scope, table, action == COMPUTE)
            scales[0] = _UNSCALED
            if run.in_logs or span > run.slack or nodes[subject, PARENT] < 0:
                span = rescale(table, scales, run.in_logs)
                for lane in range(lanes if action == COMPUTE else 0):
                    run.log_weight[lane] += scales[lane] if run.in_logs else np.log(scales[lane])
            run.spans[subject] = span
    return True


@inner_kernel
def operands(nodes: Ints, host: Ints, action: int, subject: int) -> tuple[int, int]:
    """The nodes that an instruction multiplies; going down, it takes the first one's gradient.

    The first is negative for a leaf going up, and for a root going down.
    """
    if action == BELIEF:
        return host[subject], host[subject]
    if action == GRADIENT:
        parent = nodes[subject, PARENT]
        return parent, nodes[parent, FIRST] + nodes[parent, SECOND] - subject if parent >= 0 else -1
    return nodes[subject, FIRST], nodes[subject, SECOND]


@inner_kernel
def _finish_gradient(
    gradient: Floats, table: Floats, scales: Floats, is_root: bool, in_logs: bool
) -> None:
    for lane in range(len(scales) if is_root else 0):
        gradient[lane] = 0.0 if in_logs else 1.0
    if in_logs or scales[0] != _UNSCALED:
        rescale_gradient(gradient, table, scales, in_logs)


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
    runs, outer = code.entries[leaf] // length, as_int(1)
    for lane in range(lanes):
        at = lane
        origin = code.value_start[factor] + _fixed_offset(axes, count, end, run.evidence[lane])
        for _run in range(runs):
            for state in range(length):
                value = values[np.uint64(origin + state * value_step)]
                table[np.uint64(at + state * table_step)] = value
            at, origin, _ = advance(axes, outer, count, (at, origin, origin))
        if counted and not run.in_logs:
            run.log_weight[lane] += code.log_peaks[factor]


@inner_kernel
def _read_belief(code: Code, run: Run, axes: Ints, target: int, scope: Ints, start: int) -> None:
    """Copy a belief into the target's own order of elements, and normalise it."""
    lanes = len(run.evidence)
    elements = code.target_elements[code.target_start[target] : code.target_start[target + 1]]
    count, end = _match_elements(code, axes, elements, scope, lanes)
    entries = visits(axes, count)
    for lane in range(lanes):
        belief = run.beliefs[lane, code.belief_start[target] : code.belief_start[target + 1]]
        for entry in range(len(belief) if end > count else 0):
            belief[entry] = -np.inf if run.in_logs else 0.0
        at, entry = start + lane, _fixed_offset(axes, count, end, run.evidence[lane])
        for _entry in range(entries):
            belief[entry] = run.work[at]
            at, entry, _ = advance(axes, as_int(0), count, (at, entry, entry))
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
            firsts, seconds = work[left::left_step], work[right::right_step]
            uniform = run.uniforms[lane, draw, variable] if len(run.uniforms) else -1.0
            states[variable] = _pick(firsts, seconds, length, uniform, run.in_logs)


@inner_kernel
def _pick(firsts: Floats, seconds: Floats, length: int, uniform: float, in_logs: bool) -> int:
    """The state where `uniform` falls among the products; or, if it is negative, the best."""
    best, high, total = 0, -np.inf, 0.0
    for state in range(length):
        weight = firsts[state] + seconds[state] if in_logs else firsts[state] * seconds[state]
        total += weight
        if weight > high:
            best, high = state, weight
    if uniform < 0.0 or high == -np.inf:
        return best
    if in_logs:
        total = 0.0
        for state in range(length):
            total += np.exp(firsts[state] + seconds[state] - high)
    remaining = total * uniform
    for state in range(length):
        if in_logs:
            remaining -= np.exp(firsts[state] + seconds[state] - high)
        else:
            remaining -= firsts[state] * seconds[state]
        if remaining < 0.0:
            return state
    return best


@inner_kernel
def _position(scope: Ints, sizes: Ints, states: Ints) -> int:
    position = 0
    for variable in scope:
        position = position * sizes[variable] + states[variable]
    return position
