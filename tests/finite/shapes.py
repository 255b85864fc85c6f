"""Whole random programs: a mixture of everything, a network, a field or a sequence."""

import itertools
import math
from dataclasses import replace

import numpy as np

from tests.finite import laws, makers, submodels
from tests.finite.makers import (
    elements,
    free,
    indices_of,
    shifted,
    single,
    weight_in,
)
from tests.finite.programs import Program
from tests.finite.statements import (
    Branch,
    Statement,
    define,
    draw,
    energy,
    plate_over,
    require,
)
from tests.finite.terms import literal
from tests.finite.world import BOOL, COMPUTED, MOST_STATES, Term, constant, positions

MOST_AXES = 30  # that NumPy can broadcast


def pair_cost(program, a, b):
    scale, kind = literal(abs(program.energy()) * program.random.choice([1, 1, -1])), a.kind
    costs = [Term(f"({a} != {b})", lambda w: (a(w) != b(w)) * 1)]
    if kind.form == "int":
        costs += [
            Term(f"abs({a} - {b})", lambda w: abs(a(w) - b(w))),
            Term(f"min(abs({a} - {b}), 2)", lambda w: np.minimum(abs(a(w) - b(w)), 2)),
            Term(f"({a} - {b})^2", lambda w: (a(w) - b(w)) ** 2),
        ]
    cost = program.random.choice(costs)
    if program.random.random() < 0.3:
        return weight_in(replace(program.scope, atoms=[a, b], arrays=[]), 0)
    return energy(Term(f"{scale} * {cost}", lambda w: scale(w) * cost(w)))


def most_elements(program, kind):
    return min(int(math.log(program.room, max(len(kind.values), 2))), MOST_AXES)


def grid(program):
    kind = program.kind()
    most = most_elements(program, kind)
    sides = [s for s in itertools.product(range(1, 7), repeat=2) if most / 2 < math.prod(s) <= most]
    axes = [positions(side) for side in program.random.choice(sides)]
    label, (i, j) = free(program, kind, axes), indices_of(program, axes)
    cell = label.at(i, j)
    name, table = program.table([*axes, kind], [], program.energy)
    unary = Term(
        f"{name}[{i}, {j}, {cell}]",
        lambda w: table[i(w), j(w), np.searchsorted(kind.values, cell(w))],
    )
    penalty, is_library = program.energy(), program.random.random() < 0.2
    pairs = []
    for index, other in (i, label.at(shifted(i, 1), j)), (j, label.at(i, shifted(j, 1))):
        potts = energy(lambda w, other=other: penalty * (cell(w) != other(w)))
        cost = potts if is_library else pair_cost(program, cell, other)
        pairs.append(Branch(Term(f"{index} > 0", lambda w, k=index: k(w) > 0), [cost], []))
    if is_library:
        program.add(Statement(f"potts({label.name}, {penalty})", plate_over([i, j], pairs).run))
    program.add(plate_over([i, j], [energy(unary), *([] if is_library else pairs)]))


def reach(kind):
    """How far back an element may be tied, for the truth to stay cheap."""
    return 10 if len(kind.values) < 3 else 6


def belief_network(program):
    kind = program.random.choice([BOOL, BOOL, positions(3)])
    for _ in range(program.random.randint(16, MOST_AXES)):
        variable = program.variable(kind)
        program.scope.atoms = program.scope.atoms[-reach(kind) :]
        program.add(draw(variable, [], laws.law(program.scope, kind)))
        program.publish(variable)
        if program.random.random() < 0.3:
            program.add(draw(program.data(BOOL, [], 0), [], laws.law(program.scope, BOOL)))


def large(random):
    """Too many joint states to list, but narrow in the order in which it is drawn."""
    program = Program(random, 3.0**MOST_AXES * 2)
    random.choice([grid, web, web, belief_network, belief_network])(program)
    drawn = [(v, key) for v in program.variables if v.role == "drawn" for key in v.keys]
    program.scope.arrays = []
    program.scope.atoms = [
        v.at(*map(constant, v.axes, key[1:])) for v, key in random.sample(drawn, 2)
    ]
    return program


def web(program):
    """A field with terms on any pairs."""
    kind = program.kind()
    axis, random = positions(size := most_elements(program, kind)), program.random
    node, name, edges = free(program, kind, [axis]), program.name("r"), []
    for _ in range(random.randint(size - 1, 3 * size)):
        first = random.randrange(size)
        edges.append(random.sample([first, random.randint(max(first - reach(kind), 0), first)], 2))
    program.declare(f"data {name}[{len(edges)}, 2]: {axis.text} = {edges}")
    (edge,), (i,) = indices_of(program, [positions(len(edges))]), indices_of(program, [axis])
    ends = [Term(f"{name}[{edge}, {k}]", lambda w, k=k: edges[edge(w)][k]) for k in (0, 1)]
    program.add(Statement(f"require len({name}) > 0"))
    program.add(plate_over([edge], [pair_cost(program, *map(node.at, ends))]))
    own = replace(program.scope, atoms=[node.at(i), i], arrays=[])
    program.add(plate_over([i], [energy(own.real(0))]))


def sequence(program):
    """Every statement belongs to a time, so that `filter` has a meaning."""
    random = program.random
    if random.random() < 0.3:
        single(program)
    length = random.randint(2, 6)
    axis = replace(positions(length), text="0..<T")
    (time,), tracks = indices_of(program, [axis]), []
    for kind in [program.kind() for _ in range(random.randint(1, 3))]:
        axes = [axis, positions(2)][: random.choice([1, 1, 1, 2])]
        if tracks and random.random() < 0.25:
            tracks.append(program.variable(kind, axes, "defined"))
        elif program.fits(kind, elements(axes)):
            tracks.append(program.variable(kind, axes))
    if not tracks:
        return
    # Each element of a step, as its variable and its indices after time.
    parts = [(v, rest) for v in tracks for rest in indices_after_time(v)]
    inputs = [replace(time, kind=COMPUTED)] * (random.random() < 0.15)
    if random.random() < 0.3:
        program.series.append(given := program.data(program.kind(), [axis], 0))
        program.add(Statement("", lambda w: w.update({k: w.observed[k] for k in given.keys})))
        program.declare(f"require len({given.name}) > 0")  # all data must be read
        inputs.append(given.at(time))
    lag = min(random.choice([1, 1, 1, 2]), length - 1)
    before = [v.at(shifted(time, back + 1), *rest) for v, rest in parts for back in range(lag)]
    now = [v.at(time, *rest) for v, rest in parts]

    def definitions(past):
        for number, (track, rest) in enumerate(parts):
            scope = program.scope.plus(*inputs, *now[:number], *past)
            if track.role == "defined":
                yield define(track, [time, *rest], scope.member(track.kind))
            else:
                yield draw(track, [time, *rest], laws.law(scope, track.kind))

    early, late = list(definitions([])), list(definitions(before))
    if random.random() < 0.4:
        late.append(weight_of_step(program.scope.plus(*now, *before), now[0]))
    body = list(observations_of_step(program.scope.plus(*now, *inputs), time))
    plate = replace(plate_over([time], body), is_time=True)
    if random.random() < 0.5:
        plate.body = [
            Branch(Term(f"{time} >= {lag}", lambda w: time(w) >= lag), late, early),
            *body,
        ]
        program.add(plate)
    else:
        program.add(
            replace(plate, head=f"{time} in 0..<{lag}", rows=plate.rows[:lag], body=early),
            replace(plate, head=f"{time} in {lag}..<T", rows=plate.rows[lag:], body=late),
            plate,
        )
    for track in tracks:
        program.publish(track)


def indices_after_time(track):
    return itertools.product(*([constant(a, k) for k in a.values] for a in track.axes[1:]))


def weight_of_step(scope, latest):
    """It is sure to touch the `latest` element, and so to belong to that time."""
    cost = replace(scope, atoms=[latest]).lookup(scope.program.energy)
    other, flag, test = scope.real(0), scope.condition(0), scope.test_of(latest)
    if scope.program.has_zeros and scope.random.random() < 0.4:
        return require(Term(f"{test} != {flag}", lambda w: test(w) != flag(w)))
    return energy(Term(f"{cost} + {other}", lambda w: cost(w) + other(w)))


def observations_of_step(scope, time):
    program = scope.program
    for _ in range(program.random.choice([1, 1, 2])):
        kind = program.kind()
        missing = int(program.random.random() < 0.4 and program.fits(kind))
        program.series.append(program.data(kind, [time.kind], missing))
        yield draw(program.series[-1], [time], laws.law(scope, kind))


# Each shape of program may use the makers of those before it.
MAKERS = {
    "network": [
        *[single] * 5,
        *[makers.computed, makers.array] * 3,
        makers.broadcast,
        makers.chain,
        makers.recurrence,
        makers.elementwise,
        submodels.submodel,
        submodels.repeated_submodel,
        submodels.noisy_gate,
        submodels.noisy_max,
    ],
    "weighted": [
        *[makers.weight] * 4,
        free,
        makers.guarded_weights,
        makers.ragged,
        makers.named_real,
        makers.gaps,
        makers.unreachable_fault,
    ],
    "mixed": [
        *[makers.observations] * 3,
        makers.readings,
        makers.constraint,
        makers.counts,
        submodels.hidden_markov,
        submodels.code,
    ],
}


def generate(random, shape):
    if shape == "large":
        return large(random)
    program = Program(random, random.choice([200, 2000, MOST_STATES]))
    if shape == "sequence":
        sequence(program)
        return program
    if shape == "field":
        random.choice([grid, web])(program)
        shape, count = "weighted", random.randint(0, 1)
    else:
        count = random.randint(1, 6)
    if not program.variables:
        random.choice([single, makers.array, makers.chain])(program)
    usable = list(MAKERS.values())[: list(MAKERS).index(shape) + 1]
    for make in random.choices(list(itertools.chain(*usable)), k=count * bool(program.variables)):
        make(program)
    return program
