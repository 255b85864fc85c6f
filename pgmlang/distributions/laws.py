"""Laws: distributions with their arguments, and the ways to combine them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Ints, Shape
from pgmlang.base.errors import ModelError
from pgmlang.base.source import Span
from pgmlang.distributions.definition import Distribution, Rule, Support, is_whole
from pgmlang.expr.build import apply, as_expr, check, constant, gather, select, switch
from pgmlang.expr.nodes import Constant, Expr, Operand

# Takes an argument and the number of its axes that belong to one draw.
Rewrite = Callable[[Expr, int], Expr]


class Law(ABC):
    """The distribution of one draw, once its arguments have no axes to broadcast over.

    Densities and tails are expressions that fault where an argument is not valid.
    """

    @abstractmethod
    def log_density(self, x: Expr) -> Expr: ...

    @abstractmethod
    def log_tail(self, x: Expr, upper: bool) -> Expr:
        """The log probability of a draw above `x` if `upper`, else at or below it."""

    @abstractmethod
    def rewritten(self, rewrite: Rewrite) -> "Law":
        """This law over other arguments; lowering uses it to take one element of a broadcast."""

    @abstractmethod
    def arguments_and_ranks(self) -> list[tuple[Expr, int]]:
        """Every expression that the law reads, as `rewritten` would pass it."""

    @property
    @abstractmethod
    def support(self) -> Support: ...

    @property
    def shape(self) -> Shape:
        """The shape of one draw."""
        return ()

    @property
    def discrete(self) -> bool:
        return self.support in ("bool", "int")


@dataclass(frozen=True, eq=False)
class Simple(Law):
    """A distribution with an argument for each parameter, given under one of its `names`."""

    distribution: Distribution
    names: tuple[str, ...]
    arguments: tuple[Expr, ...]
    span: Span | None = None

    @property
    def support(self) -> Support:
        return self.distribution.support

    @property
    def shape(self) -> Shape:
        sizes = {n for given, rank in self.arguments_and_ranks() for n in given.shape[::-1][:rank]}
        if len(sizes) > 1:
            message = f"the arguments of {self.distribution.name} differ in size: {sorted(sizes)}"
            raise ModelError(message, self.span)
        return tuple(sizes) * self.distribution.rank

    @cached_property
    def canonical(self) -> tuple[Expr, ...]:
        """The arguments as the parameters' first names mean them: `sd` for a `variance`."""
        return tuple(
            given if name == parameter.name else parameter.alternatives[name].convert(given)
            for parameter, name, given in zip(
                self.distribution.parameters, self.names, self.arguments, strict=True
            )
        )

    def arguments_and_ranks(self) -> list[tuple[Expr, int]]:
        ranks = (parameter.rank for parameter in self.distribution.parameters)
        return list(zip(self.arguments, ranks, strict=True))

    def rewritten(self, rewrite: Rewrite) -> Law:
        return replace(self, arguments=tuple(rewrite(*pair) for pair in self.arguments_and_ranks()))

    def log_density(self, x: Expr) -> Expr:
        low, high = self.distribution.bounds(*self.canonical)
        inside = _within(x, low, high) if not self.distribution.rank else []
        if self.discrete and x.kind == "real" and not x.shape:
            inside.append(is_whole(x))
        density = self.distribution.log_density(x, *self.canonical)
        return self.checked(_only_where(inside, density))

    def log_tail(self, x: Expr, upper: bool) -> Expr:
        tails = self.distribution.log_cdf, self.distribution.log_survival
        wanted, other = tails[upper], tails[not upper]
        point = apply("floordiv", x, 1) if self.discrete else x
        if wanted:
            tail = wanted(point, *self.canonical)
        elif other:
            tail = apply("log1mexp", other(point, *self.canonical))
        else:
            raise ModelError(f"{self.distribution.name} has no cumulative distribution", self.span)
        low, high = self.distribution.bounds(*self.canonical)
        below, above = (0.0, -math.inf) if upper else (-math.inf, 0.0)
        outside = (x < low) | (x <= -math.inf)
        return self.checked(select(outside, below, select(x >= high, above, tail)))

    def checked(self, value: Expr) -> Expr:
        """`value`, with a fault wherever an argument breaks its rule."""
        title = self.distribution.name

        def under(rule: Rule | None, subject: str, *given: Expr) -> Expr:
            if not rule:
                return value
            message = f"{subject} must {rule.words}; here: {', '.join(['{}'] * len(given))}"
            return check(value, rule.holds(*given), message, *given, span=self.span)

        value = under(self.distribution.rule, f"the arguments of {title}", *self.arguments)
        for parameter, name, given in zip(
            self.distribution.parameters, self.names, self.arguments, strict=True
        ):
            rule = parameter.rule if name == parameter.name else parameter.alternatives[name].rule
            value = under(rule, f"the {name} of {title}", given)
        return value


@dataclass(frozen=True, eq=False)
class Relabelled(Law):
    """A law over the positions `0..<K`, with position k standing for the integer `numbers[k]`."""

    base: Law
    numbers: Ints  # ascending

    @property
    def support(self) -> Support:
        return "int"

    def arguments_and_ranks(self) -> list[tuple[Expr, int]]:
        return self.base.arguments_and_ranks()

    def rewritten(self, rewrite: Rewrite) -> Law:
        return replace(self, base=self.base.rewritten(rewrite))

    @property
    def _consecutive(self) -> bool:
        return bool((np.diff(self.numbers) == 1).all())

    def _position(self, x: Expr) -> Expr:
        """The position of the greatest number at or below `x`, or a negative one."""
        if self._consecutive:
            return x - int(self.numbers[0])
        return apply("add", -1, *(x >= int(number) for number in self.numbers))

    def log_density(self, x: Expr) -> Expr:
        position = self._position(x)
        if not self._consecutive:
            listed = apply("eq", gather(constant(self.numbers), [apply("max", position, 0)]), x)
            position = select(listed, position, -1)
        return self.base.log_density(position)

    def log_tail(self, x: Expr, upper: bool) -> Expr:
        return self.base.log_tail(self._position(x), upper)


@dataclass(frozen=True, eq=False)
class Truncated(Law):
    """A scalar law kept between `low` and `high`, both included."""

    base: Law
    low: Expr
    high: Expr
    span: Span | None = None

    @property
    def support(self) -> Support:
        return self.base.support

    def arguments_and_ranks(self) -> list[tuple[Expr, int]]:
        return [*self.base.arguments_and_ranks(), (self.low, 0), (self.high, 0)]

    def rewritten(self, rewrite: Rewrite) -> Law:
        ends = rewrite(self.low, 0), rewrite(self.high, 0)
        return Truncated(self.base.rewritten(rewrite), *ends, self.span)

    @cached_property
    def before_low(self) -> Expr:
        """The draws that are kept lie above this."""
        if not self.discrete:
            return self.low
        return select(self.low > -math.inf, -apply("floordiv", -self.low, 1) - 1, -math.inf)

    def _log_mass(self, after: Expr, through: Expr) -> Expr:
        """Of the base's draws in (after, through], from the tail where rounding hurts less."""

        def difference(larger: Expr, smaller: Expr) -> Expr:
            return select(larger > smaller, larger + apply("log1mexp", smaller - larger), -math.inf)

        tail = self.base.log_tail
        return select(
            tail(after, False) < -math.log(2),
            difference(tail(through, False), tail(after, False)),
            difference(tail(after, True), tail(through, True)),
        )

    def _normalised(self, log_weight: Expr) -> Expr:
        mass = self._log_mass(self.before_low, self.high)
        message = "Truncated keeps none of the distribution between {} and {}"
        kept = check(mass, mass > -math.inf, message, self.low, self.high, span=self.span)
        return log_weight - kept

    def log_density(self, x: Expr) -> Expr:
        inside = _within(x, self.low, self.high)
        return self._normalised(_only_where(inside, self.base.log_density(x)))

    def log_tail(self, x: Expr, upper: bool) -> Expr:
        cut = apply("min", apply("max", x, self.before_low), self.high)
        ends = (cut, self.high) if upper else (self.before_low, cut)
        return self._normalised(self._log_mass(*ends))


@dataclass(frozen=True, eq=False)
class Choice(Law):
    """The law at the position `selector`. Make one with `choose`."""

    selector: Expr
    laws: tuple[Law, ...]

    @property
    def support(self) -> Support:
        supports = {law.support for law in self.laws}
        if len(supports) == 1:
            return supports.pop()
        if supports == {"positive", "probability"}:
            return "positive"
        return "int" if supports == {"bool", "int"} else "real"

    @property
    def shape(self) -> Shape:
        return self.laws[0].shape

    def arguments_and_ranks(self) -> list[tuple[Expr, int]]:
        inner = (pair for law in self.laws for pair in law.arguments_and_ranks())
        return [(self.selector, 0), *inner]

    def rewritten(self, rewrite: Rewrite) -> Law:
        return choose(rewrite(self.selector, 0), [law.rewritten(rewrite) for law in self.laws])

    def log_density(self, x: Expr) -> Expr:
        return switch(self.selector, [law.log_density(x) for law in self.laws])

    def log_tail(self, x: Expr, upper: bool) -> Expr:
        return switch(self.selector, [law.log_tail(x, upper) for law in self.laws])


def choose(selector: Expr, laws: Sequence[Law], span: Span | None = None) -> Law:
    """The law at the position `selector`: one `Simple` if only their arguments differ."""
    if isinstance(selector, Constant) and not selector.shape:
        return laws[int(selector.value)]
    first = laws[0]
    moved = [law for law in laws if isinstance(law, Relabelled)]
    if len(moved) == len(laws) and all(np.array_equal(m.numbers, moved[0].numbers) for m in moved):
        return replace(moved[0], base=choose(selector, [law.base for law in moved], span))
    simple = [law for law in laws if isinstance(law, Simple)]
    forms = {(s.distribution.name, s.names, *(a.shape for a in s.arguments)) for s in simple}
    if not isinstance(first, Simple) or len(simple) < len(laws) or len(forms) > 1 or selector.shape:
        return Choice(selector, tuple(laws))
    columns = zip(*(law.arguments for law in simple), strict=True)
    merged = tuple(c[0] if len(set(c)) == 1 else switch(selector, c) for c in columns)
    return replace(first, arguments=merged, span=span or first.span)


def _within(x: Expr, low: Operand, high: Operand) -> list[Expr]:
    """The tests that `x` is between two ends, less those that cannot fail."""
    least, most = (0, 1) if x.kind == "bool" else (-math.inf, math.inf)
    low, high = as_expr(low), as_expr(high)
    tests = []
    if not (isinstance(low, Constant) and (low.value <= least).all()):
        tests.append(x >= low)
    if not (isinstance(high, Constant) and (high.value >= most).all()):
        tests.append(x <= high)
    return tests


def _only_where(conditions: Sequence[Expr], log_density: Expr) -> Expr:
    return select(apply("and", *conditions), log_density, -math.inf) if conditions else log_density
