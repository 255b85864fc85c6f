"""Keeps tables within the range of a float.

A table's *span* bounds the distance, in logs, between its least positive entry and its greatest,
with 1 counted among them. Spans add when tables multiply, so a product whose span is within
`WIDEST_SPAN` cannot underflow, and neither it nor its reciprocal can overflow.
"""

from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.graph.tables import Tables
from pgmlang.potentials.kernels import inner_kernel, lean_kernel, vector_kernel

WIDEST_SPAN = 660.0


class Weights(NamedTuple):
    """The factors of some `Tables` out of logs, each divided by its greatest entry."""

    values: Floats
    log_peaks: Floats
    spans: Floats


def weights_of(tables: Tables) -> Weights:
    entries = tables.scopes.entries(tables.sizes).astype(np.int64)
    return _weigh(tables.logs, tables.value_start, entries)


def reweigh(weights: Weights, factor: int, start: int, logs: Floats) -> None:
    """Give one factor, whose table is at `start`, new numbers."""
    values, peaks, spans = _weigh(logs, np.zeros(1, np.int64), np.array([len(logs)]))
    weights.values[start : start + len(logs)] = values
    weights.log_peaks[factor], weights.spans[factor] = peaks[0], spans[0]


def log_total(logs: Floats, axes: int | tuple[int, ...] = -1) -> Floats:
    """The log of the sum of some weights, given their logs."""
    peak = logs.max(axes, keepdims=True)
    peak = np.where(peak > -np.inf, peak, 0.0)
    with np.errstate(divide="ignore"):
        total: Floats = np.log(np.exp(logs - peak).sum(axes, keepdims=True)) + peak
    return np.squeeze(total, axes)


def _weigh(logs: Floats, starts: Ints, entries: Ints) -> Weights:
    weights = Weights(np.zeros(len(logs)), np.empty(len(starts)), np.empty(len(starts)))
    _shift_factors.sized(len(logs) + 5 * len(starts))(logs, starts, entries, *weights)
    np.exp(weights.values, out=weights.values)
    return weights


@lean_kernel
def _shift_factors(
    logs: Floats, starts: Ints, entries: Ints, shifted: Floats, peaks: Floats, spans: Floats
) -> None:
    # Until the last loop, a table's first cell names the factor that measured it for all its users.
    for factor in range(len(starts)):
        start = starts[factor]
        measured_by = int(shifted[start]) - 1
        if measured_by >= 0:
            peaks[factor], spans[factor] = peaks[measured_by], spans[measured_by]
            entries[factor] = 0
            continue
        shifted[start] = factor + 1
        high, low = -np.inf, np.inf
        for value in logs[start : start + entries[factor]]:
            high = max(high, value)
            low = min(low, value if value > -np.inf else np.inf)
        peaks[factor] = high if high > -np.inf else 0.0
        spans[factor] = max(high - low, 0.0)
    for factor in range(len(starts)):
        for at in range(starts[factor], starts[factor] + entries[factor]):
            shifted[at] = logs[at] - peaks[factor]


@vector_kernel
def rescale(table: Floats, scales: Floats, in_logs: bool) -> float:
    """Bring each lane's greatest entry to 1, note what it was in `scales`, and return the span.

    A lane of zeros has the scale zero.
    """
    lanes = len(scales)
    entries = len(table) // lanes
    ratio = 1.0
    for lane in range(lanes):
        high, low = -np.inf if in_logs else 0.0, np.inf
        for entry in range(entries):
            value = table[np.uint64(entry * lanes + lane)]
            high = max(high, value)
            low = min(low, value if value > 0.0 else np.inf)
        scales[lane] = high
        if in_logs and high > -np.inf:
            for entry in range(entries):
                table[np.uint64(entry * lanes + lane)] -= high
        elif high > 0.0:
            ratio = max(ratio, high / low)
            inverse = 1.0 / high
            for entry in range(entries):
                table[np.uint64(entry * lanes + lane)] *= inverse
    return float(np.log(ratio))


@inner_kernel
def rescale_gradient(gradient: Floats, table: Floats, scales: Floats, in_logs: bool) -> None:
    """Carry a gradient back through `rescale`.

    Where the table is zero, the gradient bears on no belief and could overflow, so it is dropped.
    """
    lanes = len(scales)
    for lane in range(lanes):
        scale = scales[lane]
        inverse = 1.0 / scale
        for entry in range(len(table) // lanes):
            at = np.uint64(entry * lanes + lane)
            if in_logs:
                gradient[at] = gradient[at] - scale if table[at] > -np.inf else -np.inf
            else:
                gradient[at] = gradient[at] * inverse if table[at] > 0.0 else 0.0


@inner_kernel
def normalise(values: Floats, in_logs: bool) -> None:
    """Turn weights or their logs into probabilities, or into zeros if none is positive."""
    if in_logs:
        high = -np.inf
        for value in values:
            high = max(high, value)
        for entry in range(len(values)):
            values[entry] = np.exp(values[entry] - high) if high > -np.inf else 0.0
    total = 0.0
    for value in values:
        total += value
    if total > 0.0:
        for entry in range(len(values)):
            values[entry] /= total
