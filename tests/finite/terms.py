"""Random finite expressions over whatever is in scope. None can fail where it is evaluated."""

import functools
import math
import operator
from dataclasses import dataclass, field, replace

import numpy as np

from tests.finite.world import BOOL, COMPUTED, Term, constant, positions

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def choose(test, yes, no):
    return Term(
        f"(if {test} then {yes} else {no})", lambda w: np.where(test(w), yes(w), no(w)), yes.kind
    )


def index_term(name, kind):
    return Term(f"⟦{name}⟧", lambda w: w[name], kind)


def listed(terms):
    return Term(f"[{', '.join(map(str, terms))}]", lambda w: [term(w) for term in terms])


def literal(number):
    return Term(f"({number})" if number < 0 else str(number), lambda w: number)


def count(items):
    return sum(item * 1 for item in items)


@dataclass
class FiniteScope:
    """`atoms` are the scalars that may be read, and `arrays` the variables that are complete."""

    program: object
    atoms: list = field(default_factory=list)
    arrays: list = field(default_factory=list)
    sealed: bool = False  # inside a function or submodel, which reads no data

    @property
    def random(self):
        return self.program.random

    def plus(self, *atoms):
        """The newest atoms are the likeliest to be read."""
        return replace(self, atoms=self.atoms + list(atoms) * (1 + len(self.atoms) // 3))

    def pick(self, *makers):
        """The first result that is not None, of makers in random order."""
        makers = list(makers)
        while (made := makers.pop(self.random.randrange(len(makers)))()) is None:
            pass
        return made

    def atom(self, fits=lambda kind: True, depth=0):
        atoms = [atom for atom in self.atoms if fits(atom.kind)]
        arrays = [array for array in self.arrays if fits(array.kind)]
        if arrays and (not atoms or self.random.random() < 0.4):
            array = self.random.choice(arrays)
            return array.at(*(self.member(axis, depth - 1) for axis in array.axes))
        return self.random.choice(atoms) if atoms else None

    def typed(self):
        return self.atom(lambda kind: 0 < len(kind.values) < 6)

    def member(self, kind, depth=1):
        """A term whose values are all in `kind`."""
        fixed = constant(kind, self.random.choice(kind.values))
        if depth <= 0 or self.random.random() < 0.3:
            same = [atom for atom in self.atoms if atom.kind == kind]
            return self.random.choice(same) if same and self.random.random() < 0.8 else fixed
        if kind == BOOL:
            return self.condition(depth - 1)
        if kind.is_range and self.random.random() < 0.7:
            whole, size, low = self.integer(depth - 1), len(kind.values), kind.values[0]
            text = f"({whole} % {size}{f' + {low}' if low else ''})"
            return Term(text, lambda w: whole(w) % size + low, kind)
        other = self.atom(lambda found: found == kind) or self.member(kind, 0)
        return choose(self.condition(depth - 1), other, fixed)

    def lookup(self, entry, *last_axes):
        """An entry, or a row, of a new table of data."""
        indices = [self.typed() for _ in range(self.random.choice([1, 1, 2]))]
        if self.sealed or None in indices:
            return None
        axes = [index.kind for index in indices]
        name, table = self.program.table(axes, last_axes, entry)

        def value(w):
            at = (np.searchsorted(a.values, i(w) * 1) for a, i in zip(axes, indices, strict=True))
            return table[tuple(at)]

        return Term(f"{name}[{', '.join(map(str, indices))}]", value)

    def arms(self, result):
        """The text of a `match`, a function giving the number of the arm taken, and the arms."""
        subjects = [self.typed() for _ in range(self.random.choice([1, 1, 2]))]
        if None in subjects or len({subject.text for subject in subjects}) < len(subjects):
            return None
        if any("⟦" in subject.text for subject in subjects):
            return None  # a guard may leave an arm of an index unreachable
        left = {()}
        for subject in subjects:
            left = {(*case, value) for case in left for value in subject.kind.values}
        patterns, lines, results = [], [], []
        while left:
            case = self.random.choice(sorted(left))
            parts = [
                self.pattern(subject.kind, value, everything=len(lines) > 2)
                for subject, value in zip(subjects, case, strict=True)
            ]
            patterns.append([values for _, values in parts])
            left = {c for c in left if not all(map(operator.contains, patterns[-1], c))}
            results.append(result())
            lines.append(f"{', '.join(text for text, _ in parts)} => {results[-1]}")

        def taken(w):
            found = 0
            for number, pattern in reversed(list(enumerate(patterns))):
                fits = (among(s(w), values) for s, values in zip(subjects, pattern, strict=True))
                found = np.where(math.prod(fits), number, found)
            return found

        arms = "\n".join(lines)
        return f"(match ({', '.join(map(str, subjects))}) {{\n{arms}\n}})", taken, results

    def pattern(self, kind, value, everything):
        pick = self.random.random()
        if everything or pick < 0.2:
            return "_", kind.values
        if pick < 0.35 and kind.is_range:
            return f"{kind.values[0]}..{value}", range(kind.values[0], value + 1)
        if pick < 0.45:
            values = sorted({value, self.random.choice(kind.values)})
            return f"{{{', '.join(map(kind.spell, values))}}}", values
        return kind.spell(value), [value]

    def match(self, result):
        if (found := self.arms(result)) is None:
            return None
        text, taken, results = found
        return Term(text, lambda w: np.choose(taken(w), [r(w) for r in results]), results[0].kind)

    def comprehension(self, item, may_be_empty=True):
        name = self.program.name("k")
        axes = [axis for array in self.arrays for axis in array.axes]
        kind = self.random.choice([*axes, positions(self.random.randint(1, 3))])
        index = index_term(name, kind)
        body, guard, skipped = item(self.plus(index)), "", None
        if self.random.random() < 0.3 and (may_be_empty or len(kind.values) > 1):
            skipped = self.random.choice(kind.values)
            guard = f" if {name} != {kind.spell(skipped)}"

        def value(w):
            found = []
            for w[name] in kind.values:
                found += [body(w)] if w[name] != skipped else []
            return found

        text = f"[{body} for {name} in {kind.text}{guard}]"
        return Term(text.replace(index.text, name), value)

    def section(self, fits):
        """One axis of an array, or a part of it. It is not empty."""
        arrays = [array for array in self.arrays if fits(array.kind)]
        if not arrays:
            return None
        array = self.random.choice(arrays)
        along = self.random.randrange(len(array.axes))
        axis = array.axes[along]
        indices = [self.member(other, 0) for other in array.axes]
        text, values = ":", axis.values
        if axis.is_size and self.random.random() < 0.5:
            low = self.random.randrange(len(values))
            high = self.random.randint(low + 1, len(values))
            gathered = self.random.choices(values, k=3)
            text, values = self.random.choice(
                [
                    (f"{low}:{high}", values[low:high]),
                    (f"{low}:", values[low:]),
                    ("::-1", values[::-1]),
                    ("::2", values[::2]),
                    (str(gathered), gathered),
                ]
            )
        before, after = indices[:along], indices[along + 1 :]
        items = [array.at(*before, constant(axis, value), *after) for value in values]
        inside = ", ".join(map(str, [*before, text, *after]))
        whole = array.name if inside == ":" else f"{array.name}[{inside}]"
        return Term(whole, listed(items).value, array.kind)

    def flags(self, depth):
        def compared():
            if (items := self.section(lambda kind: kind.values)) is None:
                return None
            other = self.member(items.kind, 0)
            return Term(f"({items} == {other})", lambda w: [k == other(w) for k in items(w)])

        return self.pick(
            lambda: self.section(lambda kind: kind == BOOL),
            lambda: self.section(lambda kind: kind == BOOL),
            compared,
            lambda: self.comprehension(lambda inner: inner.condition(depth), may_be_empty=False),
            lambda: listed([self.condition(0) for _ in range(self.random.randint(1, 4))]),
        )

    def integers(self, depth):
        return self.pick(
            lambda: self.section(lambda kind: kind.form == "int"),
            lambda: self.section(lambda kind: kind.form == "int"),
            lambda: self.comprehension(lambda inner: inner.integer(depth), may_be_empty=False),
            lambda: listed([self.integer(0) for _ in range(self.random.randint(1, 4))]),
        )

    def integer(self, depth=1):
        if depth <= 0 or self.random.random() < 0.15:
            atom = self.atom(depth=depth + (self.random.random() < 0.3))
            if atom is None or self.random.random() < 0.07:
                return constant(COMPUTED, self.random.randint(-1, 3))
            if atom.kind.form == "int":
                return atom
            flag = self.test_of(atom)
            return Term(f"({flag} + 0)", lambda w: flag(w) * 1, COMPUTED)
        made = self.pick(
            lambda: self.arithmetic(depth - 1),
            lambda: self.arithmetic(depth - 1),
            lambda: self.reduction(depth - 1),
            lambda: choose(self.condition(0), self.integer(depth - 1), self.integer(0)),
            lambda: self.match(lambda: self.integer(0)),
            lambda: self.call(FiniteScope.integer),
            lambda: self.long_sum() if self.random.random() < 0.2 else None,
            lambda: self.dot() if self.random.random() < 0.5 else None,
        )
        return replace(made, kind=COMPUTED)

    def arithmetic(self, depth):
        a, b = self.integer(depth), self.integer(0)
        size = self.random.choice([2, 3, -2])
        text, value = self.random.choice(
            [
                (f"({a} + {b})", lambda w: a(w) + b(w)),
                (f"({a} - {b})", lambda w: a(w) - b(w)),
                (f"({a} * {b} % 5)", lambda w: a(w) * b(w) % 5),
                (f"(({a} + {b}) % {size})", lambda w: (a(w) + b(w)) % size),
                (f"({a} // {size})", lambda w: a(w) // size),
                (f"(-{a})", lambda w: -a(w)),
                (f"abs({a} - {b})", lambda w: abs(a(w) - b(w))),
                (f"max({a}, {b})", lambda w: np.maximum(a(w), b(w))),
                (f"min({a}, {b})", lambda w: np.minimum(a(w), b(w))),
                (f"[{a}, 2, {b}][{b} % 3]", lambda w: np.choose(b(w) % 3, [a(w), 2, b(w)])),
                (
                    f"(if {b} != 0 then {a} // {b} else 1)",
                    lambda w: np.where(b(w), a(w) // np.where(b(w), b(w), 1), 1),
                ),
            ]
        )
        return Term(text, value)

    def reduction(self, depth):
        name, reduce = self.random.choice(
            [
                ("sum", count),
                ("sum", count),
                ("prod", math.prod),
                ("max", functools.partial(functools.reduce, np.maximum)),
                ("min", functools.partial(functools.reduce, np.minimum)),
            ]
        )
        items = self.integers(0 if name == "prod" else depth)
        if name == "sum" and self.random.random() < 0.5:
            return self.summed(self.flags(depth))
        if name == "prod":
            return Term(f"(prod({items} % 4 - 1) % 7)", lambda w: signed_product(items(w)) % 7)
        return Term(f"{name}({items})", lambda w: reduce(items(w)))

    def long_sum(self):
        """Of too many terms to write out."""
        vectors = [a for a in self.arrays if len(a.axes) == 1 and a.axes[0].is_size]
        if not vectors or (vector := self.random.choice(vectors)).kind.form == "label":
            return None
        name, size, modulus = self.program.name("k"), len(vector.keys), self.random.randint(2, 5)
        return Term(
            f"(sum([{vector.name}[{name} % {size}] for {name} in 0..<29]) % {modulus})",
            lambda w: count(w[vector.name, k % size] for k in range(29)) % modulus,
        )

    def dot(self):
        vectors = [a for a in self.arrays if len(a.axes) == 1 and a.axes[0].is_size]
        if not vectors or (vector := self.random.choice(vectors)).kind.form == "label":
            return None
        scales = self.random.choices([-1, 0, 1, 2], k=len(vector.keys))
        pairs = list(zip(scales, vector.keys, strict=True))
        return Term(f"({scales} @ {vector.name})", lambda w: sum(s * w[key] for s, key in pairs))

    def summed(self, items):
        return Term(f"sum({items})", lambda w: count(items(w)))

    def call(self, make):
        """A new function, applied."""
        arguments = [self.atom() for _ in range(self.random.randint(1, 2))]
        if None in arguments:
            return None
        names, inner = self.parameters(arguments)
        body, name = make(inner, 1), self.program.name("f")
        self.program.declare(f"def {name}({', '.join(names)}) = {body}")

        def value(w):
            w.update(zip(names, [argument(w) for argument in arguments], strict=True))
            return body(w)

        return Term(f"{name}({', '.join(map(str, arguments))})", value, body.kind)

    def parameters(self, arguments):
        """Names for the arguments, and the scope of a body that reads only them."""
        names = [self.program.name("a") for _ in arguments]
        atoms = [
            Term(name, operator.itemgetter(name), COMPUTED if a.kind.form == "int" else a.kind)
            for name, a in zip(names, arguments, strict=True)
        ]
        if any("⟦" in argument.text for argument in arguments):
            atoms = [replace(atom, text=f"⟦{atom}⟧") for atom in atoms]
        return names, type(self)(self.program, atoms, sealed=True)

    def test_of(self, atom):
        if atom.kind == BOOL:
            return atom
        kind, choices = atom.kind, atom.kind.values or (0, 1, 2)
        values = sorted({self.random.choice(choices) for _ in range(self.random.randint(1, 2))})
        if len(values) > 1:
            text = f"({atom} in {{{', '.join(map(kind.spell, values))}}})"
            return Term(text, lambda w: among(atom(w), values), BOOL)
        other = self.member(kind, 0) if kind.values else constant(kind, values[0])
        other = constant(kind, values[0]) if other.text == atom.text else other
        sign = self.random.choice(list(COMPARISONS)[: 2 if kind.form == "label" else None])
        return Term(
            f"({atom} {sign} {other})", lambda w: COMPARISONS[sign](atom(w), other(w)), BOOL
        )

    def condition(self, depth=1):
        if depth <= 0 or self.random.random() < 0.2:
            atom = self.atom(depth=depth)
            return self.test_of(atom) if atom else constant(BOOL, self.random.randrange(2))
        made = self.pick(
            lambda: self.comparison(depth),
            lambda: self.connective(depth - 1),
            lambda: self.gate(depth - 1),
            lambda: self.call(FiniteScope.condition) if self.random.random() < 0.3 else None,
        )
        return replace(made, kind=BOOL)

    def comparison(self, depth):
        a, b = self.integer(depth), self.integer(0)
        sign = self.random.choice(list(COMPARISONS))
        if self.random.random() < 0.15:
            return Term(f"({a} in 1..2)", lambda w: among(a(w), (1, 2)))
        return Term(f"({a} {sign} {b})", lambda w: COMPARISONS[sign](a(w), b(w)))

    def connective(self, depth):
        a, b = self.condition(depth), self.condition(0)
        text, value = self.random.choice(
            [
                (f"({a} and {b})", lambda w: np.logical_and(a(w), b(w))),
                (f"({a} or {b})", lambda w: np.logical_or(a(w), b(w))),
                (f"(not {a})", lambda w: np.logical_not(a(w))),
                (f"({a} != {b})", lambda w: a(w) != b(w)),
                (f"implies({a}, {b})", lambda w: a(w) <= b(w)),
            ]
        )
        return Term(text, value)

    def gate(self, depth):
        flags = self.flags(depth)
        form, holds = self.random.choice(
            [
                ("any({})", lambda true, size: true > 0),
                ("all({})", lambda true, size: true == size),
                ("(sum({}) % 2 == 0)", lambda true, size: true % 2 == 0),
                ("(sum({}) <= 1)", lambda true, size: true <= 1),
                ("nand({})", lambda true, size: true < size),
                ("nor({})", lambda true, size: true == 0),
                ("xor({})", lambda true, size: true % 2 == 1),
                ("at_least(2, {})", lambda true, size: true >= 2),
                ("exactly(1, {})", lambda true, size: true == 1),
                ("majority({})", lambda true, size: 2 * true > size),
            ]
        )
        return Term(form.format(flags), lambda w: holds(count(items := flags(w)), len(items)))


def among(value, choices):
    return sum(value == choice for choice in choices) > 0


def signed_product(items):
    return math.prod(item % 4 - 1 for item in items)
