"""Seeded programs that are linear-Gaussian, given a few finite switches."""

import math
from functools import cached_property

import numpy as np

from tests.continuous.algebra import FLAT, LOG_TWO_PI, Mixture, Normals
from tests.continuous.terms import Piece, Terms, literal


class Program(Terms):
    """Statements come shuffled, plates are sometimes unrolled, and many variables are barren."""

    def __init__(self, seed):
        super().__init__(seed)
        draw = self.random
        self.statements = []  # (time, the `Normals` for a setting)
        self.observed, self.forced, self.fixed, self.clauses = {}, {}, {}, ""
        self.drawn, self.shapes = [], {}  # of the top-level variables
        self.singular = False
        self.setting, self.values = {}, {}  # one draw of everything, which gives the data
        for _ in range(draw.choice([0, 0, 0, 1, 1, 2])):
            self.add_switch()
        kinds = [self.scalar, self.vector, self.array, self.chain, self.track, self.field]
        if self.sequence:
            draw.choice([self.scalar, self.vector, list, list])()
            draw.choice(kinds[3:])()
            kinds = kinds[2:4]
        for _ in range(draw.randint(0, 1) if self.sequence else draw.randint(1, 4)):
            draw.choice(kinds)()
        for _ in range(draw.randint(1, 2)):
            draw.choice([self.readings, self.readings, self.paired_readings, self.energy])()
        self.add_clauses()
        draw.shuffle(self.lines)
        self.text = "\n".join([*self.lines, "require N > 0"])

    def chance(self, setting):
        if any(setting[key] != state for key, state in self.fixed.items()):
            return 0.0
        return math.prod(probs(setting)[setting[k]] for k, (_, probs) in self.switches.items())

    def add_switch(self):
        name, kind = self.name("s"), self.random.random()
        p, q = (round(self.random.uniform(0.1, 0.9), 2) for _ in range(2))
        if kind < 0.35 and self.size < 4 and not self.switches:
            self.lines += [f"var {name}[N]: bool", f"{name}[0] ~ Bernoulli({p})"]
            self.plate(f"{name}[§] ~ Bernoulli(if {name}[§ - 1] then {q} else {p})", 1)
            for i in range(self.size):
                self.switches[name, i] = (
                    2,
                    lambda s, i=i: [1 - q, q] if s.get((name, i - 1)) else [1 - p, p],
                )
        elif kind < 0.8:
            self.lines.append(f"{name} ~ Bernoulli({p})")
            self.switches[name,] = 2, lambda s: [1 - p, p]
        else:
            self.lines.append(f"{name} ~ Categorical([0.2, 0.5, 0.3])")
            self.switches[name,] = 3, lambda s: [0.2, 0.5, 0.3]
        self.setting = {key: self.random.randrange(n) for key, (n, _) in self.switches.items()}

    def plate(self, body, first=0):
        if not self.sequence and self.random.random() < 0.25:
            self.lines += [body.replace("§", str(i)) for i in range(first, self.size)]
        else:
            self.lines.append(f"for i in {first}..<N {{\n{body.replace('§', 'i')}\n}}")

    def state(self, make, time=-1):
        """Add a statement, and draw its elements."""
        self.statements.append((time, make))
        normals = make(self.setting)
        root = normals.root or np.linalg.cholesky(np.linalg.inv(normals.precision))
        root = np.where(np.abs(root) > 1e20, self.unit, root)
        noise = root @ [self.random.gauss(0, 1) for _ in root[0]]
        for key, terms, gap in zip(normals.keys, normals.means, noise, strict=True):
            self.values[key] = float(sum(c * self.values.get(k, 1) for c, k in terms) + gap)

    def normal(self, mean, plated, direct=False):
        """The text of a law, and a function that states it for one element."""
        draw, sd = self.random, self.number(self.sd, plated)
        spread = draw.choice(["{}", "{}", "variance = {}^2", "precision = 1 / {}^2"]).format(
            sd.text
        )
        text, kind, inner = f"Normal({mean.text}, {spread})", draw.random(), 0.0
        if kind < 0.12 and not direct:
            model, inner = self.name("m"), self.sd()
            body = f"e ~ Normal(centre, {inner!r})\nreturn Normal(e, width)"
            self.lines.append(f"model {model}(centre, width) {{\n{body}\n}}")
            text = f"{model}({mean.text}, {sd.text})"
        other = test = None
        if kind > 0.7 and (test := self.switch(plated)):
            other = self.constant(), self.sd()
            text = f"if {test.text} then {text} else Normal({other[0]!r}, {other[1]!r})"

        def state(key, i):
            def make(s):
                if test and not test.meaning(s, i):
                    return Normals([key], [[(other[0], None)]], [[other[1]]])
                return Normals([key], [mean.meaning(s, i)], [[sd.meaning(s, i), inner]])

            self.state(make, i if plated else -1)

        return text, state

    def definition(self, mean, plated):
        def state(key, i):
            self.state(lambda s: Normals([key], [mean.meaning(s, i)], [[0.0]]), i if plated else -1)

        return mean.text, state

    def multivariate(self, mean, plated, may_be_singular=True):
        draw, sds = self.random, [self.sd(), self.sd()]
        root = [[sds[0], 0.0], [sds[1] * draw.choice([0.0, 0.5, -2.0]), sds[1]]]
        kind, noise = draw.random(), {"root": root}
        if kind < 0.2 and may_be_singular:
            root[1][1], self.singular = 0.0, True
        matrix = np.array(root) @ np.transpose(root)
        text = literal(matrix.tolist())
        if kind > 0.7:
            scale = np.outer(sds, sds)
            noise = {"precision": (np.array([[2, -0.5], [-0.5, 1]]) / scale).tolist()}
            text = f"precision = {literal(noise['precision'])}"

        def state(key, i):
            keys = [(*key, 0), (*key, 1)]
            self.state(lambda s: Normals(keys, mean.meaning(s, i), **noise), i if plated else -1)

        return f"MvNormal({mean.text}, {text})", state

    def pair(self, plated, previous=None):
        """The mean of a vector."""
        parts = [self.term(plated), self.term(plated)]
        text = f"[{parts[0].text}, {parts[1].text}]"
        track = previous or (plated and self.tracks and self.random.choice(self.tracks))
        if not track:
            return Piece(text, lambda s, i: [part.meaning(s, i) for part in parts])
        matrix, lag = [[self.coefficient() for _ in range(2)] for _ in range(2)], bool(previous)
        read = f"{track}[§{' - 1' * lag}]"
        forms = f"{literal(matrix)} @ {read}", f"{read} @ transpose({literal(matrix)})"

        def meaning(s, i):
            keys = [(track, i - lag, 0), (track, i - lag, 1)]
            rows = zip(matrix, parts, strict=True)
            return [[*zip(row, keys, strict=True), *part.meaning(s, i)] for row, part in rows]

        return Piece(f"{self.random.choice(forms)} + {text}", meaning)

    def declare(self, name, names, shape, drawn=True):
        names.append(name)
        self.shapes[name] = shape
        self.drawn += [name] * drawn
        if shape and names is not self.vectors:
            self.lines.append(f"var {name}[{', '.join(['N', '2'][: len(shape)])}]: real")

    def scalar(self):
        name, defined = self.name("x"), self.scalars and self.random.random() < 0.3
        atoms = [Piece(self.scalars[0], lambda s, i: [(self.scalars[0],)])] if defined else []
        text, state = (self.definition if defined else self.normal)(self.term(atoms=atoms), False)
        self.lines.append(f"{name} {'=' if defined else '~'} {text}")
        state((name,), 0)
        self.declare(name, self.scalars, (), not defined)

    def vector(self):
        name, (text, state) = self.name("v"), self.multivariate(self.pair(False), False)
        self.lines.append(f"{name} ~ {text}")
        state((name,), 0)
        self.declare(name, self.vectors, (2,))

    def array(self):
        name = self.name("a")
        self.each(name, *self.normal(self.term(True), True))
        self.declare(name, self.arrays, (self.size,))

    def each(self, name, text, state, first=0, sign="~"):
        self.plate(f"{name}[§] {sign} {text}", first)
        for i in range(first, self.size):
            state((name, i), i)

    def start(self, name, i, text, state):
        self.lines.append(f"{name}[{i}] ~ {text}")
        state((name, i), i)
        self.statements[-1] = i, self.statements[-1][1]

    def chain(self):
        name, lag = self.name("c"), self.random.choice([1, 1, 1, min(2, self.size - 1)])
        for i in range(lag):
            self.start(name, i, *self.normal(self.term(), False, direct=True))
        past = [Piece(f"{name}[§ - {k}]", lambda s, i, k=k: [(name, i - k)]) for k in {1, lag}]
        defined = self.random.random() < 0.15
        law = (self.definition if defined else self.normal)(self.term(True, past), True)
        self.each(name, *law, lag, "=" if defined else "~")
        self.declare(name, self.arrays, (self.size,))
        self.singular |= defined

    def track(self):
        name = self.name("w")
        self.start(name, 0, *self.multivariate(self.pair(False), False))
        self.each(name, *self.multivariate(self.pair(True, name), True), 1)
        self.declare(name, self.tracks, (self.size, 2))

    def field(self):
        """A variable with no law, held by energies."""
        name, flat = self.name("f"), (math.log(FLAT) + LOG_TWO_PI) / 2
        for i in range(self.size):
            self.state(lambda s, i=i: Normals([(name, i)], [[]], [[FLAT**0.5]], None, flat), i)
        own = Piece(f"{name}[§]", lambda s, i: [(1.0, (name, i))])
        self.squares(own, 0)
        step = Piece(
            f"{name}[§] - {name}[§ - 1]", lambda s, i: [(1.0, (name, i)), (-1.0, (name, i - 1))]
        )
        self.squares(step, 1)
        self.declare(name, self.arrays, (self.size,))

    def energy(self):
        self.squares(self.term(True, [self.atom(True)]), 0)

    def squares(self, term, first):
        name, sd = self.name("e"), self.sd()
        constant = math.log(sd) + LOG_TWO_PI / 2
        for i in range(first, self.size):
            self.state(
                lambda s, i=i: Normals([(name, i)], [term.meaning(s, i)], [[sd]], None, constant), i
            )
            self.observed[name, i] = self.values[name, i]
        aim = self.column([self.values.get((name, i), 0.0) for i in range(self.size)])
        forms = (
            "energy (({x}) - {a})^2 / (2 * {s!r}^2)",
            "energy 0.5 * (({a} - ({x})) / {s!r})^2",
            "factor exp(-(({x}) - {a}) * (({x}) - {a}) / {s!r}^2 / 2)",
            "energy (({x})^2 - 2 * {a} * ({x}) + {a}^2) / (2 * {s!r}^2)",
        )
        # A square that is multiplied out loses digits, and no filter takes it.
        form = self.random.choice(forms[: 3 + (self.scales == "plain" and not self.sequence)])
        self.plate(form.format(x=term.text, a=aim.text, s=sd), first)

    def readings(self):
        name = self.name("y")
        self.each(name, *self.normal(self.term(True, [self.atom(True)]), True))
        self.lines.append(
            f"data {name}[N]: real = {literal(self.seen((name, i) for i in range(self.size)))}"
        )

    def paired_readings(self):
        name = self.name("y")
        self.each(name, *self.multivariate(self.pair(True), True, False))
        rows = [self.seen([(name, i, 0), (name, i, 1)]) for i in range(self.size)]
        self.lines.append(f"data {name}[N, 2]: real = {literal(rows)}")

    def seen(self, keys):
        """The values of some elements, with gaps."""
        values = {key: self.values[key] if self.random.random() < 0.8 else None for key in keys}
        self.observed |= {key: value for key, value in values.items() if value is not None}
        return list(values.values())

    def add_clauses(self):
        draw, given, done = self.random, [], []
        for name in self.drawn:
            kind, shape = draw.random(), self.shapes[name]
            key = (name, *map(draw.randrange, shape))
            if kind < 0.12 and not self.singular:
                self.observed[key] = self.values[key]
                given.append(f"{spelt(key)} = {self.values[key]!r}")
            elif kind > 0.9 and len(key) < 3 and name[0] in "xac":
                self.forced[key] = self.values[key]
                done.append(f"{spelt(key)} = {self.values[key]!r}")
        for key, (count, _) in self.switches.items():
            if draw.random() < 0.1 and len(key) == 1:
                state = self.fixed[key] = self.setting[key]
                given.append(f"{spelt(key)} = {['false', 'true'][state] if count == 2 else state}")
        self.clauses = " ".join(
            f"{w} {', '.join(c)}" for w, c in (("given", given), ("do", done)) if c
        )

    @cached_property
    def truth(self):
        """For samplers: the mean and sd of the last unknown element, and the log evidence."""
        mixture = Mixture(self)
        found = {"log_evidence": (mixture.log_evidence, 1.0, 0.0)}
        for key in reversed([key for name in self.shapes for key in self.keys(name)]):
            (mean,), ((variance,),) = mixture.moments([key])
            if variance > 1e-20 * self.unit**2:
                return found | {spelt(key): (mean, variance**0.5, 0.0)}
        return found

    def keys(self, name):
        return [(name, *index) for index in np.ndindex(self.shapes[name])]


def spelt(key):
    name, *indices = key
    return name + (literal(indices) if indices else "")
