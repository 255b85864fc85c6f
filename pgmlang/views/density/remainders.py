"""The unknown entries of a vector draw given its known ones, and the density of those."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from pgmlang.base.arrays import Bools
from pgmlang.base.errors import NotApplicable
from pgmlang.distributions import Law, Simple
from pgmlang.distributions.definition import lgamma, log, times, total
from pgmlang.expr.build import apply, build, build_matrix, gather, select
from pgmlang.expr.nodes import Data, Expr
from pgmlang.graph.families import Draw
from pgmlang.views.density.rows import target_of


@dataclass(frozen=True)
class Remainder:
    """`complete` turns a draw of `law` into the whole vector, with the known entries in place."""

    law: Law
    complete: Callable[[Expr], Expr]
    log_weight: Expr


def remainder(family: Draw, drawn: Bools) -> Remainder:
    """For the rows of a family, whose elements outside `drawn` are known."""
    law, variable = family.law, family.variable
    if not isinstance(law, Simple) or law.distribution.name not in _REMAINDERS:
        raise NotApplicable(f"only a part of a draw of {variable.name} is unknown")
    known = gather(Data("", ~drawn[variable.ids]), family.indices)
    found = _REMAINDERS[law.distribution.name](law, target_of(family), known)
    return replace(found, log_weight=law.checked(found.log_weight))


def _where(known: Expr, chosen: Expr, other: Expr | float) -> Expr:
    def entry(k: Expr) -> Expr:
        otherwise = gather(other, [k]) if isinstance(other, Expr) else other
        return select(gather(known, [k]), gather(chosen, [k]), otherwise)

    return build(known.shape[0], entry)


def _normal(law: Simple, x: Expr, known: Expr) -> Remainder:
    """A free draw is moved by its regression on how far it missed the known entries."""
    (mean, covariance), size = law.canonical, x.shape[0]

    def entry(i: Expr, j: Expr) -> Expr:
        both = gather(known, [i]) & gather(known, [j])
        return select(both, gather(covariance, [i, j]), 1.0 * apply("eq", i, j))

    among_known = build_matrix(size, size, entry)

    def complete(free: Expr) -> Expr:
        pull = apply("matmul", apply("inverse", among_known), _where(known, x - free, 0.0))
        return _where(known, x, free + apply("matmul", covariance, pull))

    density = apply("normal_log_density", _where(known, x - mean, 0.0), among_known)
    return Remainder(law, complete, density + 0.5 * math.log(2 * math.pi) * total(1 - known))


def _dirichlet(law: Simple, x: Expr, known: Expr) -> Remainder:
    (alpha,) = law.canonical
    rest, pooled = 1 - total(_where(known, x, 0.0)), total(alpha * (1 - known))
    each = _where(known, times(alpha - 1, log(x)) - lgamma(alpha), 0.0)
    density = lgamma(total(alpha)) + total(each) + (pooled - 1) * log(rest) - lgamma(pooled)
    return Remainder(
        law,
        lambda free: _where(known, x, rest * free / total(free * (1 - known))),
        select(rest > 0, density, -math.inf),
    )


def _multinomial(law: Simple, x: Expr, known: Expr) -> Remainder:
    trials, given = law.canonical
    chances = given / total(given)
    rest, pooled = trials - total(x * known), total(chances * (1 - known))
    each = _where(known, times(x, log(chances)) - lgamma(x + 1), 0.0)
    density = lgamma(trials + 1) + total(each) + times(rest, log(pooled)) - lgamma(rest + 1)
    shares = select(pooled > 0, chances * (1 - known) / pooled, chances)
    return Remainder(
        Simple(law.distribution, ("n", "probs"), (apply("max", rest, 0), shares), law.span),
        lambda free: _where(known, x, free),
        select(rest >= 0, density, -math.inf),
    )


_REMAINDERS = {"MvNormal": _normal, "Dirichlet": _dirichlet, "Multinomial": _multinomial}
