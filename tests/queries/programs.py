"""Random finite programs, each with its density as a plain Python function."""

import itertools
import math
import random
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Program:
    """`values` lists each drawn element's numbers; `derived` computes the defined ones in order."""

    lines: list = field(default_factory=list)
    values: dict = field(default_factory=dict)
    derived: dict = field(default_factory=dict)
    log_weights: list = field(default_factory=list)  # (the element that it defines or None, f)
    booleans: set = field(default_factory=set)
    hidden: set = field(default_factory=set)  # what map() sums out
    arrays: dict = field(default_factory=dict)

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def visible(self):
        return [name for name in (*self.values, *self.derived) if name not in self.hidden]

    def spell(self, name, number):
        return str(bool(number)).lower() if name in self.booleans else str(number)

    def cases(self, forced=None):
        """Every assignment, with its log weight."""
        forced = forced or {}
        options = [[forced[n]] if n in forced else values for n, values in self.values.items()]
        for numbers in itertools.product(*options):
            case = dict(zip(self.values, numbers, strict=True))
            for name, function in self.derived.items():
                case[name] = forced[name] if name in forced else function(case)
            yield case, sum(f(case) for name, f in self.log_weights if name not in forced)


def log(weight):
    return math.log(weight) if weight > 0 else -math.inf


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.program = Program()

    def build(self, most_cases=600):
        makers = [self.coin, self.die, self.free, self.definition, self.weight, self.plate]
        makers += [self.chain, self.observations, self.submodel, self.weight]
        self.die("v")
        for number in range(self.random.randint(2, 9)):
            crowded = math.prod(map(len, self.program.values.values())) * 8 > most_cases
            self.random.choice([self.definition, self.weight] if crowded else makers)(f"v{number}")
        self.random.shuffle(self.program.lines)
        return self.program

    def integer(self, depth=2):
        """An integer expression, as text and as a function."""
        pick = self.random.random()
        if pick < 0.2 and self.program.arrays:
            return self.of_array(depth)
        if depth == 0 or pick < 0.45:
            name = self.random.choice(self.program.visible)
            return f"(0 + {name})", lambda case: case[name]
        (left, f), (right, g) = self.integer(depth - 1), self.integer(depth - 1)
        test, holds = self.condition(depth - 1)
        return self.random.choice(
            [
                (f"({left} + {right})", lambda c: f(c) + g(c)),
                (f"({left} - {right} + 1)", lambda c: f(c) - g(c) + 1),
                (f"({left} * {right} % 5)", lambda c: f(c) * g(c) % 5),
                (f"max({left}, {right})", lambda c: max(f(c), g(c))),
                (f"(if {test} then {left} else {right})", lambda c: f(c) if holds(c) else g(c)),
                (f"[{left}, 2, {right}][{left} % 3]", lambda c: [f(c), 2, g(c)][f(c) % 3]),
                (
                    f"(if {right} != 0 then {left} // {right} else 1)",
                    lambda c: f(c) // g(c) if g(c) else 1,
                ),
            ]
        )

    def of_array(self, depth):
        name, elements = self.random.choice(list(self.program.arrays.items()))
        count = len(elements)
        index, f = self.integer(depth - 1) if depth else ("1", lambda c: 1)
        return self.random.choice(
            [
                (f"sum({name})", lambda c: sum(c[e] for e in elements)),
                (f"(0 + any({name}))", lambda c: int(any(c[e] for e in elements))),
                (f"(0 + {name}[{index} % {count}])", lambda c: c[elements[f(c) % count]]),
                (
                    f"sum([k * {name}[k] for k in 0..<{count} if k != 1])",
                    lambda c: sum(k * c[e] for k, e in enumerate(elements) if k != 1),
                ),
            ]
        )

    def condition(self, depth=1):
        (left, f), (right, g) = self.integer(depth), self.integer(0)
        return self.random.choice(
            [
                (f"({left} <= {right})", lambda c: f(c) <= g(c)),
                (f"({left} != {right})", lambda c: f(c) != g(c)),
                (f"({left} % 2 == 0)", lambda c: f(c) % 2 == 0),
                (f"({left} in {{0, 2}} or {right} > 0)", lambda c: f(c) in (0, 2) or g(c) > 0),
            ]
        )

    def chance(self):
        test, holds = self.condition()
        low, high = (self.random.choice([0, 0.1, 0.35, 0.5, 0.6, 0.85, 1]) for _ in range(2))
        return f"if {test} then {high} else {low}", lambda c: high if holds(c) else low

    def add_coin(self, name, chance):
        self.program.values[name] = (0, 1)
        self.program.booleans.add(name)
        self.program.log_weights.append(
            (name, lambda c: log(chance(c) if c[name] else 1 - chance(c)))
        )

    def coin(self, name):
        text, chance = self.chance()
        self.program.lines.append(f"{name} ~ Bernoulli({text})")
        self.add_coin(name, chance)

    def die(self, name):
        size, low = self.random.randint(1, 4), self.random.randint(-1, 1)
        counts = np.array([[self.random.choice([0, 1, 2, 5]) for _ in range(size)] for _ in "abc"])
        counts[:, self.random.randrange(size)] += 1
        rows = (counts / counts.sum(axis=1, keepdims=True)).tolist()
        index, f = self.integer(1) if self.program.values else ("0", lambda c: 0)
        law = f"Categorical({rows}[{index} % 3])"
        self.program.lines.append(f"var {name}: {low}..{low + size - 1} ~ {law}")
        self.program.values[name] = range(low, low + size)
        self.program.log_weights.append((name, lambda c: log(rows[f(c) % 3][c[name] - low])))

    def free(self, name):
        self.program.lines.append(f"var {name}: 0..2")
        self.program.values[name] = range(3)

    def definition(self, name):
        boolean = self.random.random() < 0.4
        text, function = self.condition() if boolean else self.integer()
        self.program.lines.append(f"{name} = {text}")
        self.program.derived[name] = lambda case: int(function(case))
        self.program.booleans.update([name] * boolean)

    def weight(self, _):
        (left, f), (right, g), (test, holds) = self.integer(), self.integer(1), self.condition()
        scale = self.random.choice([0.3, -0.7, 1.5, 900])
        line, log_weight = self.random.choice(
            [
                (f"energy {scale} * {left} + 0.2 * {right}", lambda c: -scale * f(c) - 0.2 * g(c)),
                (f"factor abs({left}) + 0.5 * {test}", lambda c: log(abs(f(c)) + 0.5 * holds(c))),
                (f"require {test}", lambda c: log(holds(c))),
            ]
        )
        self.program.lines.append(line)
        self.program.log_weights.append((None, log_weight))

    def plate(self, name):
        text, chance = self.chance()
        self.program.lines.append(f"var {name}[3]: bool ~ Bernoulli({text})")
        self.program.arrays[name] = [f"{name}[{k}]" for k in range(3)]
        for element in self.program.arrays[name]:
            self.add_coin(element, chance)

    def chain(self, name):
        text, chance = self.chance()
        step = f"{name}[t] ~ Bernoulli(0.3 * ({text}) + 0.7 * {name}[t-1])"
        self.program.lines += [f"var {name}[3]: bool", f"{name}[0] ~ Bernoulli(0.4)"]
        self.program.lines.append(f"for t in 1..<3 {{ {step} }}")
        self.program.arrays[name] = elements = [f"{name}[{k}]" for k in range(3)]
        self.add_coin(elements[0], lambda c: 0.4)
        for before, element in itertools.pairwise(elements):
            self.add_coin(element, lambda c, before=before: 0.3 * chance(c) + 0.7 * c[before])

    def observations(self, name):
        """Two observations, each through a variable of the plate's own."""
        text, chance = self.chance()
        body = f"slip ~ Bernoulli({text})\n{name}[i] ~ Bernoulli(0.2 + 0.7 * slip)"
        self.program.lines.append(f"data {name}[2]: bool = [true, false]")
        self.program.lines.append(f"for i in 0..<2 {{\n{body}\n}}")
        self.program.log_weights.append(
            (None, lambda c: log((0.2 + 0.7 * chance(c)) * (0.8 - 0.7 * chance(c))))
        )

    def submodel(self, name):
        (text, chance), (test, holds) = self.chance(), self.condition()
        body = "fired ~ Bernoulli(p)\nreturn fired or other"
        self.program.lines.append(f"model make_{name}(p, other) {{\n{body}\n}}")
        self.program.lines.append(f"{name} ~ make_{name}({text}, {test})")
        self.add_coin(f"{name}.fired", chance)
        self.program.hidden.add(f"{name}.fired")
        self.program.derived[name] = lambda c: int(c[f"{name}.fired"] or holds(c))
        self.program.booleans.add(name)
