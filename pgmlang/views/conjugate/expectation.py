"""Expectations of expressions when draws are independent, as expressions over their moments."""

from collections.abc import Mapping
from dataclasses import replace

from pgmlang.distributions.exponential import STATE, Statistic
from pgmlang.expr.build import apply, gather, loop_over, rebuild, reduce, select, switch
from pgmlang.expr.nodes import Apply, Expr, Random, Reduce, Switch, Symbol
from pgmlang.graph.dependencies import reads_of
from pgmlang.graph.variables import Variable
from pgmlang.views.conjugate.polynomials import Factor, Monomial, NotConjugate
from pgmlang.views.conjugate.reading import FALSE, TRUE, Indices, is_operation
from pgmlang.views.conjugate.view import (
    ConjugateView,
    Term,
    as_entry,
    paired,
    state_number,
    with_element,
)


class Expectation:
    """`ranks` has each uncertain variable, and how many of its axes one independent draw has.

    Results read the other variables as before, and the leaves in `moments`. Bind each of those to
    the expected statistic of every draw, in the shape that `Conditional.shape_of` gives.
    """

    def __init__(self, view: ConjugateView, ranks: Mapping[Variable, int]) -> None:
        self.view, self.ranks = view, ranks
        self.moments: dict[tuple[Variable, Statistic], Random] = {}
        self._uncertain = {variable.node: variable for variable in ranks}
        self._known: dict[Expr, Expr] = {}

    def __call__(self, node: Expr) -> Expr:
        """The expectation of a scalar, or `NotConjugate`."""
        if node not in self._known:
            self._known[node] = self._expect(node) if self._read_by(node) else node
        return self._known[node]

    def term(self, term: Term) -> Term:
        """The term's expectation. It gains a loop over the states of each gate in its indices."""
        for index in term.indices:
            if self._read_by(index):
                if not (gate := self._gate(index)):
                    raise NotConjugate("an index depends on a variable that is not finite")
                state, chance = self._state(*gate)
                number = state_number(gate[0], state)
                indices = tuple(with_element(part, *gate, number) for part in term.indices)
                coefficient = apply("times", chance, with_element(term.coefficient, *gate, number))
                plate = (*term.plate, loop_over(state))
                return self.term(Term(term.source, plate, term.statistic, indices, coefficient))
        return replace(term, coefficient=self(term.coefficient))

    def moment(self, variable: Variable, statistic: Statistic) -> Random:
        if (variable, statistic) not in self.moments:
            shape = self.view.conditional(variable, self.ranks[variable]).shape_of(statistic)
            self.moments[variable, statistic] = Random(variable.name, -1, shape, "real")
        return self.moments[variable, statistic]

    def _read_by(self, node: Expr) -> list[Variable]:
        found = [self._uncertain[n] for n in self.view.readers(node) if n in self._uncertain]
        return sorted(found, key=lambda variable: variable.first)

    def _expect(self, node: Expr) -> Expr:
        if self._passes_through(node):
            return rebuild(node, [self(child) for child in node.children])
        if isinstance(node, Switch) and not self._read_by(node.selector):
            return switch(node.selector, [self(branch) for branch in node.branches])
        if gate := self._gate(node):
            state, chance = self._state(*gate)
            value = self(with_element(node, *gate, state_number(gate[0], state)))
            return reduce("sum", (loop_over(state),), apply("times", chance, value))
        variable = self._read_by(node)[0]
        form = self.view.expansion(variable)(node)
        parts = [self._monomial(variable, monomial) for monomial in form.monomials]
        return apply("add", self(form.offset), *parts)

    def _passes_through(self, node: Expr) -> bool:
        """Whether the expectation is the same operation on those of the parts."""
        if isinstance(node, Reduce):
            return node.reduction == "sum"
        if is_operation(node, "mul", "times"):
            read = [variable for child in node.children for variable in self._read_by(child)]
            return len(read) == len(set(read))
        if is_operation(node, "div"):
            return not self._read_by(node.children[1])
        return isinstance(node, Apply) and node.name in ("add", "neg")

    def _gate(self, node: Expr) -> tuple[Variable, Indices] | None:
        """One uncertain finite element that is read outside any inner loop over it."""
        for read, indices in reads_of(node):
            variable = self._uncertain.get(read)
            if variable and variable.domain.finite and len(indices) == len(read.shape):
                plain = not any(self._read_by(index) for index in indices)
                if plain and all(index.free <= node.free for index in indices):
                    return variable, indices
        return None

    def _state(self, variable: Variable, place: Indices) -> tuple[Symbol, Expr]:
        state = Symbol("", len(variable.domain.states))
        return state, gather(self.moment(variable, STATE), [*place, state])

    def _monomial(self, variable: Variable, monomial: Monomial) -> Expr:
        axes, factors = len(variable.shape) - self.ranks[variable], monomial.factors
        if len(factors) > 2 or any(self._read_by(i) for f in factors for i in f.indices):
            raise NotConjugate(f"a product of elements of {variable.name} has no simple mean")

        def mean(factor: Factor) -> Expr:
            entry = as_entry(factor, axes)
            return gather(self.moment(variable, entry.statistic), entry.indices)

        together, product = (
            paired(factors[0], factors[1], axes) if factors[1:] else (TRUE, factors[0])
        )
        if together is TRUE:
            value = mean(product)
        else:
            value = mean(factors[0]) * mean(factors[1])
            value = value if together is FALSE else select(together, mean(product), value)
        value = apply("times", self(monomial.coefficient), value)
        return reduce("sum", monomial.plate, value) if monomial.plate else value
