"""Random numbers for kernels. A *stream* is a small array that holds one generator's state.

Give each chain or block of particles its own stream, and one seed gives one result on any number
of threads. Arguments that are not valid give NaN.
"""

import math

import numpy as np

from pgmlang.base.arrays import Array, Floats
from pgmlang.base.kernel import kernel_with
from pgmlang.codegen.natives import inner

_inlined = kernel_with(no_cpython_wrapper=True, forceinline=True)

_STREAM_WORDS = 16  # four are used; the rest keep threads off each other's cache lines
_FEW = 24  # events, up to which counting them one by one is quickest
_LAYERS = 256
_TAIL = 3.6541528853610088  # where the lowest of 256 layers of equal area ends


def _ziggurat() -> tuple[Floats, Floats]:
    """The right edge of each layer under exp(-x^2 / 2), and the height there."""
    height = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-(edges[-1] ** 2) / 2))))
    array = np.array([*edges, 0.0])
    return array, np.exp(-(array**2) / 2)


_EDGES, _HEIGHTS = _ziggurat()


def streams(generator: np.random.Generator, count: int) -> Array:
    """Independent streams, one to a row."""
    return generator.integers(0, 2**64, (count, _STREAM_WORDS), np.uint64)


@_inlined
def bits(stream: Array) -> np.uint64:
    """The next word of the SFC64 generator."""
    first, second, third, counter = stream[0], stream[1], stream[2], stream[3]
    word: np.uint64 = first + second + counter
    stream[0] = second ^ (second >> np.uint64(11))
    stream[1] = third + (third << np.uint64(3))
    stream[2] = ((third << np.uint64(24)) | (third >> np.uint64(40))) + word
    stream[3] = counter + np.uint64(1)
    return word


@_inlined
def _fraction(word: np.uint64) -> float:
    return float((np.int64(word >> np.uint64(12)) + 0.5) * 2.0**-52)


@_inlined
def uniform(stream: Array) -> float:
    """Strictly between 0 and 1."""
    return _fraction(bits(stream))


@inner
def exponential(stream: Array) -> float:
    return -math.log(uniform(stream))


@inner
def normal(stream: Array) -> float:
    while True:
        word = bits(stream)
        layer = np.int64(word & np.uint64(_LAYERS - 1))
        x = float((2.0 * _fraction(word) - 1.0) * _EDGES[layer])
        if abs(x) < _EDGES[layer + 1]:
            return x
        while layer == 0:
            beyond = exponential(stream) / _TAIL
            if 2.0 * exponential(stream) > beyond * beyond:
                return math.copysign(_TAIL + beyond, x)
        height = _HEIGHTS[layer] + uniform(stream) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
        if height < math.exp(-0.5 * x * x):
            return x


@inner
def _large_gamma(stream: Array, shape: float) -> float:
    """Marsaglia and Tsang's method, for a shape of at least 1."""
    mode = shape - 1 / 3
    spread = 1 / math.sqrt(9 * mode)
    while True:
        z = normal(stream)
        root = 1.0 + spread * z
        if root > 0:
            cube, level = root * root * root, uniform(stream)
            if level < 1 - 0.0331 * (z * z) * (z * z):
                return mode * cube
            if math.log(level) < z * z / 2 + mode * (1 - cube + math.log(cube)):
                return mode * cube


@inner
def log_gamma(stream: Array, shape: float) -> float:
    """The log of a gamma draw of rate 1, which is finite where the draw would underflow."""
    if not 0 < shape < np.inf:
        return np.nan
    if shape >= 1:
        return math.log(_large_gamma(stream, shape))
    return math.log(_large_gamma(stream, shape + 1)) - exponential(stream) / shape


@inner
def gamma(stream: Array, shape: float) -> float:
    """Of rate 1, and kept far enough from 0 that it can be scaled and inverted."""
    if 1 <= shape < np.inf:
        return _large_gamma(stream, shape)
    log_draw = log_gamma(stream, shape)
    return 1e-290 if log_draw < -667 else math.exp(log_draw)


@inner
def binomial(stream: Array, trials: float, chance: float) -> float:
    """Halves the trials by drawing their median uniform, until few successes are left to count."""
    if not (0 <= trials < np.inf and chance == chance):
        return np.nan
    count, chance = 0.0, min(max(chance, 0.0), 1.0)
    while trials * min(chance, 1 - chance) > _FEW:
        rank = np.floor(trials / 2) + 1
        below = _large_gamma(stream, rank)
        median = below / (below + _large_gamma(stream, trials + 1 - rank))
        if median <= chance:
            count, trials, chance = count + rank, trials - rank, (chance - median) / (1 - median)
        else:
            trials, chance = rank - 1, chance / median
    rare = min(chance, 1 - chance)
    mass, level, events = math.exp(trials * math.log1p(-rare)), uniform(stream), 0.0
    while level > mass > 0 and events < trials:
        level -= mass
        mass *= (trials - events) / (events + 1) * rare / (1 - rare)
        events += 1
    return count + (events if rare == chance else trials - events)


@inner
def poisson(stream: Array, rate: float) -> float:
    """Skips most of the events by drawing the time of a late one."""
    if not 0 <= rate < np.inf:
        return np.nan
    count = 0.0
    while rate > _FEW:
        skipped = np.floor(0.875 * rate)
        arrival = _large_gamma(stream, skipped)
        if arrival > rate:
            return count + binomial(stream, skipped - 1, rate / arrival)
        count, rate = count + skipped, rate - arrival
    mass, level, events = math.exp(-rate), uniform(stream), 0.0
    while level > mass > 0:
        level -= mass
        events += 1
        mass *= rate / events
    return count + events


@inner
def von_mises(stream: Array, concentration: float) -> float:
    """About 0, by Best and Fisher's rejection from a wrapped Cauchy distribution."""
    if not 0 <= concentration < np.inf:
        return np.nan
    if concentration < 1e-9:
        return np.pi * (2 * uniform(stream) - 1)
    if concentration > 1e7:
        return normal(stream) / math.sqrt(concentration)
    width = 0.5 / concentration
    ratio = width + math.sqrt(1 + width * width)
    while True:
        turn = np.pi * (2 * uniform(stream) - 1)
        cosine = (1 + ratio * math.cos(turn)) / (ratio + math.cos(turn))
        gap = concentration * (ratio - cosine)
        if uniform(stream) <= gap * math.exp(1 - gap):
            return math.copysign(math.acos(min(max(cosine, -1.0), 1.0)), turn)


@inner
def categorical(stream: Array, weights: Floats, size: int) -> int:
    """A position, in proportion to weights that need not sum to 1."""
    total = 0.0
    for at in range(size):
        total += weights[at]
    level, reached, position = uniform(stream) * total, 0.0, 0
    for at in range(size - 1):
        reached += weights[at]
        position += 1 if reached <= level else 0
    return position


@inner
def multinomial(stream: Array, out: Floats, trials: float, weights: Floats, size: int) -> None:
    left = 0.0
    for at in range(size - 1, -1, -1):
        left += weights[at]
        out[at] = weights[at] / left if left > 0 else 0.0
    for at in range(size):
        out[at] = binomial(stream, trials, out[at])
        trials -= out[at]


@inner
def between(low: float, high: float) -> float:
    """A point that splits an interval, so that bisection over any floats takes about 64 steps."""
    if low < 0 < high:
        return 0.0
    near, far = min(abs(low), abs(high)), min(max(abs(low), abs(high)), 1e300)
    middle = (near + far) / 2 if far < 4 * near else math.sqrt(max(near, 1e-300)) * math.sqrt(far)
    return middle if high > 0 else -middle
