"""Chooses a picture for each part of an answer. A panel draws itself on Matplotlib axes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from pgmlang.base.arrays import Array, Floats
from pgmlang.graph.answers import Answer, Joint, Marginal
from pgmlang.graph.domain import spell
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.report.fields import Field, fields_of
from pgmlang.report.text import probability, shortened

Ticks: TypeAlias = Sequence[Sequence[str] | None]  # for each axis, its labels if it has any

_MOST_BARS = 24
_MOST_SERIES = 8  # columns of an array that are drawn as lines, not as an image
_MOST_POINTS = 4000
_LEVEL_CHARACTERS = 24  # of labels that fit side by side under a panel
_NORMAL_95 = 1.959964
_INK = "#2a6f97"


@dataclass(frozen=True)
class Panel:
    title: str
    draw: Callable[[Any], object]
    wide: bool = False
    height: float = 1.0  # as a share of the usual


def panels_of(answer: Answer, graph: FactorGraph) -> Iterator[Panel]:
    if answer.joint and answer.possible is None:
        yield _joint(answer.joint)
    elif answer.marginals is not None:
        timed = "filter(" in answer.query.replace(" ", "") or answer.possible is not None
        for name, marginal in answer.marginals.items():
            if marginal.probs is not None:
                yield from _finite(name, marginal, timed)
            else:
                yield from _continuous(name, marginal, timed, answer.diagnostics.get("chains", 0))
    else:
        if len(history := answer.diagnostics.get("objective", ())):
            yield Panel("objective", partial(_curve, np.asarray(history), "iteration"), wide=True)
        yield from _values(answer, graph)


def _finite(name: str, marginal: Marginal, timed: bool) -> Iterator[Panel]:
    probs, states = np.asarray(marginal.probs), [spell(s) for s in marginal.states or ()]
    if not probs.size:
        return
    if probs.ndim == 1:
        numeric = len(states) > _MOST_BARS and marginal.mean is not None
        yield Panel(
            name,
            partial(_mass, marginal.states, probs) if numeric else partial(_bars, states, probs),
        )
        return
    labels = _labels(marginal, probs.ndim - 1)
    if len(states) != 2 and probs.ndim == 2:
        yield Panel(
            name, partial(_image, probs.T, ticks=(states, labels), limits=(0, 1)), wide=True
        )
    elif len(states) != 2:
        likeliest = _as_matrix(probs.argmax(axis=-1))
        yield Panel(f"{name}: likeliest state", partial(_image, likeliest, states=states))
    elif probs.ndim > 2:
        draw = partial(_image, _as_matrix(probs[..., 1]), limits=(0, 1))
        yield Panel(f"P({name} = {states[1]})", draw)
    elif len(probs) <= _MOST_BARS and not timed:
        names = labels or [str(k) for k in range(len(probs))]
        yield Panel(f"P({name} = {states[1]})", partial(_bars, names, probs[:, 1]))
    else:
        yield Panel(f"P({name} = {states[1]})", partial(_chance_over_time, probs[:, 1]), wide=True)


def _continuous(name: str, marginal: Marginal, timed: bool, chains: int) -> Iterator[Panel]:
    mean, sd = np.asarray(marginal.mean, float), np.asarray(marginal.sd, float)
    quantiles = marginal.quantiles or {}
    low = np.asarray(quantiles.get("0.025", mean - 2 * sd))
    high = np.asarray(quantiles.get("0.975", mean + 2 * sd))
    spread = "95% interval" if quantiles else "mean ± 2 sd"
    if not mean.size:
        return
    if mean.ndim == 0 and marginal.draws is not None:
        draws = np.asarray(marginal.draws, float)
        yield Panel(name, partial(_histogram, draws))
        if chains and len(draws) % chains == 0:
            yield Panel(f"{name}: each chain", partial(_curve, draws.reshape(chains, -1).T, "draw"))
    elif mean.ndim == 0 and sd > 0 and np.allclose([mean - low, high - mean], _NORMAL_95 * sd):
        yield Panel(name, partial(_bell, float(mean), float(sd)))
    elif mean.ndim < 2 and mean.size <= _MOST_BARS and not timed:
        labels = _labels(marginal, 1) or [str(k) for k in range(mean.size)] if mean.ndim else [""]
        yield Panel(
            f"{name}: {spread}", partial(_intervals, labels, *np.atleast_1d(mean, low, high))
        )
    elif mean.ndim == 1:
        yield Panel(f"{name}: {spread}", partial(_band, mean, low, high), wide=True)
    elif mean.ndim == 2 and mean.shape[1] <= _MOST_SERIES and (timed or len(mean) > _MOST_BARS):
        for k in range(mean.shape[1]):
            draw = partial(_band, mean[:, k], low[:, k], high[:, k])
            yield Panel(f"{name}[:, {k}]: {spread}", draw, wide=True)
    else:
        yield Panel(f"{name}: mean", partial(_image, _as_matrix(mean)))
        yield Panel(f"{name}: sd", partial(_image, _as_matrix(sd)))


def _joint(joint: Joint) -> Panel:
    title = ", ".join(joint.variables)
    if joint.states is None:
        ticks = joint.variables, joint.variables
        return Panel("covariance", partial(_image, np.asarray(joint.covariance), ticks=ticks))
    states, probs = [[spell(s) for s in own] for own in joint.states], np.asarray(joint.probs)
    if probs.ndim == 2:
        return Panel(
            f"{joint.variables[0]} (down), {joint.variables[1]}",
            partial(_image, probs, ticks=states),
        )
    return Panel(title, partial(_bars, [", ".join(s) for s in product(*states)], probs.ravel()))


def _values(answer: Answer, graph: FactorGraph) -> Iterator[Panel]:
    """An assignment, parameters or a mean: arrays as pictures, and the rest as text."""
    lines: list[str] = []
    for field in fields_of(answer, graph):
        shape = [len(field.values)] * (len(field.values) > 1) + [len(i) for i in field.indices]
        name = field.name or field.quantity.replace("_", " ")
        if field.quantity == "bounds" or (field.quantity == "log_evidence" and lines):
            continue
        if field.values.size <= 4:
            lines += _as_text(name, field)
        elif field.states is None:
            own = field.indices if len(shape) == len(field.indices) <= 2 else ()
            ticks = [None if axis == range(len(axis)) else list(map(spell, axis)) for axis in own]
            yield _array(name, field.values.reshape(shape), ticks if any(ticks) else (), graph)
    if lines:
        yield Panel("", partial(_text, lines), wide=True, height=0.08 * min(len(lines), 13))


def _array(name: str, values: Array, ticks: Ticks, graph: FactorGraph) -> Panel:
    states = None
    known = graph.by_name[name].domain.states if name in graph.by_name else ()
    if values.dtype.kind == "i" and 0 < len(known) <= _MOST_BARS:
        states, values = [spell(state) for state in known], np.searchsorted(known, values)
    elif values.dtype.kind not in "fi":
        states = [spell(state) for state in known] or sorted({spell(v) for v in values.flat})
        positions = {state: k for k, state in enumerate(states)}
        values = np.array(
            [positions.get(spell(v), np.nan) for v in values.ravel().tolist()]
        ).reshape(values.shape)
    if values.ndim == 1:
        return Panel(name, partial(_steps, values, ticks, states), wide=len(values) > _MOST_BARS)
    return Panel(name, partial(_image, _as_matrix(values), ticks=ticks, states=states))


def _as_text(name: str, field: Field) -> list[str]:
    shown = [
        f"{v:.6g}" if isinstance(v, float) else spell(v) for v in field.values.ravel().tolist()
    ]
    return [f"{shortened(name)} = {shortened(', '.join(shown))}"] if shown else []


def _labels(marginal: Marginal, rank: int) -> list[str] | None:
    """Of the first axis, unless that runs over the rows of a batch."""
    labels = marginal.labels[0] if len(marginal.axes) == rank else None
    return [spell(label) for label in labels] if labels else None


def _as_matrix(values: Array) -> Array:
    return values.reshape(len(values), -1)


def _bars(names: Sequence[str], probs: Floats, axes: Any) -> None:
    shown = np.sort(np.argsort(-probs, kind="stable")[:_MOST_BARS])
    bars = axes.barh(range(len(shown)), probs[shown], color=_INK)
    axes.bar_label(bars, [probability(p) for p in probs[shown]], padding=3, fontsize="small")
    axes.set_yticks(range(len(shown)), [shortened(names[k]) for k in shown])
    axes.set(xlim=(0, 1.25), xticks=[0, 0.5, 1], ylim=(len(shown) - 0.5, -0.5))
    if len(shown) < len(probs):
        axes.set_xlabel(f"the likeliest {len(shown)} of {len(probs):,}")


def _mass(states: Any, probs: Floats, axes: Any) -> None:
    axes.vlines(states, 0, probs, color=_INK)
    axes.set(ylabel="probability", ylim=(0, None))


def _chance_over_time(probs: Floats, axes: Any) -> None:
    _band(probs, np.zeros_like(probs), probs, axes)
    axes.set_ylim(0, 1.02)


def _histogram(draws: Floats, axes: Any) -> None:
    draws = draws[np.isfinite(draws)]
    ends = tuple(np.quantile(draws, [0.001, 0.999])) if len(draws) else None
    axes.hist(draws, 50, range=ends, density=True, color=_INK)
    axes.set_ylabel("density")


def _bell(mean: float, sd: float, axes: Any) -> None:
    z = np.linspace(-4, 4, 200)
    axes.fill_between(mean + sd * z, np.exp(-z * z / 2) / (sd * np.sqrt(2 * np.pi)), color=_INK)
    axes.set(ylabel="density", ylim=(0, None))


def _intervals(names: Sequence[str], mean: Floats, low: Floats, high: Floats, axes: Any) -> None:
    rows = range(len(mean))
    axes.hlines(rows, low, high, color=_INK)
    axes.plot(mean, rows, "o", color=_INK, markersize=4)
    axes.set_yticks(rows, [shortened(name) for name in names])
    axes.set_ylim(len(mean) - 0.5, -0.5)


def _band(mean: Floats, low: Floats, high: Floats, axes: Any) -> None:
    # A long series is drawn by buckets of steps, keeping each one's extremes.
    starts = np.arange(0, len(mean), -(-len(mean) // _MOST_POINTS))
    middle = np.add.reduceat(mean, starts) / np.diff(starts, append=len(mean))
    ends = np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
    axes.fill_between(starts, *ends, color=_INK, alpha=0.25, linewidth=0)
    axes.plot(starts, middle, color=_INK, linewidth=1)
    axes.margins(x=0)


def _curve(values: Floats, across: str, axes: Any) -> None:
    stride = -(-len(values) // _MOST_POINTS)
    axes.plot(range(0, len(values), stride), values[::stride], linewidth=1.5 / values.ndim**2)
    axes.set_xlabel(across)
    axes.locator_params("x", integer=True)


def _steps(values: Array, ticks: Ticks, states: Sequence[str] | None, axes: Any) -> None:
    axes.plot(values, "o" if len(values) <= _MOST_BARS else "-", drawstyle="steps-mid", color=_INK)
    _label(axes.xaxis, ticks[0] if ticks else None)
    if states:
        _label(axes.yaxis, states)


def _label(axis: Any, labels: Sequence[str] | None) -> None:
    """Names the positions along an axis if they are few, and else numbers them."""
    if labels and len(labels) <= _MOST_BARS:
        crowded = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > _LEVEL_CHARACTERS
        slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        axis.set_ticks(range(len(labels)), [shortened(label) for label in labels], **slant)
    else:
        axis.get_major_locator().set_params(integer=True)


def _image(
    values: Array,
    axes: Any,
    ticks: Ticks = (),
    limits: tuple[float, float] | None = None,
    states: Sequence[str] | None = None,
) -> None:
    down, across = ticks or (None, None)
    colours: Any = "viridis"
    if states:
        from matplotlib import colormaps

        colours, limits = colormaps["viridis"].resampled(len(states)), (-0.5, len(states) - 0.5)
    square = max(values.shape) <= 3 * min(values.shape) and not ticks
    image = axes.imshow(values, colours, aspect="equal" if square else "auto", clim=limits)
    bar = axes.figure.colorbar(image, ax=axes, shrink=0.8)
    _label(axes.yaxis, down)
    _label(axes.xaxis, across)
    if states:
        _label(bar.long_axis, states)


def _text(lines: Sequence[str], axes: Any) -> None:
    most = _MOST_BARS // 2
    shown = [*lines[:most], *[f"and {len(lines) - most:,} more"] * (len(lines) > most)]
    axes.text(0, 1, "\n".join(shown), va="top", transform=axes.transAxes)
    axes.set_axis_off()
