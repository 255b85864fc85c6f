"""Each maker adds a variable or a weight to a program, or nothing if there is no room for it."""

import math
from dataclasses import replace

import numpy as np

from tests.finite import laws
from tests.finite.statements import (
    Branch,
    Plate,
    Statement,
    define,
    draw,
    energy,
    factor,
    plate_over,
    require,
)
from tests.finite.terms import choose, count, index_term, literal
from tests.finite.world import BOOL, COMPUTED, Term, Variable, constant, log, positions


def elements(axes):
    return math.prod(len(axis.values) for axis in axes)


def indices_of(program, axes):
    return [index_term(program.name("i"), axis) for axis in axes]


def some_axes(program):
    return [program.axis() for _ in range(program.random.choice([1, 1, 1, 2]))]


def shifted(index, lag):
    return Term(f"{index} - {lag}", lambda w: index(w) - lag, index.kind)


def later_steps(time, body):
    rows = [(t,) for t in time.kind.values[1:]]
    return Plate(f"{time} in 1..<{time.kind.axis}", [time], rows, body)


def single(program):
    kind = program.kind()
    if not program.fits(kind):
        return
    undeclared = program.random.random() < 0.15 and kind.form != "label"
    law = laws.stated(program.scope, kind, True) if undeclared else laws.law(program.scope, kind)
    inline = program.random.random() < 0.5
    variable = program.variable(kind, declared=not undeclared and not inline)
    target = f"var {program.heading(variable)}" if inline and not undeclared else None
    program.add(draw(variable, [], law, target))
    program.publish(variable)


def free(program, kind=None, axes=None):
    kind = kind or program.kind()
    axes = axes or some_axes(program) * program.random.randrange(2)
    if not program.fits(kind, elements(axes)):
        return None
    variable = program.variable(kind, axes, declared=False)
    text = f"var {program.heading(variable)}"
    program.add(Statement(text, lambda w: [w.draw(key, kind) for key in variable.keys]))
    program.publish(variable)
    return variable


def computed(program):
    scope, kind = program.scope, program.kind()
    term = scope.pick(lambda: scope.integer(2), lambda: scope.condition(2), lambda: False)
    variable = program.variable(term.kind if term else kind, role="defined", declared=not term)
    if variable.kind.form == "int" and term:
        variable = program.variables[-1] = replace(variable, kind=COMPUTED)
    program.add(define(variable, [], term or scope.member(kind, 2)))
    program.publish(variable)


def weight_in(scope, depth=1):
    def lenient():
        a, b = scope.condition(depth), scope.condition(0)
        return require(Term(f"{a} or {b}", lambda w: np.logical_or(a(w), b(w))))

    return scope.pick(
        lambda: energy(scope.real(depth)),
        lambda: factor(scope.log_weight(depth)),
        lambda: lenient() if scope.program.has_zeros else None,
    )


def weight(program):
    program.add(weight_in(program.scope))


def static_test(program, indices):
    return replace(program.scope, atoms=list(indices), arrays=[]).test_of(indices[-1])


def guarded_weights(program):
    known = [axis for array in program.scope.arrays for axis in array.axes]
    axes = [program.random.choice([*known, program.axis()]) for _ in "ij"]
    indices = indices_of(program, axes[: program.random.randint(1, 2)])
    plate = plate_over(indices, [weight_in(program.scope.plus(*indices), 0)])
    test = static_test(program, indices)
    names = [index.text[1:-1] for index in indices]
    rows = [row for row in plate.rows if test(dict(zip(names, row, strict=True)))]
    if program.random.random() < 0.5:
        plate = replace(plate, head=f"{plate.head} if {test}", rows=rows)
    else:
        plate.body = [Branch(test, plate.body, [])]
    program.add(plate)


def local(program, scope, indices, body):
    """Adds a variable of the plate's own to its body, if there is room."""
    axes, name = tuple(index.kind for index in indices), program.name("u")
    if program.random.random() < 0.5 and program.fits(BOOL, elements(axes)):
        variable, chance = Variable(name, BOOL, axes, hidden=True), scope.chance(0)
        law = laws.bernoulli(f"Bernoulli({chance})", chance)
        body.append(draw(variable, indices, law, f"⟦{name}⟧"))
    else:
        variable = Variable(name, COMPUTED, axes, "defined", hidden=True)
        body.append(define(variable, indices, scope.integer(), f"⟦{name}⟧"))
    return variable, replace(variable.at(*indices), text=f"⟦{name}⟧")


def fill(program, variable):
    """Defines every element of an array in a plate."""
    indices = indices_of(program, variable.axes)
    scope, body, names = program.scope.plus(*indices), [], ()
    if indices and program.random.random() < 0.3:
        own, atom = local(program, scope, indices, body)
        scope, names = scope.plus(atom), (own.name,)
        program.variables += [own] * (own.role == "drawn")

    def definition():
        if variable.role == "defined":
            return define(variable, indices, scope.member(variable.kind))
        return draw(variable, indices, laws.law(scope, variable.kind))

    if indices and program.random.random() < 0.2:
        body.append(Branch(static_test(program, indices), [definition()], [definition()]))
    else:
        body.append(definition())
    program.add(plate_over(indices, body, names) if indices else body[0])
    program.publish(variable)


def array(program):
    kind, axes = program.kind(), some_axes(program)
    if program.random.random() < 0.2 and elements(axes) < 7:
        fill(program, program.variable(kind, axes, "defined"))
    elif program.fits(kind, elements(axes)):
        fill(program, program.variable(kind, axes))


def broadcast(program):
    """One law for all elements, or one that reads another array element by element."""
    others = [other for other in program.scope.arrays if other.kind.values]
    other = program.random.choice([*others, None])
    axes = other.axes if other else some_axes(program)
    kind = BOOL if other else program.kind()
    if not program.fits(kind, elements(axes)):
        return
    variable, indices = program.variable(kind, axes), indices_of(program, axes)
    if other:
        element, value = other.at(*indices), program.scope.member(other.kind, 0)
        test = Term(f"{other.name} == {value}", lambda w: element(w) == value(w))
        chance = choose(test, literal(program.chance()), program.scope.chance(0))
        law = laws.bernoulli(f"Bernoulli({chance})", chance)
    else:
        law = laws.law(program.scope, kind)
    plate = plate_over(indices, [draw(variable, indices, law)])
    program.add(Statement(f"{variable.name} ~ {law}", plate.run))
    program.publish(variable)


def observations(program):
    kind, axes = program.kind(), some_axes(program) * (program.random.random() < 0.8)
    missing = program.random.randint(0, min(2, elements(axes) - 1))
    if elements(axes) < 7 and program.fits(kind, missing):
        fill(program, program.data(kind, axes, missing))


def chain(program):
    kind, axis = program.kind(), positions(program.random.randint(2, 5))
    if not program.fits(kind, len(axis.values)):
        return
    variable, (time,) = program.variable(kind, [axis]), indices_of(program, [axis])
    scope = program.scope.plus(variable.at(shifted(time, 1)))
    step = draw(variable, [time], laws.law(scope, kind))
    program.add(
        draw(variable, [constant(axis, 0)], laws.law(program.scope, kind, 0)),
        later_steps(time, [step]),
    )
    program.publish(variable)


def ragged(program):
    vectors = [a for a in program.scope.arrays if len(a.axes) == 1 and a.axes[0].values]
    if not vectors:
        return
    vector, name, random = program.random.choice(vectors), program.name("r"), program.random
    axis = vector.axes[0]
    rows = [
        random.choices(axis.values, k=random.randint(0, 3)) for _ in range(random.randint(1, 3))
    ]
    cells = ", ".join(f"[{', '.join(map(axis.spell, row))}]" for row in rows)
    program.declare(f"data {name}[{name.upper()}, *]: {axis.text} = [{cells}]")
    outer, inner = indices_of(program, [positions(len(rows)), axis])
    head, item = f"{outer} in 0..<{name.upper()}", vector.at(inner)
    if random.random() < 0.4:
        pairs = [(number, k) for number, row in enumerate(rows) for k in row]
        body = [weight_in(program.scope.plus(item), 0)]
        program.add(Statement(f"require len({name}) > 0"))
        program.add(Plate(f"{head}, {inner} in {name}[{outer}]", [outer, inner], pairs, body))
        return
    value = constant(vector.kind, random.choice(vector.kind.values or (0, 1)))
    spellings = [f"{vector.name}[{name}[{outer}]] == {value}"]
    spellings.append(f"[{item} == {value} for {inner} in {name}[{outer}]]")
    hits = Term(
        f"sum({random.choice(spellings)})",
        lambda w: count(w[vector.name, k] == value(w) for k in rows[outer(w)]),
        COMPUTED,
    )
    body = [weight_in(replace(program.scope, atoms=[hits], arrays=[]), 0)]
    program.add(Statement(f"require len({name}) > 0"))
    program.add(Plate(head, [outer], [(k,) for k in range(len(rows))], body))


def recurrence(program):
    """A running value with no finite type."""
    vectors = [a for a in program.scope.arrays if len(a.axes) == 1 and a.axes[0].is_size]
    if not vectors:
        return
    vector = program.random.choice(vectors)
    (axis,), (time,) = vector.axes, indices_of(program, vector.axes)
    total = program.variable(COMPUTED, [axis], "defined")
    before, own = total.at(shifted(time, 1)), replace(program.scope, atoms=[], arrays=[])
    gain, reset = own.plus(vector.at(time)).integer(0), program.scope.condition(0)
    step = program.random.choice(
        [
            Term(f"{before} + {gain}", lambda w: before(w) + gain(w)),
            Term(f"max({before} - 1, {gain})", lambda w: np.maximum(before(w) - 1, gain(w))),
            choose(reset, gain, Term(f"{before} + 1", lambda w: before(w) + 1)),
        ]
    )
    first = define(total, [constant(axis, 0)], program.scope.integer(0))
    program.add(first, later_steps(time, [define(total, [time], step)]))
    program.publish(total)


def elementwise(program):
    """An undeclared array, computed from a whole other."""
    others = [a for a in program.scope.arrays if a.kind.form != "label"]
    if not others:
        return
    other, shift = program.random.choice(others), program.scope.integer(0)
    text, kind, value = program.random.choice(
        [
            (f"{other.name} + {shift}", COMPUTED, lambda x, w: x + shift(w)),
            (f"{other.name} + 0 > {shift}", BOOL, lambda x, w: x > shift(w)),
            (f"min(2 * {other.name}, {shift})", COMPUTED, lambda x, w: np.minimum(2 * x, shift(w))),
        ]
    )
    variable = program.variable(kind, other.axes, "defined", declared=False)

    def run(world):
        for key in variable.keys:
            world.define(key, value(world[other.name, *key[1:]], world))

    program.add(Statement(f"{variable.name} = {text}", run))
    program.publish(variable)


def named_real(program):
    """A real value of a plate's own, which `map` therefore leaves out."""
    (index,), name = indices_of(program, [positions(2)]), program.name("u")
    scope, is_energy = program.scope.plus(index), program.random.random() < 0.5
    term = scope.real() if is_energy else scope.log_weight(0)
    use = (energy if is_energy else factor)(replace(term, text=f"⟦{name}⟧"))
    program.add(plate_over([index], [Statement(f"⟦{name}⟧ = {term}"), use], (name,)))


def constraint(program):
    """Data that are defined by `=`."""
    term = program.scope.pick(lambda: program.scope.integer(1), lambda: program.scope.condition(1))
    world = program.world()
    if (posterior := world.posterior()).possible:
        seen = int(program.random.choice(posterior.column(term(world))))
        kind, name = BOOL if term.kind == BOOL else COMPUTED, program.name("y")
        program.declare(f"data {name}: {kind.text} = {kind.spell(seen)}")
        program.add(Statement(f"{name} = {term}", lambda w: w.weigh(log(term(w) == seen))))


def readings(program):
    """Observations with no finite type."""
    axis, name = positions(program.random.randint(1, 4)), program.name("y")
    (index,) = indices_of(program, [axis])
    kind, cells, law = laws.readings(program.scope.plus(index), index)
    program.declare(f"data {name}[{axis.axis}]: {kind} = [{', '.join(map(str, cells))}]")
    statement = Statement(f"{name}[{index}] ~ {law}", lambda w: w.weigh(law(w)))
    program.add(plate_over([index], [statement]))


def counts(program):
    """A vector that is drawn at once."""
    trials, axis = program.random.randint(1, 2), positions(program.random.randint(2, 3))
    kind = positions(trials + 1)
    row = program.scope.lookup(lambda: program.probs(len(axis.values)), axis)
    if row is None or not program.fits(kind, len(axis.values)):
        return
    variable = replace(program.variable(kind, [axis]), role="joint")
    program.variables[-1] = variable

    def run(world):
        log_probs = laws.normalised(np.moveaxis(log(row(world)), -1, 0))
        for key, log_prob in zip(variable.keys, log_probs, strict=True):
            world.draw(key, kind, [0.0, log_prob, 2 * log_prob - math.log(2)][: trials + 1])
        world.weigh(log(trials * (sum(world[key] for key in variable.keys) == trials)))

    program.add(Statement(f"{variable.name} ~ Multinomial({trials}, {row})", run))
    program.publish(variable)


def gaps(program):
    """An input with missing cells, under a guard."""
    axis, name = positions(program.random.randint(1, 4)), program.name("y")
    cells = program.random.choices([0, 1, 2, "NA"], k=len(axis.values))
    program.declare(f"data {name}[{axis.axis}]: 0..<3 = [{', '.join(map(str, cells))}]")
    (index,) = indices_of(program, [axis])
    cell = Term(f"{name}[{index}]", lambda w: cells[index(w)], positions(3))
    is_known = Term(f"not missing({cell})", lambda w: cell(w) != "NA")
    program.add(
        plate_over([index], [Branch(is_known, [weight_in(program.scope.plus(cell), 0)], [])])
    )


def unreachable_fault(program):
    """An index that is out of range only where the weight is zero."""
    if (atom := program.scope.atom(lambda kind: kind.is_size and len(kind.values) > 1)) is None:
        return
    top = atom.kind.values[-1]
    costs = [program.energy() for _ in range(top)]
    program.add(
        require(Term(f"{atom} < {top}", lambda w: atom(w) < top)),
        energy(Term(f"{costs}[{atom}]", lambda w: np.take(costs, atom(w), mode="clip"))),
    )
