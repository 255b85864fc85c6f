"""Moves over unconstrained coordinates: the No-U-Turn sampler, a random walk, and leaps.

The first two see coordinates through a metric: a scale for each, and a few stretched directions.
A move's `memory` holds some numbers, rows as long as the position, and the parts that `layout`
locates.
"""

from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.kernel import kernel, kernel_with
from pgmlang.codegen.linear import dot
from pgmlang.codegen.natives import invoke, shifted
from pgmlang.codegen.variates import normal, uniform
from pgmlang.inference.sampling.blocks import function_at, move_kernel

DEEPEST = 10
_DIVERGENT = 1000.0  # an error in the energy
_FAR = 8.0  # from a mode, as a mean square of standard deviations

# The numbers at the start of `memory`.
LOG_DENSITY, STEP, LOG_STEP_SUM, ACCEPTANCE_WANTED, STEPS_EACH, NUMBERS = 0, 1, 2, 3, 4, 8
# Its rows. An end of a trajectory is three: position, momentum and whitened gradient.
POSITION, GRADIENT, SCALES, _SPARE, _OFFER, _SUM, _SUBSUM, _ENDS, _CHECKPOINTS = *range(8), 13
ROWS = _CHECKPOINTS + 2 * DEEPEST
# In `layout`: sizes, and places in `memory`. The ids of the recorded elements follow, of which the
# first `SHARED` are exchanged with the chain's state.
SIZE, SHARED, HISTORY_ROWS, OWN_STATE, WORK, DIRECTIONS, HISTORY, RECORDED = range(8)
# In `marks`.
RANK, DEPTH, FRESH, WARMED, DIVERGENCES, GRADIENTS, MARKS = range(7)

_helper = kernel_with(no_cpython_wrapper=True, _nrt=False, fastmath={"reassoc", "contract", "nsz"})


@_helper
def _row(memory: Floats, size: int, row: int) -> Floats:
    return shifted(memory, NUMBERS + row * size)


@_helper
def _copy(target: Floats, source: Floats, size: int) -> None:
    for at in range(size):
        target[at] = source[at]


@_helper
def _add(target: Floats, factor: float, source: Floats, size: int) -> None:
    for at in range(size):
        target[at] += factor * source[at]


@_helper
def _stretch(vector: Floats, directions: Floats, rank: int, size: int) -> None:
    """The directions are orthonormal, and each is followed by its stretch less 1."""
    for number in range(rank):
        direction = shifted(directions, number * (size + 1))
        _add(vector, direction[size] * dot(direction, vector, size), direction, size)


@_helper
def _drift(
    position: Floats, step: float, momentum: Floats, layout: Ints, memory: Floats, rank: int
) -> None:
    size = layout[SIZE]
    scales, velocity = _row(memory, size, SCALES), momentum
    if rank:
        velocity = _row(memory, size, _SPARE)
        _copy(velocity, momentum, size)
        _stretch(velocity, shifted(memory, layout[DIRECTIONS]), rank, size)
    for at in range(size):
        position[at] += step * scales[at] * velocity[at]


@_helper
def _whiten(force: Floats, gradient: Floats, layout: Ints, memory: Floats, rank: int) -> None:
    size = layout[SIZE]
    scales = _row(memory, size, SCALES)
    for at in range(size):
        force[at] = scales[at] * gradient[at]
    _stretch(force, shifted(memory, layout[DIRECTIONS]), rank, size)


@move_kernel
def _evaluate(
    functions: Any, layout: Ints, memory: Floats, position: Floats, stream: Array, whole: int
) -> float:
    own, work = shifted(memory, layout[OWN_STATE]), shifted(memory, layout[WORK])
    gradient = _row(memory, layout[SIZE], GRADIENT)
    return invoke(function_at(functions, 0), own, position, gradient, work, stream, whole)


@move_kernel
def _locate(functions: Any, layout: Ints, memory: Floats, stream: Array) -> None:
    """Find the position of the move's own state, and the density there."""
    own, work = shifted(memory, layout[OWN_STATE]), shifted(memory, layout[WORK])
    position = _row(memory, layout[SIZE], POSITION)
    invoke(function_at(functions, 1), own, work, position, work, stream, 0)
    memory[LOG_DENSITY] = _evaluate(functions, layout, memory, position, stream, 1)


@move_kernel
def _enter(
    functions: Any, layout: Ints, memory: Floats, marks: Ints, state: Floats, stream: Array
) -> bool:
    """Catch up with other blocks' changes, and say whether the density is finite here."""
    own, same = shifted(memory, layout[OWN_STATE]), marks[FRESH] == 1
    for at in range(RECORDED, RECORDED + layout[SHARED]):
        same &= own[layout[at]] == state[layout[at]]
        own[layout[at]] = state[layout[at]]
    if not same:
        _locate(functions, layout, memory, stream)
    marks[FRESH] = memory[LOG_DENSITY] > -np.inf
    return bool(marks[FRESH])


@move_kernel
def _leave(functions: Any, layout: Ints, memory: Floats, state: Floats, stream: Array) -> None:
    own, position = shifted(memory, layout[OWN_STATE]), _row(memory, layout[SIZE], POSITION)
    memory[LOG_DENSITY] = _evaluate(functions, layout, memory, position, stream, 1)
    for at in range(RECORDED, RECORDED + layout[SHARED]):
        state[layout[at]] = own[layout[at]]


@move_kernel
def _learn(layout: Ints, memory: Floats, marks: Ints, acceptance: float) -> None:
    """Nudge the step size, and note the position, the gradient and the recorded elements."""
    size, recorded = layout[SIZE], len(layout) - RECORDED
    slot = marks[WARMED] % layout[HISTORY_ROWS]
    noted = shifted(memory, layout[HISTORY] + slot * (2 * size + recorded))
    _copy(noted, _row(memory, size, POSITION), 2 * size)
    for at in range(recorded):
        noted[2 * size + at] = memory[layout[OWN_STATE] + layout[RECORDED + at]]
    marks[WARMED] += 1
    gain = (acceptance - memory[ACCEPTANCE_WANTED]) * 1.5 / np.sqrt(marks[WARMED])
    memory[STEP] = min(max(memory[STEP] * np.exp(gain), 1e-100), 1e3)
    memory[LOG_STEP_SUM] += np.log(memory[STEP])


@_helper
def _turns(first: Floats, last: Floats, total: Floats, before: Floats, size: int) -> bool:
    """Whether a stretch whose momenta sum to `total - before` has begun to double back."""
    early = late = 0.0
    for at in range(size):
        span = total[at] - before[at] - 0.5 * (first[at] + last[at])
        early += span * first[at]
        late += span * last[at]
    return not (early > 0 and late > 0)


@_helper
def _subtree_turns(memory: Floats, size: int, leaf: int, momentum: Floats) -> bool:
    """Count a leaf's momentum, and test each balanced stretch that ends with it.

    Such a stretch starts at an even leaf, which is kept at the level of its number of set bits.
    """
    total, level, bits = _row(memory, size, _SUBSUM), 0, leaf >> 1
    while bits:
        level, bits = level + (bits & 1), bits >> 1
    if not leaf & 1:
        _copy(_row(memory, size, _CHECKPOINTS + 2 * level), momentum, size)
        _copy(_row(memory, size, _CHECKPOINTS + 2 * level + 1), total, size)
    _add(total, 1.0, momentum, size)
    while leaf & 1:
        first = _row(memory, size, _CHECKPOINTS + 2 * level)
        if _turns(first, momentum, total, shifted(first, size), size):
            return True
        level, leaf = level - 1, leaf >> 1
    return False


@move_kernel
def _extend(
    functions: Any,
    layout: Ints,
    memory: Floats,
    marks: Ints,
    stream: Array,
    step: float,
    leaves: int,
    energy: float,
) -> tuple[float, float]:
    """Add leaves at one end, and offer one of them in proportion to its weight.

    Returns their total weight, or -1 if they must be dropped, and their summed acceptance.
    """
    size, rank = layout[SIZE], marks[RANK]
    position = _row(memory, size, _ENDS + (3 if step > 0 else 0))
    momentum, force = shifted(position, size), shifted(position, 2 * size)
    subsum, weight, accepted = _row(memory, size, _SUBSUM), 0.0, 0.0
    for at in range(size):
        subsum[at] = 0.0
    for leaf in range(leaves):
        _add(momentum, step / 2, force, size)
        _drift(position, step, momentum, layout, memory, rank)
        log_density = _evaluate(functions, layout, memory, position, stream, 0)
        marks[GRADIENTS] += 1
        if log_density == -np.inf:  # the wall of a constraint, which is no divergence
            return -1.0, accepted
        _whiten(force, _row(memory, size, GRADIENT), layout, memory, rank)
        _add(momentum, step / 2, force, size)
        error = dot(momentum, momentum, size) / 2 - log_density - energy
        if not error < _DIVERGENT:
            marks[DIVERGENCES] += 1
            return -1.0, accepted
        own = np.exp(min(-error, 600.0))
        weight, accepted = weight + own, accepted + min(own, 1.0)
        if uniform(stream) * weight <= own:
            _copy(_row(memory, size, _OFFER), position, size)
        if _subtree_turns(memory, size, leaf, momentum):
            return -1.0, accepted
    return weight, accepted


@move_kernel
def no_u_turn(
    functions: Any,
    reals: Floats,
    layout: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    if not _enter(functions, layout, memory, marks, state, stream):
        return float(memory[STEPS_EACH])
    size, gradients = layout[SIZE], marks[GRADIENTS]
    position, back = _row(memory, size, POSITION), _row(memory, size, _ENDS)
    total, subsum = _row(memory, size, _SUM), _row(memory, size, _SUBSUM)
    for at in range(size):
        back[at] = position[at]
        back[size + at] = total[at] = normal(stream)
    _whiten(shifted(back, 2 * size), _row(memory, size, GRADIENT), layout, memory, marks[RANK])
    _copy(shifted(back, 3 * size), back, 3 * size)
    energy = dot(total, total, size) / 2 - memory[LOG_DENSITY]
    # A step that varies cannot keep in time with an orbit, and so miss its turns.
    step, weight, accepted = memory[STEP] * (0.85 + 0.3 * uniform(stream)), 1.0, 0.0
    for depth in range(marks[DEPTH]):
        signed = step if uniform(stream) < 0.5 else -step
        added, gained = _extend(
            functions, layout, memory, marks, stream, signed, 1 << depth, energy
        )
        accepted += gained
        if added < 0:
            break
        if uniform(stream) * weight < added:
            _copy(position, _row(memory, size, _OFFER), size)
        weight += added
        _add(total, 1.0, subsum, size)
        for at in range(size):
            subsum[at] = 0.0
        if _turns(shifted(back, size), shifted(back, 4 * size), total, subsum, size):
            break
    gradients = marks[GRADIENTS] - gradients
    _leave(functions, layout, memory, state, stream)
    if warming:
        _learn(layout, memory, marks, accepted / gradients)
    return float((gradients + 1) * (memory[STEPS_EACH] + 2 * size * marks[RANK]))


@move_kernel
def random_walk(
    functions: Any,
    reals: Floats,
    layout: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    if _enter(functions, layout, memory, marks, state, stream):
        size = layout[SIZE]
        position, offer = _row(memory, size, POSITION), _row(memory, size, _OFFER)
        noise = _row(memory, size, _SUM)
        for at in range(size):
            offer[at], noise[at] = position[at], normal(stream)
        _drift(offer, memory[STEP], noise, layout, memory, marks[RANK])
        gain = _evaluate(functions, layout, memory, offer, stream, 0) - memory[LOG_DENSITY]
        acceptance = np.exp(min(gain, 0.0))
        if uniform(stream) < acceptance:
            _copy(position, offer, size)
        _leave(functions, layout, memory, state, stream)
        if warming:
            _learn(layout, memory, marks, acceptance)
    return float(2 * memory[STEPS_EACH])


@move_kernel
def leap(
    functions: Any,
    modes: Floats,
    layout: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    """Offers the point that lies to a second mode as the position does to a first.

    Each mode is its log volume, its centre, its root and the root's inverse.
    """
    if not _enter(functions, layout, memory, marks, state, stream):
        return float(memory[STEPS_EACH])
    size = layout[SIZE]
    width, position = 1 + size + 2 * size * size, _row(memory, size, POSITION)
    offer, standard, count = (
        _row(memory, size, _OFFER),
        _row(memory, size, _SUM),
        len(modes) // width,
    )
    for _ in range(count):
        first = shifted(modes, width * int(uniform(stream) * count))
        second = shifted(modes, width * int(uniform(stream) * count))
        for at in range(size):
            offer[at] = position[at] - first[1 + at]
        for at in range(size):
            standard[at] = dot(shifted(first, 1 + size * (1 + size + at)), offer, size)
        if dot(standard, standard, size) > _FAR * (size + 5):  # the same on the way back
            continue
        for at in range(size):
            offer[at] = second[1 + at] + dot(shifted(second, 1 + size * (1 + at)), standard, size)
        height = _evaluate(functions, layout, memory, offer, stream, 0)
        if np.log(uniform(stream)) < height + second[0] - memory[LOG_DENSITY] - first[0]:
            _copy(position, offer, size)
            memory[LOG_DENSITY] = height
    _leave(functions, layout, memory, state, stream)
    return float(memory[STEPS_EACH])


@kernel
def replay(functions: Any, layout: Ints, memory: Floats, history: Floats, stream: Array) -> None:
    """Find the position and the gradient of each row of the history from its elements."""
    size = layout[SIZE]
    for row in range(len(history)):
        for at in range(layout[SHARED]):
            memory[layout[OWN_STATE] + layout[RECORDED + at]] = history[row, 2 * size + at]
        _locate(functions, layout, memory, stream)
        for at in range(2 * size):
            history[row, at] = memory[NUMBERS + at] if memory[LOG_DENSITY] > -np.inf else np.nan
