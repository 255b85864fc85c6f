"""Each family as Gaussian noise on a linear form, or as a quadratic log weight."""

from dataclasses import dataclass

from pgmlang.distributions.laws import Choice, Law, Simple
from pgmlang.expr.build import constant, gather, switch
from pgmlang.expr.nodes import Expr, Symbol
from pgmlang.graph.families import Definition, Draw, Family, Weight
from pgmlang.views.linear.forms import ZERO, Expander, Form, NotLinear, switched, total

GAUSSIAN_LAWS = ("Normal", "MvNormal")


@dataclass(frozen=True, eq=False)
class Noisy:
    """In each row of the family's plate, `child = mean + noise`. A definition has no noise.

    For a vector draw, `child` and `mean` are of the coordinate `axis`, and `spread` is the
    covariance. Otherwise it is the standard deviation.
    """

    family: Draw | Definition
    axis: Symbol | None
    child: Form
    mean: Form
    spread: Expr

    @property
    def residual(self) -> Form:
        return total([self.child, self.mean.scaled(lambda part: -part)])


@dataclass(frozen=True, eq=False)
class Weighted:
    """A log weight in each row of the family's plate. It may read no unknown at all."""

    family: Draw | Weight
    form: Form


Statement = Noisy | Weighted


def statement_of(family: Family, expander: Expander) -> Statement:
    """Raises `NotLinear`. A definition must be of an unknown variable."""
    try:
        return _read(family, expander)
    except NotLinear as reason:
        place = f" at {family.span}" if family.span else ""
        raise NotLinear(f"{reason}{place}") from None


def is_gaussian(law: Law) -> bool:
    if isinstance(law, Choice):
        return all(map(is_gaussian, law.laws))
    return isinstance(law, Simple) and law.distribution.name in GAUSSIAN_LAWS


def _read(family: Family, expander: Expander) -> Statement:
    if isinstance(family, Weight):
        return Weighted(family, expander.quadratic(family.log_weight))
    if isinstance(family, Definition):
        scalar = family.by_element
        child = expander.linear(gather(scalar.variable.node, scalar.indices))
        return Noisy(scalar, None, child, expander.linear(scalar.value), ZERO)
    if not is_gaussian(family.law):
        if expander.unknown_in(family.variable.node):
            raise NotLinear(f"{family.variable.name} is not Normal")
        return Weighted(family, expander.quadratic(family.log_weight))
    axes = [Symbol("", size) for size in family.law.shape]
    child = expander.linear(gather(family.variable.node, [*family.indices, *axes]))
    mean, spread = moments_of(family.law, axes, expander)
    return Noisy(family, axes[0] if axes else None, child, mean, spread)


def moments_of(law: Law, axes: list[Symbol], expander: Expander) -> tuple[Form, Expr]:
    """A Gaussian law's mean at `axes`, and its standard deviation or covariance."""
    if isinstance(law, Choice):
        selector = expander.known(law.selector, "a choice of distribution")
        means, spreads = zip(*(moments_of(part, axes, expander) for part in law.laws), strict=True)
        return switched(selector, means), switch(selector, spreads)
    assert isinstance(law, Simple)
    mean, spread = law.canonical
    expander.known(spread, "a variance")
    # The mean's own rule cannot be tested without the unknowns; a coefficient's faults show anyway.
    centred = Simple(law.distribution, law.names, (constant(0.0), law.arguments[1]), law.span)
    return expander.linear(gather(mean, axes)), centred.checked(spread)
