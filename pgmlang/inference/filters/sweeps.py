"""Kernels that run a trellis forwards, and retrace it.

A step is tried on plain weights. No product of a `FLOOR` belief and two `SMALLEST` weights can
underflow, so a step that meets anything smaller (a weight is then NaN) is done again in logs.
Retracing passes back posterior probabilities, which are safe to let underflow.
"""

from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints
from pgmlang.base.kernel import kernel, kernel_with

SMALLEST = 1e-80
FLOOR = 1e-130
_CEILING = 1e150

# The columns of `Net.stages`: its outputs' place in `starts` and `entries`; the places of its
# inputs and outputs in a step's layers; how many outputs; its varying table or -1; its reads.
ROW, INPUT, OUTPUT, SIZE, TABLE, FIRST_READ, LAST_READ = range(7)
# The columns of `Net.reads`: its place in `entries`, its slot, and the slot's first column.
LABELS, SLOT, COLUMN = range(3)
# The columns of `Net.kinds`: its stages, and the earliest of them that is read.
FIRST, STOP, EARLIEST = range(3)

_inner = kernel_with(no_cpython_wrapper=True)


class Net(NamedTuple):
    """The stages of every slice. Output `d` has the links `starts[d]..<starts[d + 1]`."""

    kinds: Ints
    stages: Ints
    reads: Ints
    starts: Ints
    entries: Array  # for each output, its entry in the varying table; and in what is read
    inputs: Array
    weights: Floats
    logs: Floats


class Pool(NamedTuple):
    """The varying tables of a block: table k of step t starts at `at[t, k]`."""

    kinds: Ints
    at: Ints
    weights: Floats
    logs: Floats


@_inner
def _plain_step(net: Net, pool: Pool, step: int, layers: Floats) -> bool:
    """Fill the layers from the first. False if that is not safe."""
    kind, stages, starts, inputs, weights = (
        pool.kinds[step],
        net.stages,
        net.starts,
        net.inputs,
        net.weights,
    )
    for stage in range(net.kinds[kind, FIRST], net.kinds[kind, STOP]):
        row, table = stages[stage, ROW], stages[stage, TABLE]
        before, after = np.uint64(stages[stage, INPUT]), stages[stage, OUTPUT]
        for output in range(stages[stage, SIZE]):
            total = 0.0
            for link in range(starts[row + output], starts[row + output + 1]):
                at = np.uint64(link)  # unsigned, so that no index is tested for wrapping round
                total += weights[at] * layers[before + inputs[at]]
            if table >= 0 and total != 0:
                total *= pool.weights[pool.at[step, table] + net.entries[row + output]]
            if total != 0 and not FLOOR <= total <= _CEILING:
                return False
            layers[after + output] = total
    return True


@_inner
def _log_step(net: Net, pool: Pool, step: int, layers: Floats, maximise: bool) -> None:
    kind, stages, starts, inputs, logs = (
        pool.kinds[step],
        net.stages,
        net.starts,
        net.inputs,
        net.logs,
    )
    for stage in range(net.kinds[kind, FIRST], net.kinds[kind, STOP]):
        row, table, before = stages[stage, ROW], stages[stage, TABLE], stages[stage, INPUT]
        for output in range(stages[stage, SIZE]):
            own = pool.logs[pool.at[step, table] + net.entries[row + output]] if table >= 0 else 0.0
            peak, rest = -np.inf, 0.0  # the sum so far is exp(peak) * (1 + rest)
            for link in range(starts[row + output], starts[row + output + 1]):
                source = layers[before + inputs[link]]
                value = source + logs[link]
                if source == -np.inf or own == -np.inf:
                    continue
                if value != value:
                    peak = value
                    break
                gap = abs(value - peak)
                share = np.exp(-gap) if gap < 50 and not maximise else 0.0
                rest = (1 + rest) * share if value > peak else rest + share
                peak = max(peak, value)
            total = peak + np.log1p(rest) if rest else peak
            layers[stages[stage, OUTPUT] + output] = total if total == -np.inf else total + own


@_inner
def _fill(
    net: Net, pool: Pool, step: int, belief: Floats, in_logs: bool, layers: Floats, maximise: bool
) -> bool:
    """Work out a step's layers from the belief before it. Returns whether they are logs."""
    size = net.stages[net.kinds[pool.kinds[step], FIRST], OUTPUT]
    for state in range(size):
        layers[state] = belief[state]
    if not in_logs:
        if _plain_step(net, pool, step, layers):
            return False
        for state in range(size):
            layers[state] = np.log(belief[state])
    _log_step(net, pool, step, layers, maximise)
    return True


@_inner
def _retrace(
    net: Net,
    pool: Pool,
    step: int,
    down_to: int,
    layers: Floats,
    in_logs: bool,
    shares: Floats,
    result: Floats,
) -> None:
    """Spread the last layer's `shares` back as far as a stage's outputs, and add up the reads."""
    kind, stages, starts, inputs = pool.kinds[step], net.stages, net.starts, net.inputs
    for stage in range(net.kinds[kind, STOP] - 1, max(down_to, net.kinds[kind, FIRST]) - 1, -1):
        row, table, size = stages[stage, ROW], stages[stage, TABLE], stages[stage, SIZE]
        before, after = stages[stage, INPUT], stages[stage, OUTPUT]
        for read in range(stages[stage, FIRST_READ], stages[stage, LAST_READ]):
            labels, column = net.reads[read, LABELS], net.reads[read, COLUMN]
            for output in range(size):
                result[step, column + net.entries[labels + output]] += shares[after + output]
        if stage == down_to:
            return
        for state in range(before, after):
            shares[state] = 0.0
        for output in range(size):
            share, total = shares[after + output], layers[after + output]
            if share == 0:
                continue
            entry = pool.at[step, table] + net.entries[row + output] if table >= 0 else 0
            if in_logs:
                total -= pool.logs[entry] if table >= 0 else 0.0
            else:
                share /= total / pool.weights[entry] if table >= 0 else total
            for link in range(starts[row + output], starts[row + output + 1]):
                source = before + inputs[link]
                if not in_logs:
                    shares[source] += share * (net.weights[link] * layers[source])
                elif layers[source] != -np.inf:
                    shares[source] += share * np.exp(net.logs[link] + layers[source] - total)


@kernel
def forwards(
    net: Net,
    pool: Pool,
    belief: Floats,
    in_logs: bool,
    maximise: bool,
    work: Floats,
    history: Floats,
    logged: Bools,
    result: Floats,
) -> tuple[float, bool, int]:
    """Advance `belief`, keeping what each step starts from, or what it reads, if there is room.

    Returns the log weight, whether the belief is now in logs, and the number of steps done: the
    next one has a fault (the weight is NaN) or is impossible.
    """
    log_weight, layers, shares = 0.0, work[0], work[1]
    for step in range(len(pool.kinds)):
        if len(history):
            logged[step] = in_logs
            for state in range(len(belief)):
                history[step, state] = belief[state]
        used_logs = _fill(net, pool, step, belief, in_logs, layers, maximise)
        kind = pool.kinds[step]
        final = net.kinds[kind, STOP] - 1
        last, size = net.stages[final, OUTPUT], net.stages[final, SIZE]
        peak, total, in_logs = -np.inf if used_logs else 0.0, 0.0, maximise
        for state in range(size if used_logs else 0):
            peak = max(peak, layers[last + state])
        for state in range(size):
            value = layers[last + state]
            if used_logs and value != -np.inf:
                value = 1.0 + 0 * value if maximise else np.exp(value - peak)
                in_logs |= value < FLOOR * size
            elif used_logs:
                value = 0.0
            shares[last + state] = value
            total += value
        if not total > 0:
            return np.log(total), in_logs, step
        scale = peak if maximise else peak + np.log(total)
        log_weight += scale
        for state in range(size):
            shares[last + state] /= total
            belief[state] = layers[last + state] - scale if in_logs else shares[last + state]
        if len(result):
            _retrace(net, pool, step, net.kinds[kind, EARLIEST], layers, used_logs, shares, result)
    return log_weight, in_logs, len(pool.kinds)


@kernel
def backwards(
    net: Net,
    pool: Pool,
    posterior: Floats,
    work: Floats,
    history: Floats,
    logged: Bools,
    result: Floats,
) -> None:
    """Take the `posterior` of what the last step keeps back to that of what the first inherits."""
    layers, shares = work[0], work[1]
    for step in range(len(pool.kinds) - 1, -1, -1):
        used_logs = _fill(net, pool, step, history[step], logged[step], layers, len(layers) < 0)
        first, stop = net.kinds[pool.kinds[step], FIRST], net.kinds[pool.kinds[step], STOP]
        last, size, total = net.stages[stop - 1, OUTPUT], net.stages[stop - 1, SIZE], 0.0
        for state in range(size):
            total += posterior[state]
        for state in range(size):
            shares[last + state] = posterior[state] / total
        _retrace(net, pool, step, first - 1, layers, used_logs, shares, result)
        for state in range(net.stages[first, OUTPUT]):
            posterior[state] = shares[state]


@kernel
def trace_paths(
    net: Net,
    pool: Pool,
    states: Ints,
    maximise: bool,
    uniforms: Floats,
    layers: Floats,
    history: Floats,
    logged: Bools,
    paths: Array,
) -> None:
    """Follow each of `states` back, by the best link or a random one, into [step, slot, path]."""
    stages, starts, inputs = net.stages, net.starts, net.inputs
    for step in range(len(pool.kinds) - 1, -1, -1):
        used_logs = _fill(net, pool, step, history[step], logged[step], layers, maximise)
        first = net.kinds[pool.kinds[step], FIRST]
        for stage in range(net.kinds[pool.kinds[step], STOP] - 1, first - 1, -1):
            before, table = stages[stage, INPUT], stages[stage, TABLE]
            for path in range(len(states)):
                output = states[path]
                for read in range(stages[stage, FIRST_READ], stages[stage, LAST_READ]):
                    label = net.entries[net.reads[read, LABELS] + output]
                    paths[step, net.reads[read, SLOT], path] = label
                row, total = stages[stage, ROW] + output, layers[stages[stage, OUTPUT] + output]
                if table >= 0:
                    entry = pool.at[step, table] + net.entries[row]
                    total = total - pool.logs[entry] if used_logs else total / pool.weights[entry]
                left, best = 0.0 if maximise else uniforms[step, stage - first, path], 0.0
                for link in range(starts[row], starts[row + 1]):
                    source = layers[before + inputs[link]]
                    if used_logs:
                        share = np.exp(net.logs[link] + source - total)
                    else:
                        share = net.weights[link] * source / total
                    if share > best:
                        states[path], left = inputs[link], left - share
                        if maximise:
                            best = share
                        elif left < 0:
                            break
