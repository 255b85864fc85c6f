"""Makers that use submodels: new ones, and those of the standard library."""

import itertools
import math
from dataclasses import replace

import numpy as np

from tests.finite import laws
from tests.finite.makers import (
    elements,
    free,
    indices_of,
)
from tests.finite.statements import (
    Statement,
    define,
    draw,
    plate_over,
)
from tests.finite.world import BOOL, COMPUTED, Term, Variable, log, positions


def submodel(program):
    arguments, kind = [program.scope.atom() for _ in "ab"], program.kind()
    if None in arguments or not program.fits(kind):
        return
    names, scope = program.scope.parameters(arguments)
    target, model, own = program.name("v"), program.name("m"), program.name("u")
    inner = Variable(f"{target}.{own}", kind, hidden=True)
    body = [draw(inner, [], laws.law(scope, kind), f"var {own}: {kind.text}")]
    scope = scope.plus(replace(inner.at(), text=own))
    is_drawn = program.random.random() < 0.3 and program.fits(BOOL)
    result = laws.coin(scope, BOOL) if is_drawn else scope.pick(scope.condition, scope.integer)
    kind = BOOL if is_drawn or result.kind == BOOL else COMPUTED
    variable = Variable(target, kind, role="drawn" if is_drawn else "defined")
    lines = "\n".join(statement.text for statement in body)
    program.declare(f"model {model}({', '.join(names)}) {{\n{lines}\nreturn {result}\n}}")
    body.append((draw if is_drawn else define)(variable, [], result))

    def run(world):
        world.update(zip(names, [argument(world) for argument in arguments], strict=True))
        for statement in body:
            statement.run(world)

    program.add(Statement(f"{target} ~ {model}({', '.join(map(str, arguments))})", run))
    program.variables += [inner, variable]
    program.publish(variable)


def noisy_gate(program):
    """Its hidden causes are summed out by hand."""
    if not (program.scope.atoms or program.scope.arrays) or not program.fits(BOOL):
        return
    causes = [program.scope.condition(0) for _ in range(program.random.randint(1, 5))]
    strengths = [program.random.choice([0, 0.25, 0.5, 0.875, 1]) for _ in causes]
    leak, is_or = program.random.choice([0, 0.125]), program.random.random() < 0.6

    def log_probs(w):
        pairs = zip(causes, strengths, strict=True)
        quiet = (1 - leak) * math.prod(1 - s * (cause(w) == is_or) for cause, s in pairs)
        return [log(quiet), log(1 - quiet)][:: 1 if is_or else -1]

    text = f"noisy_{'or' if is_or else 'and'}([{', '.join(map(str, causes))}], {strengths}, {leak})"
    variable = program.variable(BOOL, declared=False)
    program.add(draw(variable, [], Term(text, log_probs)))
    program.publish(variable)


def repeated_submodel(program):
    """An independent use for each element of an array."""
    axes, argument = [program.axis()], program.scope.atom()
    if argument is None or not program.fits(BOOL, elements(axes)):
        return
    (name,), scope = program.scope.parameters([argument])
    model, own, indices = program.name("m"), program.name("u"), indices_of(program, axes)
    variable = program.variable(BOOL, axes, "defined")
    inner = Variable(f"{variable.name}.{own}", BOOL, tuple(axes), hidden=True)
    drawn = draw(inner, indices, laws.coin(scope, BOOL), own)
    flag, test = inner.at(*indices), scope.condition(0)
    result = Term(f"{own} != {test}", lambda w: flag(w) != test(w))
    program.declare(f"model {model}({name}) {{\n{drawn.text}\nreturn {result}\n}}")
    binding = Statement("", lambda w: w.update({name: argument(w)}))
    plate = plate_over(indices, [binding, drawn, define(variable, indices, result)])
    target = variable.at(*indices) if program.random.random() < 0.5 else variable.name
    use = Statement(f"{target} ~ {model}({argument})")
    program.add(
        Statement("", plate.run), use if target == variable.name else plate_over(indices, [use])
    )
    program.variables += [inner] * (target == variable.name)
    program.publish(variable)


def rows_of_probs(program, axes, kind):
    """The name of a new table of distributions, and their logs."""
    name, table = program.table(axes, [kind], lambda: program.probs(len(kind.values)))
    return name, log(table / table.sum(axis=-1, keepdims=True))


def states_last(log_probs):
    return np.moveaxis(log_probs, -1, 0)


def hidden_markov(program):
    kind, symbols, axis = program.kind(), program.kind(), positions(program.random.randint(1, 4))
    if not program.fits(kind, len(axis.values)):
        return
    state, seen = program.variable(kind, [axis]), program.data(symbols, [axis], 0)
    (start, first), (moves, move) = (rows_of_probs(program, [kind] * n, kind) for n in (0, 1))
    emissions, emit = rows_of_probs(program, [kind], symbols)

    def run(world):
        log_probs = first
        for key, symbol in zip(state.keys, seen.keys, strict=True):
            world.draw(key, kind, states_last(log_probs))
            position = np.searchsorted(kind.values, world[key])
            world.draw(symbol, symbols, states_last(emit[position]))
            log_probs = move[position]

    program.add(Statement(f"hmm({state.name}, {seen.name}, {start}, {moves}, {emissions})", run))
    program.publish(state)


def noisy_max(program):
    kind, levels = positions(2), positions(program.random.randint(2, 3))
    if not program.fits(levels):
        return
    causes = [program.scope.member(kind) for _ in range(program.random.randint(1, 4))]
    effects, effect = rows_of_probs(program, [positions(len(causes)), kind], levels)
    leaks, leak = rows_of_probs(program, [], levels)

    def log_probs(w):
        """Of each combination of levels, added to that of its highest."""
        parts = [leak, *(effect[k][cause(w)] for k, cause in enumerate(causes))]
        found = [-np.inf] * len(levels.values)
        for chosen in itertools.product(levels.values, repeat=len(parts)):
            weight = sum(part[..., level] for part, level in zip(parts, chosen, strict=True))
            found[max(chosen)] = np.logaddexp(found[max(chosen)], weight)
        return found

    variable = program.variable(levels)
    text = f"noisy_max([{', '.join(map(str, causes))}], {effects}, {leaks})"
    program.add(draw(variable, [], Term(text, log_probs)))
    program.publish(variable)


def code(program):
    size, flip = program.random.randint(3, 9), program.random.choice([0.1, 0.25, 1e-200])
    if (bits := free(program, BOOL, [positions(size)])) is None:
        return
    received, name = program.data(BOOL, bits.axes, 0), program.name("r")
    rows = [
        program.random.sample(range(size), program.random.randint(2, 3)) for _ in range(size // 2)
    ]
    rows[0] = list(range(size))[program.random.randrange(size) :]
    program.declare(f"data {name}[{len(rows)}, *]: 0..<{size} = {rows}")

    def run(world):
        for row in rows:
            world.weigh(log(sum(world[bits.name, k] for k in row) % 2 == 0))
        for bit, seen in zip(bits.keys, received.keys, strict=True):
            chance = np.where(world[bit], 1 - flip, flip)
            world.draw(seen, BOOL, [log(1 - chance), log(chance)])

    program.add(
        Statement(f"parity_checks({bits.name}, {name})", run),
        Statement(f"binary_symmetric_channel({bits.name}, {received.name}, {flip})"),
    )
