"""A filter that is fed one step at a time."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmlang.api.given import read_value
from pgmlang.api.opening import Request, open_stream
from pgmlang.base.arrays import Floats, Shape
from pgmlang.base.errors import EvidenceError, ImpossibleEvidence, OptionError, listing, near_miss
from pgmlang.expr.nodes import Data
from pgmlang.graph.answers import Marginal, Marginals, combine_answers
from pgmlang.graph.queries import Target
from pgmlang.graph.variables import Axis
from pgmlang.inference.context import Context
from pgmlang.inference.filters.engine import Reader
from pgmlang.lowering.horizon import Timed
from pgmlang.report.presented import Answer, presented
from pgmlang.views.chain import Block, Feed

if TYPE_CHECKING:
    from pgmlang.api.model import Model

MAX_FORECAST = 100_000
_PLAIN_NUMBERS = (float, np.float64, int)


def check_forecast(steps: int) -> None:
    if not isinstance(steps, int | np.integer) or not 1 <= steps <= MAX_FORECAST:
        allowed = f"at least 1 and at most {MAX_FORECAST:,}"
        raise OptionError(f"a forecast takes a whole number of steps, {allowed}, not {steps!r}")


class Stream:
    """Made by `Model.stream`. It holds one belief, so its memory does not grow.

    `time` is the number of steps so far, and `series` are the names that `update` takes.
    """

    def __init__(self, model: "Model", request: Request, seed: int | None) -> None:
        self._model, self._request = model, request
        self._context = Context(request.budget, seed)
        self.time = 0
        self.log_evidence = 0.0
        self.reshape({})

    def reshape(self, shapes: Mapping[str, Shape]) -> None:
        """Before the first step, give the shapes of series whose sizes no data has bound."""
        self._opened = opened = open_stream(self._model, self._request, shapes)
        self.plan, self.series = opened.plan, opened.series
        self.awaits_shapes = opened.guessed
        self._filter, self._chain, self._framer = (
            opened.step.filter,
            opened.step.chain,
            opened.framer,
        )
        self._belief, self._memory = self._filter.start(self._context), self._framer.empty
        self._writers = {
            name: _writer(s, self._framer.now[name]) for name, s in self.series.items()
        }
        self._blocks: dict[Any, Block] = {}
        self._settled: Block | None = None  # once every step is of one kind
        tested = {f.name for f in self._chain.feeds.all if f.name.startswith("missing(")}
        self._inputs = [
            feed
            for feed in self._chain.feeds.all
            if isinstance(feed.source, Data) and not {feed.name, f"missing({feed.name})"} & tested
        ]
        observable = {variable.name for variable in self.plan.problem.online or ()}
        self._loaded = {n: s.loaded() for n, s in self.series.items() if n not in observable}
        targets, query = self.plan.problem.reported, self.plan.problem.query
        self._targets = lambda: targets
        self._stamp = opened.step.estimate.quality, query.name, query.text, self.plan.algorithm

    def update(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> Answer:
        """Take one step, and return the belief after it. What is left out is unobserved.

        If this raises an error, the stream is as it was.
        """
        values = more if values is None else {**values, **more}
        if not self.time and self.awaits_shapes:
            self.reshape(
                {name: np.shape(value) for name, value in values.items() if value is not None}
            )
        belief, memory, log_weight, read = self._step(self._belief, self._memory, self.time, values)
        total = self.log_evidence + log_weight
        answer = self._answer(belief, read, total)
        self._belief, self._memory, self.log_evidence = belief, memory, total
        self.time += 1
        return answer

    def forecast(
        self, steps: int = 1, inputs: Mapping[str, Any] | None = None, /, **more: Any
    ) -> Answer:
        """The targets at each of the next steps, with nothing more observed. The stream stays put.

        Each input has a value for each of those steps.
        """
        check_forecast(steps)
        inputs = {**(inputs or {}), **more}
        for name, values in inputs.items():
            if not hasattr(values, "__len__") or len(values) != steps:
                raise EvidenceError(f"{name} needs a value for each of the {steps:,} steps")
        belief, memory, answers = self._belief, self._memory, []
        rows = {name: list(values) for name, values in inputs.items()}
        for ahead in range(steps):
            given, time = {name: values[ahead] for name, values in rows.items()}, self.time + ahead
            belief, memory, _, read = self._step(belief, memory, time, given, steps - ahead)
            answers.append(self._answer(belief, read, None))
            answers[-1].marginals = dict(answers[-1].marginals or {})
        answer = combine_answers(answers, np.array)
        for marginal in (answer.marginals or {}).values():
            marginal.axes = (Axis(steps), *marginal.axes)
        return presented(answer, self._opened.step.problem.graph)

    def _step(
        self,
        belief: Any,
        memory: Floats,
        time: int,
        values: Mapping[str, Any],
        left: float = math.inf,
    ) -> tuple[Any, Floats, float, Reader]:
        """`left` counts this step and those that will follow it."""
        memory = self._framer.shifted(memory, time)
        for name, value in values.items():
            (self._writers.get(name) or self._refuse(name))(memory, value)
        for name, loaded in self._loaded.items():
            if name not in values and loaded is not None and time < len(loaded):
                memory[self._framer.now[name]] = loaded[time].ravel()
        frame = self._framer.frame(memory, time)
        block = self._settled or self._block(time, frame)
        if self._inputs:
            self._insist_on_inputs(memory, frame, time, left)
        block.start, block.frames = time, frame[None]
        belief, log_weight, read = self._filter.advance(belief, block, self._context)
        if not log_weight > -math.inf:
            seen = listing([f"{name} = {value}" for name, value in values.items()]) or "any step"
            raise ImpossibleEvidence(f"at time {time}, {seen} is impossible after what came before")
        return belief, memory, log_weight, read

    def _refuse(self, name: str) -> Any:
        hint = (
            near_miss(str(name), self.series)
            or f"it takes {listing(list(self.series)) or 'nothing'}"
        )
        raise EvidenceError(f"the stream has no series '{name}'", hint=hint)

    def _block(self, time: int, frame: Floats) -> Block:
        chain, opened = self._chain, self._opened
        if time >= opened.length:
            hint = "for no limit, let the length be a size that data binds, as in data y[T]: real"
            raise EvidenceError(f"the model ends after {opened.length:,} steps", hint=hint)
        holds = chain.holding(frame[None])[0].tolist() if chain.conditions else []
        turn = chain.turn_of(min(time, opened.steady))
        key = turn, *holds
        if key not in self._blocks:
            kinds = np.array([chain.kind_at(chain.turns[turn], holds)])
            self._blocks[key] = Block(time, chain.slices, kinds, frame[None])
        is_last = time == self.time and turn == chain.turn_of(opened.steady)
        if is_last and not holds and opened.length == math.inf:
            self._settled = self._blocks[key]
        return self._blocks[key]

    def _insist_on_inputs(self, memory: Floats, frame: Floats, time: int, left: float) -> None:
        """An input is asked for at its own time, when it can still be given."""
        for feed in self._inputs:
            lag = self._framer.lags.get(feed, 0)
            value = memory[self._framer.now[feed.name]] if lag else frame[feed.columns]
            if math.isnan(value.sum()) and lag < left and self._reads(feed, time + lag, frame, lag):
                hint = f"it is an input, with no distribution; give it as {feed.name}=..."
                raise EvidenceError(
                    f"the step at time {time} needs a value for {feed.name}", hint=hint
                )

    def _reads(self, feed: Feed, time: int, frame: Floats, lag: int) -> bool:
        chain = self._chain
        holds = dict(zip(chain.conditions, chain.holding(frame[None])[0], strict=True))
        for placed in chain.placed:
            parts = [placed.condition] if placed.condition else []
            if lag or not placed.condition or holds[placed.condition]:
                parts += placed.term.arguments
            if min(time, self._opened.steady) in placed.times and any(
                feed in p.free for p in parts
            ):
                return True
        return False

    def _answer(self, belief: Any, read: Reader, log_evidence: float | None) -> Answer:
        quality, name, query, algorithm = self._stamp
        filter = self._filter
        return Answer(
            filter.quality(belief) or quality,
            filter.converged(belief),
            Marginals(self._targets, partial(self._marginal, read)),
            log_evidence=log_evidence,
            diagnostics=filter.diagnostics(belief),
            name=name,
            query=query,
            algorithms=[algorithm],
        )

    def _marginal(self, read: Reader, target: Target) -> Marginal:
        variable, track = target.variable, self._chain.tracks[target.variable]
        arrays = {
            key: array[0].reshape(track.inner_shape + array.shape[2:]).copy()
            for key, array in read(variable).items()
            if key != "covariance" or track.inner_shape
        }
        axes = tuple(variable.axes[axis] for axis in track.inner_axes)
        return self._opened.step.marginal(variable, axes, arrays)

    def __repr__(self) -> str:
        return f"<Stream of {self.plan.query} by {self.plan.algorithm}, at time {self.time:,}>"


def _writer(series: Timed, places: slice) -> Callable[[Floats, Any], None]:
    """What checks one step's value and puts it in a memory. Plain real numbers go straight in."""
    shape, is_real = tuple(axis.size for axis in series.axes), series.domain.kind == "real"
    is_vector, isfinite = is_real and len(shape) == 1, math.isfinite

    def write(memory: Floats, value: Any) -> None:
        kind = type(value)
        if kind is np.ndarray and is_vector and value.shape == shape:
            value, kind = value.tolist(), list
        try:
            if is_vector and kind in (list, tuple) and len(value) == shape[0]:
                if isfinite(sum(value)):
                    memory[places] = value
                    return
            elif is_real and not shape and kind in _PLAIN_NUMBERS and isfinite(value):
                memory[places.start] = value
                return
        except (TypeError, OverflowError):
            pass  # a gap or a slip, which the general reader words
        memory[places] = read_value(series.name, series.domain, series.axes, value)

    return write
