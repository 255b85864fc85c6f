"""Random energies, chances and weights."""

import numpy as np

from tests.finite.terms import FiniteScope, choose, literal
from tests.finite.world import Term, log


class Scope(FiniteScope):
    def real(self, depth=1):
        def scaled():
            scale = literal(self.program.energy())
            term = self.random.choice([self.integer, self.condition])(depth)
            return Term(f"({scale} * {term})", lambda w: scale(w) * term(w))

        def combined():
            a, b, flag = self.real(depth - 1), self.real(0), self.condition(0)
            text, value = self.random.choice(
                [
                    (f"({a} + {b})", lambda w: a(w) + b(w)),
                    (f"({a} - {b} / 2)", lambda w: a(w) - b(w) / 2),
                    (f"(-({a} + {b}) * {flag})", lambda w: -(a(w) + b(w)) * flag(w)),
                    (f"min({a}, {b})", lambda w: np.minimum(a(w), b(w))),
                    (f"tanh({a})", lambda w: np.tanh(a(w))),
                ]
            )
            return Term(text, value)

        simple = [scaled, lambda: self.lookup(self.program.energy)]
        if depth <= 0:
            return self.pick(*simple)
        return self.pick(
            *simple,
            combined,
            lambda: choose(self.condition(0), self.real(0), self.real(0)),
            lambda: self.summed(self.comprehension(lambda inner: inner.real(0))),
        )

    def chance(self, depth=1):
        def fixed():
            return literal(self.program.chance())

        def mixed():
            a, flag = self.chance(depth - 1), self.condition(0)
            return Term(f"(0.25 * {a} + 0.5 * {flag})", lambda w: 0.25 * a(w) + 0.5 * flag(w))

        def squashed():
            a = self.real(0)
            return Term(f"logistic(2 * tanh({a}))", lambda w: 1 / (1 + np.exp(-2 * np.tanh(a(w)))))

        simple = [
            lambda: self.lookup(self.program.chance),
            lambda: choose(self.condition(depth), fixed(), fixed()),
        ]
        others = [mixed, squashed, lambda: self.match(fixed)]
        return self.pick(*simple, *(others if depth > 0 else []))

    def log_weight(self, depth=1):
        """The text of a weight, with the value of its logarithm."""

        def logged(term):
            return term and Term(term.text, lambda w: log(term(w)))

        def exponential():
            a = self.real(depth)
            return Term(f"exp({a})", a.value)

        def counted():
            a, flag = self.integer(depth), self.condition(0)
            return Term(f"(abs({a}) + 0.5 * {flag})", lambda w: log(abs(a(w)) + 0.5 * flag(w)))

        def product():
            a, b = self.log_weight(0), self.log_weight(0)
            return Term(f"({a} * {b})", lambda w: a(w) + b(w))

        def long_product():
            items = self.comprehension(lambda inner: inner.log_weight(0))
            return Term(f"prod({items})", lambda w: sum(items(w)))

        def cancelling():
            a, name = self.integer(0), self.program.name("k")
            text = f"prod([{a} - 1 - {name} // 2 for {name} in 0..<4])"
            return Term(text, lambda w: 2 * log(abs((a(w) - 1) * (a(w) - 2))))

        simple = [lambda: logged(self.lookup(self.program.weight)), exponential, counted]
        if depth <= 0:
            return self.pick(*simple)
        return self.pick(
            *simple,
            product,
            long_product,
            lambda: cancelling() if self.program.has_zeros and self.random.random() < 0.3 else None,
            lambda: choose(self.condition(0), self.log_weight(0), self.log_weight(0)),
        )
