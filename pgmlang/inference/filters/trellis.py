"""Exact filtering and smoothing of a finite chain, over sparse stages."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints, starts_of
from pgmlang.base.errors import ImpossibleEvidence, NotApplicable
from pgmlang.graph.variables import Variable
from pgmlang.inference.context import Context
from pgmlang.inference.filters import sweeps
from pgmlang.inference.filters.engine import Filter, Observations, Reader
from pgmlang.inference.filters.factors import Factors, Scope, factors_of, tabulate
from pgmlang.inference.filters.stages import (
    Layout,
    Stage,
    entry_in,
    link_count,
    links_of,
    plan_stages,
)
from pgmlang.inference.filters.sweeps import SMALLEST, Net, Pool
from pgmlang.views.chain import Block, Chain, Slice

_NO_ROWS, _NO_FLAGS = np.zeros((0, 0)), np.zeros(0, bool)
_WORK_AT_ONCE = 3e7  # links
_NUMBERS_AT_ONCE = 1 << 19


def scaled(logs: Floats) -> tuple[Floats, Floats]:
    """Each row less its largest entry, and those."""
    peaks = np.fmax.reduce(logs, axis=1, initial=-np.inf)
    peaks[peaks == -np.inf] = 0
    return logs - peaks[:, None], peaks


def plain_weights(logs: Floats) -> Floats:
    """The weights, with NaN for those that are too small to multiply safely."""
    weights = np.exp(logs)
    if not logs.min(initial=0) >= math.log(SMALLEST):
        weights[(weights < SMALLEST) & (logs > -np.inf)] = np.nan
    return weights


class Slots:
    """A slot for each position of each target, and a column for each state of each slot."""

    def __init__(self, chain: Chain) -> None:
        self.of: dict[Variable, range] = {}
        self.sizes: list[int] = []
        for variable in chain.targets:
            if not variable.domain.finite:
                raise NotApplicable(f"{variable.name} has no finite type")
            width = chain.tracks[variable].width
            self.of[variable] = range(len(self.sizes), len(self.sizes) + width)
            self.sizes += [len(variable.domain.states)] * width
        self.columns = starts_of(np.array(self.sizes, np.int64))

    def watched(self, slice: Slice) -> dict[int, Scope]:
        cells = ((slots, slice.current(variable)) for variable, slots in self.of.items())
        return {slots[position]: (cell,) for slots, own in cells for position, cell in own.items()}

    def whole_belief(self, slice: Slice) -> Layout:
        return Layout(tuple(range(slice.inherited)), slice.kept, self.watched(slice))

    def reader(self, result: Floats) -> Reader:
        def read(variable: Variable) -> dict[str, Array]:
            slots = self.of[variable]
            part = result[:, self.columns[slots.start] : self.columns[slots.stop]]
            return {"probs": part.reshape(len(result), len(slots), len(variable.domain.states))}

        return read


@dataclass(frozen=True)
class Planned:
    factors: Factors
    layout: Layout
    stages: list[Stage]

    def entries(self, scope: Scope) -> int:
        return math.prod(self.factors.sizes[element] for element in scope)

    @cached_property
    def links(self) -> float:
        """The work of one pass: links, outputs and reads."""
        outputs = [self.entries(stage.after) for stage in self.stages]
        links = sum(link_count(stage, self.factors) for stage in self.stages)
        return links + sum(outputs) + len(self.layout.watched) * outputs[-1]

    @cached_property
    def fed_entries(self) -> int:
        """What one step tabulates afresh."""
        terms = (term for group in self.factors.varying.values() for term in group)
        return sum(1 if term.keyed and len(term.scope) < 2 else term.entries for term in terms)


class Trellis:
    """A chain's slices, packed for the kernels. Slot k is read into `columns[k]` onwards.

    A `layout` that watches the cells of each term gives the expected statistics that EM needs.
    """

    def __init__(self, chain: Chain, layout: Callable[[Slice], Layout], columns: Ints) -> None:
        self.chain = chain
        self.columns = columns
        self._layout = layout
        self.planned: list[Planned] = []
        self._packed = 0
        self._plan()
        self.links = max(planned.links for planned in self.planned)
        numbers = max(planned.fed_entries for planned in self.planned) + int(columns[-1]) + 1
        self.steps_at_once = max(
            int(min(_WORK_AT_ONCE / self.links, _NUMBERS_AT_ONCE / numbers)), 1
        )

    def _plan(self) -> None:
        for slice in self.chain.slices[len(self.planned) :]:
            factors, layout = factors_of(slice), self._layout(slice)
            self.planned.append(Planned(factors, layout, plan_stages(factors, layout)))
        self.states = max(planned.entries(planned.layout.kept) for planned in self.planned)

    def pack(self) -> None:
        """Make ready for all the slices that the chain has by now."""
        if self._packed < len(self.chain.slices):
            self._plan()
            self.net, self._scales = _packed(self.planned, self.columns)
            self.layers = int(
                (self.net.stages[:, sweeps.OUTPUT] + self.net.stages[:, sweeps.SIZE]).max()
            )
            self._tables = max(len(p.factors.varying) + len(p.layout.priors) for p in self.planned)
            self._packed = len(self.planned)

    def pool(self, block: Block, reserved: int = 0) -> tuple[Pool, float]:
        """A block's tables after `reserved` entries, and the log of what they were scaled by."""
        self.pack()
        at = np.zeros((len(block.kinds), self._tables), np.int64)
        parts, used, log_scale = [np.zeros(reserved)], reserved, self._scales[block.kinds].sum()
        for slice, steps in block.groups():
            frames = block.frames[steps]
            for number, terms in enumerate(factors_of(slice).varying.values()):
                table = tabulate(terms, frames)
                logs, peaks = scaled(table.logs)
                rows = np.arange(len(frames)) if table.rows is None else table.rows
                at[steps, number] = used + rows * logs.shape[1]
                parts.append(logs.ravel())
                used, log_scale = used + logs.size, log_scale + peaks[rows].sum()
        logs = np.concatenate(parts)
        return Pool(block.kinds, at, plain_weights(logs), logs), float(log_scale)

    def forwards(
        self,
        pool: Pool,
        frames: Floats,
        belief: Floats,
        in_logs: bool,
        maximise: bool = False,
        history: tuple[Floats, Bools] = (_NO_ROWS, _NO_FLAGS),
        result: Floats = _NO_ROWS,
    ) -> tuple[float, bool]:
        """Advance `belief` in place. Returns the log weight, and whether it is now in logs."""
        sweep, work = sweeps.forwards.sized(self.work(pool)), np.empty((2, self.layers))
        weight, in_logs, done = sweep(
            self.net, pool, belief, in_logs, maximise, work, *history, result
        )
        if weight != weight:
            raise self.planned[pool.kinds[done]].factors.fault(frames[done])
        return float(weight), bool(in_logs)

    def work(self, pool: Pool) -> float:
        """What decides whether kernels are compiled: the whole run's work, where that is known."""
        return 6 * (self.links + 10) * (self.chain.steps if len(pool.kinds) > 1 else 1)


def _packed(plans: Sequence[Planned], columns: Ints) -> tuple[Net, Floats]:
    """The net, and for each slice the log of what its links were scaled by."""
    kinds, scales = [], np.zeros(len(plans))
    stages: list[tuple[int, ...]] = []
    starts, entries, labels, inputs, logs = [], [], [], [], []
    reads: list[tuple[int, int, int]] = []
    rows = links = labelled = 0
    for kind, planned in enumerate(plans):
        sizes, layout = planned.factors.sizes, planned.layout
        varying = [*planned.factors.varying, *layout.priors]
        read_at: dict[int, list[int]] = {}
        for slot, scope in layout.watched.items():
            holders = (k for k, s in enumerate(planned.stages) if set(scope).issubset(s.after))
            read_at.setdefault(max(holders), []).append(slot)
        first, count = len(stages), len(planned.stages)
        kinds.append((first, first + count, first + min(read_at, default=count - 1)))
        before, after = 0, planned.entries(layout.inherited)
        for number, stage in enumerate(planned.stages):
            own_starts, own_inputs, own_logs = links_of(stage, planned.factors)
            own_logs, peak = scaled(own_logs[None])
            scales[kind] += peak[0]
            outputs, slots = np.arange(len(own_starts)), read_at.get(number, [])
            size, table = len(outputs) - 1, -1 if stage.varying is None else stage.varying
            stages.append((rows, before, after, size, table, len(reads), len(reads) + len(slots)))
            starts.append(own_starts + links)
            inputs.append(own_inputs.astype(np.uint32))
            logs.append(own_logs[0])
            scope = () if stage.varying is None else varying[table]
            entries.append(entry_in(scope, stage.after, sizes, outputs).astype(np.int32))
            for slot in slots:
                reads.append((labelled, slot, int(columns[slot])))
                found = entry_in(layout.watched[slot], stage.after, sizes, outputs)
                labels.append(found.astype(np.int32))
                labelled += len(outputs)
            rows, links, before, after = (
                rows + size + 1,
                links + len(own_inputs),
                after,
                after + size,
            )
    every_read, every_log = np.array(reads, np.int64).reshape(-1, 3), np.concatenate(logs)
    every_read[:, sweeps.LABELS] += rows
    joined = np.concatenate(starts), np.concatenate(entries + labels), np.concatenate(inputs)
    tables = np.array(kinds), np.array(stages), every_read, *joined
    return Net._make((*tables, plain_weights(every_log), every_log)), scales


class Forwards(Filter[tuple[Floats, bool]]):
    """The belief is one table over all that a step keeps, and whether that holds logs."""

    def __init__(self, chain: Chain) -> None:
        super().__init__(chain)
        self.slots = Slots(chain)
        self.trellis = Trellis(chain, self.slots.whole_belief, self.slots.columns)
        self.steps_at_once = self.trellis.steps_at_once

    def start(self, context: Context) -> tuple[Floats, bool]:
        return np.ones(1), False

    def advance(
        self, belief: tuple[Floats, bool], block: Block, context: Context
    ) -> tuple[tuple[Floats, bool], float, Reader]:
        pool, log_scale = self.trellis.pool(block)
        table = np.zeros(self.trellis.states)
        table[: len(belief[0])] = belief[0]
        result = np.zeros((len(block.kinds), self.slots.columns[-1]))
        weight, in_logs = self.trellis.forwards(pool, block.frames, table, belief[1], result=result)
        return (table, in_logs), weight + log_scale, self.slots.reader(result)


class Smoother:
    """A pass forwards that keeps every belief, and the ways back."""

    def __init__(
        self, trellis: Trellis, observations: Observations, context: Context, maximise: bool = False
    ) -> None:
        self._trellis, self._observations, self._context = trellis, observations, context
        self._maximise = maximise
        chain = trellis.chain
        self._history = np.empty((chain.steps, trellis.states))
        self._logged = np.empty(chain.steps, bool)
        belief, in_logs = np.full(trellis.states, 0.0 if maximise else 1.0), maximise
        self.log_weight = 0.0
        for block in chain.blocks(observations, trellis.steps_at_once):
            context.checkpoint(block.start / chain.steps / 2)
            pool, log_scale = trellis.pool(block)
            history = self._kept(slice(block.start, block.start + len(block.kinds)))
            weight, in_logs = trellis.forwards(
                pool, block.frames, belief, in_logs, maximise, history
            )
            self.log_weight += weight + log_scale
            if weight == -np.inf:
                raise ImpossibleEvidence("the evidence is impossible")
        planned = trellis.planned[chain.kinds[-1]]
        belief = belief[: planned.entries(planned.layout.kept)]
        self._last = np.exp(belief) if in_logs else belief

    def _kept(self, steps: slice) -> tuple[Floats, Bools]:
        return self._history[steps], self._logged[steps]

    def _pools(self, most: int) -> Iterator[tuple[Pool, slice]]:
        chain = self._trellis.chain
        for block in chain.blocks(self._observations, most, backwards=True):
            self._context.checkpoint(1 - block.start / chain.steps / 2)
            yield self._trellis.pool(block)[0], slice(block.start, block.start + len(block.kinds))

    def posteriors(self) -> Floats:
        """[step, column]: the joint posterior of the cells of each slot."""
        trellis = self._trellis
        result = np.zeros((trellis.chain.steps, trellis.columns[-1]))
        posterior, work = np.resize(self._last, trellis.states), np.empty((2, trellis.layers))
        for pool, steps in self._pools(trellis.steps_at_once):
            sweep = sweeps.backwards.sized(trellis.work(pool))
            sweep(trellis.net, pool, posterior, work, *self._kept(steps), result[steps])
        return result

    def paths(self, count: int) -> Array:
        """[step, slot, path]: the states in the best path, or in paths drawn from the posterior."""
        trellis, maximise, generator = self._trellis, self._maximise, self._context.generator()
        paths = np.zeros((trellis.chain.steps, len(trellis.columns) - 1, count), np.int32)
        states = np.array([self._last.argmax()])
        if not maximise:
            states = generator.choice(len(self._last), count, p=self._last / self._last.sum())
        depth, layers = (
            max(len(planned.stages) for planned in trellis.planned),
            np.empty(trellis.layers),
        )
        most = min(trellis.steps_at_once, _NUMBERS_AT_ONCE // (depth * count))
        for pool, steps in self._pools(most):
            uniforms = generator.random((0 if maximise else len(pool.kinds), depth, count))
            sweep = sweeps.trace_paths.sized(trellis.work(pool) + 20 * paths.size * depth)
            sweep(
                trellis.net,
                pool,
                states,
                maximise,
                uniforms,
                layers,
                *self._kept(steps),
                paths[steps],
            )
        return paths
