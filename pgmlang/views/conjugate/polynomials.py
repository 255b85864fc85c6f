"""Sums of products of the statistics of one variable, with expressions as coefficients."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from pgmlang.distributions.exponential import Statistic
from pgmlang.expr.build import apply, constant, is_number, reduce, renamed, substitute, switch
from pgmlang.expr.nodes import Constant, Expr, Plate, Symbol
from pgmlang.views.conjugate.reading import Indices, all_alike

ZERO, ONE = constant(0.0), constant(1.0)
_MOST_MONOMIALS = 600


class NotConjugate(Exception):
    """An expression has no such form. The message is a reason that users see."""


@dataclass(frozen=True)
class Factor:
    """One entry of a statistic: `indices` pick a draw, and then the entry."""

    statistic: Statistic
    indices: Indices

    def joins(self, other: "Factor") -> bool:
        same = self.statistic.function == other.statistic.function
        return same and all_alike(self.indices, other.indices)

    def raised(self, power: float) -> "Factor":
        return Factor(replace(self.statistic, power=power), self.indices)


@dataclass(frozen=True)
class Monomial:
    """The sum over `plate` of `coefficient` times the factors."""

    plate: Plate
    coefficient: Expr
    factors: tuple[Factor, ...]

    def mapped(self, change: Callable[[Expr], Expr]) -> "Monomial":
        factors = (Factor(f.statistic, tuple(map(change, f.indices))) for f in self.factors)
        return Monomial(self.plate, change(self.coefficient), tuple(factors))

    def like(self, other: "Monomial") -> bool:
        if self.plate != other.plate or len(self.factors) != len(other.factors):
            return False
        pairs = zip(self.factors, other.factors, strict=True)
        return all(a.statistic == b.statistic and a.joins(b) for a, b in pairs)

    def __mul__(self, other: "Monomial") -> "Monomial":
        plate, fresh = renamed(other.plate)
        other = other.mapped(lambda node: substitute(node, fresh))
        factors = list(self.factors)
        for factor in other.factors:
            at = next((at for at, own in enumerate(factors) if own.joins(factor)), None)
            if at is None:
                factors.append(factor)
            else:
                factors[at] = factor.raised(factor.statistic.power + factors[at].statistic.power)
        kept = tuple(factor for factor in factors if factor.statistic.power)
        return Monomial(self.plate + plate, self.coefficient * other.coefficient, kept)


@dataclass(frozen=True)
class Polynomial:
    """`offset` and the coefficients and indices of the monomials do not read the variable."""

    offset: Expr = ZERO
    monomials: tuple[Monomial, ...] = ()

    def scaled(self, scale: Callable[[Expr], Expr]) -> "Polynomial":
        """With a linear function applied to each coefficient."""
        return Polynomial(
            ZERO if is_number(self.offset, 0) else scale(self.offset),
            tuple(replace(part, coefficient=scale(part.coefficient)) for part in self.monomials),
        )

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        if len(self.monomials) * len(other.monomials) > _MOST_MONOMIALS:
            raise NotConjugate("a product has too many terms")
        parts = [Polynomial(ZERO, tuple(a * b for a in self.monomials for b in other.monomials))]
        if not is_number(self.offset, 0):
            parts.append(other.scaled(lambda part: self.offset * part))
        if not is_number(other.offset, 0):
            parts.append(Polynomial(ZERO, self.monomials).scaled(lambda part: other.offset * part))
        return added(parts)

    def squared(self) -> "Polynomial":
        """With each cross term once."""
        parts = [Polynomial(ZERO if is_number(self.offset, 0) else self.offset**2.0)]
        for at, monomial in enumerate(self.monomials):
            own = Polynomial(ZERO, (monomial,))
            earlier = Polynomial(self.offset, self.monomials[:at])
            parts += [own * own, (earlier * own).scaled(lambda part: 2.0 * part)]
            if at * at > 2 * _MOST_MONOMIALS:
                raise NotConjugate("a square has too many terms")
        return added(parts)

    def summed(self, plate: Plate) -> "Polynomial":
        return Polynomial(
            ZERO if is_number(self.offset, 0) else reduce("sum", plate, self.offset),
            tuple(replace(part, plate=plate + part.plate) for part in self.monomials),
        )


def single(statistic: Statistic, indices: Indices) -> Polynomial:
    return Polynomial(ZERO, (Monomial((), ONE, (Factor(statistic, indices),)),))


def added(parts: Iterable[Polynomial]) -> Polynomial:
    offsets: list[Expr] = [ZERO]
    merged: list[Monomial] = []
    for part in parts:
        offsets.append(part.offset)
        for monomial in part.monomials:
            at = next((at for at, other in enumerate(merged) if other.like(monomial)), None)
            if not monomial.factors:
                plate, value = monomial.plate, monomial.coefficient
                offsets.append(reduce("sum", plate, value) if plate else value)
            elif at is None:
                merged.append(monomial)
            else:
                both = merged[at].coefficient + monomial.coefficient
                merged[at] = replace(monomial, coefficient=both)
    kept = tuple(monomial for monomial in merged if not is_number(monomial.coefficient, 0))
    return Polynomial(apply("add", *offsets), kept)


def gated(selector: Expr, branches: Sequence[Polynomial]) -> Polynomial:
    """The branch at the position `selector`. The others have coefficients and indices of 0."""

    def masked(position: int, monomial: Monomial) -> Monomial:
        def only(node: Expr) -> Expr:
            zero = ZERO if node.kind == "real" else constant(0)
            return switch(selector, [node if k == position else zero for k in range(len(branches))])

        def index(node: Expr) -> Expr:
            return node if isinstance(node, Constant | Symbol) else only(node)

        return replace(monomial.mapped(index), coefficient=only(monomial.coefficient))

    parts = [
        Polynomial(ZERO, tuple(masked(position, part) for part in branch.monomials))
        for position, branch in enumerate(branches)
    ]
    offsets = [branch.offset for branch in branches]
    if all(all_alike(offsets[:1], [offset]) for offset in offsets):
        return added([Polynomial(offsets[0]), *parts])
    return added([Polynomial(switch(selector, offsets)), *parts])
