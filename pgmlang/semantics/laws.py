"""Fitting a distribution to the type of its target, or finding that type."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pgmlang.base.errors import ModelError, near_miss
from pgmlang.base.source import Span
from pgmlang.distributions import (
    DISTRIBUTIONS,
    Choice,
    Law,
    Relabelled,
    Simple,
    Truncated,
    choose,
)
from pgmlang.expr.build import apply, as_expr, build, check, constant, gather, stack
from pgmlang.expr.nodes import Constant, Expr
from pgmlang.graph.domain import BOOL, INT, REAL, Domain, State, show_domain, spell
from pgmlang.graph.variables import MAX_ELEMENTS
from pgmlang.semantics.dists import Chosen, Cut, Dist, Standard, Tabled
from pgmlang.semantics.labels import not_a_state
from pgmlang.semantics.lazy import each
from pgmlang.semantics.static import Bounder, Bounds, domain_bounds, hull
from pgmlang.semantics.types import integer_domain
from pgmlang.semantics.values import for_each_element, quote


def _leaves(dist: Dist) -> Iterator[Dist]:
    pending = [dist]
    while pending:
        dist = pending.pop()
        if isinstance(dist, Chosen):
            pending += reversed(dist.written)
        else:
            yield dist


def _is_categorical(dist: Dist) -> bool:
    return isinstance(dist, Standard) and dist.law.distribution.name == "Categorical"


def domain_of(dist: Dist, bounder: Bounder) -> Domain:
    """The type of an undeclared target."""
    leaves = list(_leaves(dist))
    tables = [leaf for leaf in leaves if isinstance(leaf, Tabled)]
    each(lambda table: _check_same_states(table, tables[0]), tables[1:])
    listed = [_listed_domain(tables[0])] if tables else []
    others = [leaf for leaf in leaves if not isinstance(leaf, Tabled)]
    if listed:  # then a Categorical goes to the same states
        others = [leaf for leaf in others if not _is_categorical(leaf)]
    domains = listed + [_own_domain(leaf, bounder) for leaf in others]
    if labelled := [domain for domain in domains if domain.kind == "labels"]:
        return labelled[0]
    if all(domain == domains[0] for domain in domains):
        return domains[0]
    if all(domain.finite for domain in domains):
        return _between(*hull([domain_bounds(domain) for domain in domains]))
    kinds = {domain.kind for domain in domains}
    if kinds == {"positive", "probability"}:
        return Domain("positive")
    return INT if kinds <= {"bool", "integers", "int"} else REAL


def _check_same_states(table: Tabled, first: Tabled) -> None:
    if table.states == first.states:
        return
    hint = "every branch lists the same states, unless the variable is declared with its type"
    for state, key in zip(table.states, table.keys, strict=True):
        if state not in first.states:
            message = f"the state '{spell(state)}' is not among those listed at {first.span}"
            absent = (spell(other) for other in first.states if other not in table.states)
            raise ModelError(message, key.span, near_miss(spell(state), absent) or hint)
    for state in first.states:
        if state not in table.states:
            message = f"this lacks the state '{spell(state)}', which is listed at {first.span}"
            raise ModelError(message, table.span, hint)


def _listed_domain(table: Tabled) -> Domain:
    if isinstance(table.states[0], str):
        return Domain("labels", tuple(table.states))
    if isinstance(table.states[0], bool):
        return BOOL
    return integer_domain(sorted(map(int, table.states)))


def _own_domain(dist: Dist, bounder: Bounder) -> Domain:
    if isinstance(dist, Standard) and dist.outcomes and _is_categorical(dist):
        return dist.outcomes.labels or Domain("integers", range(dist.outcomes.size))
    law = law_for(dist, None)
    if law.support != "int":
        return BOOL if law.support == "bool" else Domain(law.support)
    return _between(*bounds_of(law, bounder))


def bounds_of(law: Law, bounder: Bounder) -> Bounds:
    low, high = _ends(law)
    return bounder(low)[0], bounder(high)[1]


def _between(low: float, high: float) -> Domain:
    if not high - low < MAX_ELEMENTS:
        return INT
    return Domain("integers", range(math.ceil(low), max(math.floor(high), math.ceil(low)) + 1))


def _ends(law: Law) -> tuple[Expr, Expr]:
    """The least and the greatest value of a draw."""
    if isinstance(law, Relabelled):
        return constant(law.numbers[0]), constant(law.numbers[-1])
    if isinstance(law, Truncated):
        low, high = _ends(law.base)
        return apply("max", low, law.low), apply("min", high, law.high)
    if isinstance(law, Choice):
        lows, highs = zip(*map(_ends, law.laws), strict=True)
        return apply("min", *lows), apply("max", *highs)
    assert isinstance(law, Simple)
    if law.distribution.name == "Multinomial":
        return constant(0), law.arguments[0]
    ends = (0, 1) if law.support == "simplex" else law.distribution.bounds(*law.canonical)
    return as_expr(ends[0]), as_expr(ends[1])


def law_for(dist: Dist, domain: Domain | None) -> Law:
    """The law whose values are numbers of `domain`, or are its own numbers if that is None."""
    if isinstance(dist, Chosen):
        laws = each(lambda option: law_for(option, domain), dist.options)
        if len({law.discrete for law in laws}) > 1:
            raise ModelError("discrete and continuous distributions cannot be mixed", dist.span)
        return choose(dist.selector, laws, dist.span)
    if isinstance(dist, Tabled):
        return _table_law(dist, domain)
    if isinstance(dist, Standard) and _is_categorical(dist):
        return _categorical_law(dist, domain)
    if domain and domain.kind == "labels":
        message = f"{quote(dist.span)} gives numbers, not the states {show_domain(domain)}"
        raise ModelError(message, dist.span, "use Categorical or {state: probability, ...}")
    if isinstance(dist, Cut):
        return Truncated(law_for(dist.base, None), dist.low, dist.high, dist.span)
    assert isinstance(dist, Standard)
    return dist.law


def _over_states(law: Law, domain: Domain) -> Law:
    if domain.kind != "integers" or domain.states == range(len(domain.states)):
        return law
    return Relabelled(law, domain.numbers.astype(np.int64))


def _categorical_law(dist: Standard, domain: Domain | None) -> Law:
    assert dist.outcomes
    size, own = dist.outcomes.size, dist.outcomes.labels
    if domain is None or not domain.finite:
        if own and own.kind == "labels":
            raise _not_numbers(dist, own)
        return _over_states(dist.law, own) if own else dist.law
    if size != len(domain.states):
        states = f"{len(domain.states)} states of {show_domain(domain)}"
        raise ModelError(f"there are {size} probabilities for the {states}", dist.span)
    if own and own.kind == domain.kind == "labels" and own != domain:
        shown = f"{show_domain(own)}, but the states are {show_domain(domain)}"
        raise ModelError(f"these probabilities are labelled {shown}", dist.span)
    return _over_states(dist.law, domain)


def _not_numbers(dist: Dist, labels: Domain) -> ModelError:
    message = f"{quote(dist.span)} gives the states {show_domain(labels)}, not numbers"
    return ModelError(message, dist.span)


def _table_law(table: Tabled, domain: Domain | None) -> Law:
    is_wide = domain and domain.kind == "integers" and len(domain.states) > 1000
    if domain is None or not domain.finite or is_wide:
        domain = _listed_domain(table)
        if domain.kind == "labels":
            raise _not_numbers(table, domain)
    return _over_states(
        Simple(DISTRIBUTIONS["Categorical"], ("probs",), (_vector(table, domain),), table.span),
        domain,
    )


def key_positions(states: Sequence[State], spans: Sequence[Span], domain: Domain) -> list[int]:
    """The position in `domain` of each key of a table."""
    positions = []
    for state, span in zip(states, spans, strict=True):
        position = domain.positions.get(spell(state) if domain.kind == "labels" else state)
        if position is None:
            raise not_a_state(spell(state), domain, span)
        positions.append(position)
    return positions


def _vector(table: Tabled, domain: Domain) -> Expr:
    chances: list[Expr | float] = [0.0] * len(domain.states)
    positions = key_positions(table.states, [key.span for key in table.keys], domain)
    for position, chance in zip(positions, table.chances, strict=True):
        chances[position] = chance
    if not any(isinstance(chance, Expr) for chance in chances):
        return Constant(np.array(chances, np.float64))
    return for_each_element(lambda *items: stack(items), *map(as_expr, chances))


def confined(law: Law, domain: Domain, name: str, span: Span, bounder: Bounder) -> Law:
    """`law`, once it is certain to stay within `domain` or faults wherever it would not."""
    if isinstance(law, Choice):
        laws = each(lambda option: confined(option, domain, name, span, bounder), law.laws)
        return replace(law, laws=tuple(laws))
    if domain.kind in ("real", "labels") or (domain.kind == "int" and law.discrete):
        return law
    message = f"the type of {name}, {show_domain(domain)}, is narrower than its distribution"
    hint = "widen the type, or say Truncated(distribution, low, high)"
    is_structured = domain.kind in ("simplex", "covariance")
    if (is_structured and law.support != domain.kind) or (
        domain.number_kind != "real" and not law.discrete
    ):
        raise ModelError(message, span, hint)
    listed = isinstance(law, Relabelled) and np.isin(law.numbers, domain.numbers).all()
    if is_structured or listed:
        return law
    low, high = _ends(law)
    least, most = domain_bounds(domain)
    lowest, highest = bounder(low)[0], bounder(high)[1]
    if law.discrete:
        lowest, highest = np.ceil(lowest), np.floor(highest)
    has_holes = domain.kind == "integers" and not isinstance(domain.states, range)
    if has_holes and not {*np.arange(max(lowest, least), min(highest, most) + 1)} <= {
        *domain.states
    }:
        raise ModelError(message, span, hint)
    if least <= lowest and highest <= most:
        return law
    too_low, too_high = lowest < least, highest > most
    if (too_low and isinstance(low, Constant)) or (too_high and isinstance(high, Constant)):
        raise ModelError(message, span, hint)
    inside = (low >= least) & (high <= most)
    wording = f"{message}, which here runs from {{}} to {{}}: {hint}"
    return law.rewritten(lambda given, _: check(given, inside, wording, low, high, span=span))


def tail_probability(dist: Dist, point: Expr, upper: bool) -> Expr:
    """`cdf` or `survival`, as an exponential so that a `factor` can take its log exactly."""
    law = law_for(dist, None)
    batch = max((tuple(axis.size for axis in dist.batch), point.shape), key=len)

    def element(law: Law, point: Expr, shape: tuple[int, ...]) -> Expr:
        if not shape:
            return apply("exp", law.log_tail(point, upper))

        def item(index: Expr) -> Expr:
            inner = gather(point, [index]) if len(point.shape) == len(shape) else point
            return element(narrowed(law, [index], len(shape)), inner, shape[1:])

        return build(shape[0], item)

    return element(law, point, batch)


def narrowed(law: Law, positions: Sequence[Expr], rank: int) -> Law:
    """The law at some leading positions of a broadcast over `rank` axes."""

    def rewrite(given: Expr, own_rank: int) -> Expr:
        lacking = rank - (len(given.shape) - own_rank)
        return gather(given, positions[lacking:]) if lacking < len(positions) else given

    return law.rewritten(rewrite) if positions else law
