"""Moves a sequence of switches with a Gaussian part integrated out, in time linear in its length.

A switch changes only a few coefficients. What lies ahead of them comes as a message from a
backward information filter, and what lies behind from a forward one that follows the sweep
(Gerlach, Carter and Kohn, 2000).

A front is a square of precisions with the linear coefficients as one more column, in a flat array.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints, join, starts_of
from pgmlang.base.errors import NotApplicable
from pgmlang.base.kernel import kernel_with
from pgmlang.codegen.function import Function
from pgmlang.codegen.natives import invoke
from pgmlang.codegen.writer import Writer
from pgmlang.expr.build import gather
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.families import Weight, rows_of
from pgmlang.graph.tables import Scopes
from pgmlang.inference.gibbs.gaussian import JointGaussian
from pgmlang.inference.gibbs.packing import packed, part
from pgmlang.inference.hybrid.fronts import fronts_of
from pgmlang.inference.hybrid.integrals import COEFFICIENTS, WORK, Integral, centre, region
from pgmlang.inference.hybrid.switches import accepts, other_state
from pgmlang.inference.sampling.blocks import Block, Move, function_at, move_kernel
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.sites import Sites
from pgmlang.views.density.local import Blankets, each_row
from pgmlang.views.density.view import DensityView

_SHORTEST = 8  # switches
_MOST_NUMBERS = 2e7  # in the messages
(
    _INTEGRAL, _SIZES, _PAIRS, _FIRSTS, _COUNTS, _CHANGE_START, _CHANGED, _SLOT_START, _SLOTS,
    _ARRIVAL_START, _ARRIVALS, _DEPARTURE_START, _DEPARTURES, _ONES, _OTHERS, _PLACES, _ELEMENTS,
) = range(17)  # fmt: skip
_arithmetic = kernel_with(no_cpython_wrapper=True, _nrt=False, fastmath={"contract"})


@dataclass(eq=False)
class SwitchSequence(Block):
    """Each switch in turn is offered another state, and then an exchange with the next one.

    The integral's block must follow, since this leaves the integrated variables stale.
    """

    reason: str
    steps: float
    functions: tuple[Function, ...]
    numbers: Floats
    ints: Ints
    room: int
    algorithm = "collapsed_gibbs"

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        reals = np.append(self.numbers, self.steps)
        return Move(_pass_along, self.functions, reals, self.ints, np.zeros(self.room))


def switch_sequence(
    posterior: Posterior, integral: Integral, chosen: Bools, widest: float
) -> SwitchSequence | None:
    """The block, if the part is Gaussian and no front holds over the share `widest` of it."""
    block, graph, sites = integral.block, posterior.graph, Sites(posterior.graph, chosen)
    if not isinstance(block, JointGaussian) or len(sites.elements) < _SHORTEST:
        return None
    terms = [Weight(plate, "energy", amount, None) for plate, _, amount in integral.additions]
    read = (graph.variable_of(n.first) for term in terms for n in variables_read(term.value))
    if any(variable.role == "deterministic" for variable in read):
        return None
    shares = np.zeros(graph.element_count)
    for variable in graph.variables_among(join([sites.elements, block.elements])):
        shares[variable.ids.ravel()] = (np.arange(variable.size) + 0.5) / variable.size
    order, count = shares[sites.elements].argsort(kind="stable"), len(sites.elements)
    following = np.arange(count) + np.append(np.diff(sites.firsts) == 0, False)
    pairs = np.stack([sites.elements[order], sites.elements[following[order]]], axis=1)
    distinct = np.stack([np.ones(count, bool), pairs[:, 0] != pairs[:, 1]], axis=1)
    scopes = Scopes(starts_of(distinct.sum(axis=1)), pairs[distinct])
    try:
        blankets = Blankets(terms, graph.element_count, scopes)
    except NotApplicable:
        return None
    slots = [
        rows_of(term).column(addition.slot).astype(np.int64)
        for term, addition in zip(terms, integral.additions, strict=True)
    ]
    offsets = starts_of(np.array(list(map(len, slots))))
    changed = Scopes(blankets.start, join(slots)[offsets[blankets.which] + blankets.rows])
    nodes = np.arange(len(block.elements))
    ends = np.stack([join([block.columns.owners, nodes]), join([block.columns.elements, nodes])])
    fronts = fronts_of(changed, np.unique(join(slots)), ends, shares[block.elements])
    size = fronts.width * (fronts.width + 1)
    if fronts.width > widest * len(nodes) or count * size > _MOST_NUMBERS:
        return None
    density = DensityView(integral.rest, posterior.observed)
    local, amounts = density.local(scopes), _amounts(terms, blankets)
    functions = block.function, density.log_density, local, amounts
    lists = changed, fronts.slots, fronts.arrivals, fronts.departures
    ints = packed(
        integral.ints, np.array([fronts.width, len(block.columns.elements)]), pairs.ravel(),
        sites.firsts[order], sites.counts[order],
        *(array for each in lists for array in (each.start, each.elements)),
        *ends, fronts.places, block.elements,
    )  # fmt: skip
    room = integral.regions[-1] + 2 * len(changed.elements) + (count + 3) * size
    room += max(function.work_size for function in functions)
    reason = f"{posterior.names(chosen)} by changes and exchanges of states, in one pass"
    steps = 4 * block.steps + 30 * len(changed.elements)
    steps += count * (size * (fronts.width + 6) + 4 * local.steps)
    return SwitchSequence(reason, steps, functions, sites.numbers, ints, int(room))


def _amounts(terms: list[Weight], blankets: Blankets) -> Function:
    """It writes what each row that the stage `index` reaches adds to its slot."""
    writer = Writer(every_row=False)
    amounts = writer.window("result", 0, (len(blankets.rows),))
    for term, entry in each_row(writer, terms, blankets):
        assert isinstance(term, Weight)
        entry.interval = 0, len(blankets.rows) - 1
        writer.assign(gather(amounts, [writer.held(entry)]), term.value)
    return writer.finish()


@_arithmetic
def _add(ints: Ints, state: Floats, slot: int, amount: float, front: Floats) -> None:
    """Add to a coefficient. As in `log_integral`, nodes are measured from where the state is."""
    width, products = part(ints, _SIZES)[0], part(ints, _SIZES)[1]
    one, other, places = part(ints, _ONES)[slot], part(ints, _OTHERS)[slot], part(ints, _PLACES)
    row, other_row = places[one] * (width + 1), places[other] * (width + 1)
    if slot >= products:
        front[row + width] += amount
        return
    front[row + places[other]] -= amount
    front[other_row + places[one]] -= amount
    front[row + width] += amount * state[part(ints, _ELEMENTS)[other]]
    front[other_row + width] += amount * state[part(ints, _ELEMENTS)[one]]


@_arithmetic
def _add_stage(ints: Ints, state: Floats, stage: int, values: Floats, front: Floats) -> None:
    start, slots = part(ints, _SLOT_START), part(ints, _SLOTS)
    for at in range(start[stage], start[stage + 1]):
        _add(ints, state, slots[at], values[slots[at]], front)


@_arithmetic
def _add_changes(
    ints: Ints, state: Floats, stage: int, old: Floats, new: Floats, front: Floats
) -> None:
    start, slots = part(ints, _CHANGE_START), part(ints, _CHANGED)
    for at in range(start[stage], start[stage + 1]):
        if new[at] != old[at]:
            _add(ints, state, slots[at], new[at] - old[at], front)


@_arithmetic
def _eliminate(front: Floats, width: int, place: int, lowest: int) -> None:
    """Integrate a node out of the places from `lowest` on."""
    own = front[place * (width + 1) + lowest : (place + 1) * (width + 1)]
    inverse = 1 / front[place * (width + 1) + place]
    for other in range(lowest, width):
        weight, at = own[other - lowest] * inverse, np.uint64(other * (width + 1) + lowest)
        if weight != 0 and other != place:
            for column in range(np.uint64(len(own))):
                front[at + column] -= weight * own[column]


@_arithmetic
def _remove(front: Floats, width: int, start: Ints, places: Ints, stage: int) -> None:
    for at in range(start[stage], start[stage + 1]):
        place = places[at]
        _eliminate(front, width, place, 0)
        for other in range(width):
            front[other * (width + 1) + place] = front[place * (width + 1) + other] = 0.0
        front[place * (width + 1) + width] = 0.0


@_arithmetic
def _log_integral(front: Floats, width: int) -> float:
    """It uses the front up."""
    total = 0.0
    for place in range(width):
        precision, linear = front[place * (width + 2)], front[place * (width + 1) + width]
        if not 0 < precision < np.inf:
            return -np.inf
        total += linear * linear / precision - np.log(precision)
        _eliminate(front, width, place, place + 1)
    return 0.5 * total


@_arithmetic
def _join(front: Floats, ahead: Floats, vacant: Floats, width: int, whole: Floats) -> None:
    """A vacant place gets a precision of 1, which leaves the integral as it is."""
    for at in range(len(whole)):
        whole[at] = front[at] + ahead[at]
    for place in range(width):
        whole[place * (width + 2)] += vacant[place]


@move_kernel
def _mark(vacant: Floats, start: Ints, places: Ints, stage: int, value: float) -> None:
    for at in range(start[stage], start[stage + 1]):
        vacant[places[at]] = value


@move_kernel
def _filter_backwards(ints: Ints, state: Floats, values: Floats, messages: Floats) -> None:
    """For each stage, what all the later ones say about its front."""
    width = part(ints, _SIZES)[0]
    size = width * (width + 1)
    for stage in range(len(part(ints, _FIRSTS)) - 1, 0, -1):
        earlier = messages[(stage - 1) * size : stage * size]
        for at in range(size):
            earlier[at] = messages[stage * size + at]
        _add_stage(ints, state, stage, values, earlier)
        _remove(earlier, width, part(ints, _ARRIVAL_START), part(ints, _ARRIVALS), stage)


@move_kernel
def _rest(
    functions: Any, stage: int, amounts: Floats, work: Floats, state: Floats, stream: Array
) -> float:
    """The terms that a stage's switches reach. It also sets their `amounts`."""
    rest = invoke(function_at(functions, 2), state, work, work, work, stream, stage)
    return rest + invoke(function_at(functions, 3), state, work, amounts, work, stream, stage)


@move_kernel
def _pass_along(
    functions: Any,
    numbers: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    integral, pairs, width = part(ints, _INTEGRAL), part(ints, _PAIRS), part(ints, _SIZES)[0]
    stages, size, changes = len(pairs) // 2, width * (width + 1), len(part(ints, _CHANGED))
    own, values = memory[part(integral, 0)[-1] :], region(integral, memory, COEFFICIENTS)
    front, whole, vacant = own[:size], own[size : 2 * size], own[2 * size : 3 * size]
    messages, own = own[3 * size : (3 + stages) * size], own[(3 + stages) * size :]
    old, new, work = own[:changes], own[changes : 2 * changes], own[2 * changes :]
    fill = function_at(functions, 0)
    centre(fill, integral, memory, state, stream)
    invoke(function_at(functions, 1), state, work, work, work, stream, 0)
    invoke(fill, state, values, values, region(integral, memory, WORK), stream, 0)
    _filter_backwards(ints, state, values, messages)
    for at in range(size):
        front[at], vacant[at] = 0.0, 1.0
    for stage in range(stages):
        ahead, element = messages[stage * size : (stage + 1) * size], pairs[2 * stage]
        _mark(vacant, part(ints, _ARRIVAL_START), part(ints, _ARRIVALS), stage, 0.0)
        _add_stage(ints, state, stage, values, front)
        _join(front, ahead, vacant, width, whole)
        height = _log_integral(whole, width) + _rest(functions, stage, old, work, state, stream)
        for turn in range(2):
            partner, held = pairs[2 * stage + turn], state[element]
            first, count = part(ints, _FIRSTS)[stage], part(ints, _COUNTS)[stage]
            offer = state[partner] if turn else other_state(numbers, first, count, held, stream)
            if offer == held:
                continue
            state[partner], state[element] = held, offer
            offered = _rest(functions, stage, new, work, state, stream)
            if offered > -np.inf:
                _join(front, ahead, vacant, width, whole)
                _add_changes(ints, state, stage, old, new, whole)
                offered += _log_integral(whole, width)
            if accepts(height, offered, stream):
                _add_changes(ints, state, stage, old, new, front)
                height, old, new = offered, new, old
            else:
                state[partner], state[element] = offer, held
                invoke(function_at(functions, 2), state, work, work, work, stream, stage)
        _remove(front, width, part(ints, _DEPARTURE_START), part(ints, _DEPARTURES), stage)
        _mark(vacant, part(ints, _DEPARTURE_START), part(ints, _DEPARTURES), stage, 1.0)
    return float(numbers[-1])
