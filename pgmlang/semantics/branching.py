"""`if` and `match`, over values or distributions."""

import math
from collections.abc import Sequence

import numpy as np

from pgmlang.base.arrays import Ints
from pgmlang.base.errors import ModelError, raise_all
from pgmlang.base.source import Span
from pgmlang.expr.build import apply, check, constant, gather, switch
from pgmlang.expr.evaluate import value_of
from pgmlang.expr.nodes import Build, Expr, Gather, is_fixed
from pgmlang.graph.domain import BOOL, State, show_domain, spell
from pgmlang.semantics.dists import Chosen, Dist, as_dist, chosen
from pgmlang.semantics.labels import as_integer, not_a_state, unify
from pgmlang.semantics.lazy import each
from pgmlang.semantics.scope import Knowledge
from pgmlang.semantics.series import element_by_element
from pgmlang.semantics.static import UNBOUNDED, Bounder
from pgmlang.semantics.values import Meaning, Value, common_axes, for_each_element, quote

MAX_CASES = 1 << 24
_NESTED_BRANCHES = 4  # a longer chain is split in halves, to keep the expression shallow
_LISTED_STATES = 1 << 12

# None fits everything; a list fits any of its members.
Pattern = list[State | range] | None


def pick(selector: Value, options: Sequence[Meaning], span: Span) -> Meaning:
    """The option at the position `selector`."""
    if any(isinstance(option, Dist) for option in options):
        return chosen(selector, each(as_dist, options), span)

    def compute(values: Sequence[Value]) -> Value:
        axes = common_axes([value.axes for value in values], span)
        branches = unify(values[1:])
        picked = switch(values[0].expr, [branch.expr for branch in branches], span)
        return branches[0].over(picked, axes).at(span)

    return element_by_element(compute, [selector, *options], span)


def first_true(conditions: Sequence[Value], options: Sequence[Meaning], span: Span) -> Meaning:
    """The option of the first condition that holds, or the one more option after those."""
    if all(isinstance(option, Value) for option in options):
        options = unify([option for option in options if isinstance(option, Value)])

    def among(first: int, last: int) -> Meaning:
        if first == last:
            return options[first]
        middle = first + 1 if last - first <= _NESTED_BRANCHES else (first + last) // 2
        early = conditions[first:middle]
        axes = common_axes([condition.axes for condition in early], span)
        selector = Value(span, apply("or", *(condition.expr for condition in early)), axes)
        return pick(selector, [among(middle, last), among(first, middle - 1)], span)

    result = among(0, len(conditions))
    if conditions and isinstance(result, Chosen):
        result.written = each(as_dist, options)
    return result


class Cases:
    """One subject's values, in classes that its patterns treat alike."""

    def __init__(self, subject: Value, patterns: Sequence[Pattern], known: Knowledge) -> None:
        self.subject = subject
        self.domain = subject.labels or (BOOL if subject.expr.kind == "bool" else None)
        self.certain = True  # whether the types say that each possible class does occur
        if self.domain:
            self.possible = np.ones(len(self.domain.states), bool)
            return
        number = as_integer(subject, "what match looks at")
        spans = [_as_range(member) for pattern in patterns for member in pattern or ()]
        # Class k starts at cuts[k - 1]; class 0 is everything below the first cut.
        self.cuts: Ints = np.unique(np.array([e for r in spans for e in (r.start, r.stop)], int))
        self.low, self.high = UNBOUNDED if is_fixed(number) else Bounder(known, None)(number)
        self.possible = (np.append(-math.inf, self.cuts) <= self.high) & (
            np.append(self.cuts, math.inf) > self.low
        )
        source = number
        while isinstance(source, Gather | Build):
            source = source.children[0]
        declared = known.domain_of(source)
        self.certain = declared is not None and source not in known.bounds
        if declared and declared.finite and not isinstance(declared.states, range):
            self.possible[:] = False
            self.possible[self.cuts.searchsorted(declared.numbers, "right")] = True
        self.example = max(self.low, self.cuts[0] - 1) if len(self.cuts) else 0

    def fitting(self, pattern: Pattern, span: Span) -> list[int]:
        if pattern is None:
            return list(range(len(self.possible)))
        if self.domain:
            return [position for member in pattern for position in self._states(member, span)]
        ends = (self.cuts.searchsorted([r.start, r.stop]) + 1 for r in map(_as_range, pattern))
        return [position for start, stop in ends for position in range(start, stop)]

    def _states(self, member: State | range, span: Span) -> list[int]:
        assert self.domain
        if isinstance(member, range):
            if self.domain is BOOL:
                return [number for number in (0, 1) if number in member]
            raise ModelError(f"a range cannot fit the states {show_domain(self.domain)}", span)
        position = self.domain.positions.get(member if self.domain is BOOL else spell(member))
        if position is None:
            raise not_a_state(spell(member), self.domain, span)
        return [position]

    def position(self, value: Expr) -> Expr:
        if self.domain:
            return value
        # Listing the values must not cost much more than a test against each cut would.
        if self.certain and self.high - self.low < _LISTED_STATES + 64 * len(self.cuts):
            classes = self.cuts.searchsorted(np.arange(self.low, self.high + 1), "right")
            return gather(constant(classes), [value - int(self.low)])
        return apply("add", 0, *(value >= int(cut) for cut in self.cuts))

    def show(self, position: int) -> str:
        if self.domain:
            return spell(self.domain.states[position])
        return str(int(max(self.cuts[position - 1], self.low) if position else self.example))


def _as_range(member: State | range) -> range:
    assert isinstance(member, int | range)
    return member if isinstance(member, range) else range(member, member + 1)


def arm_selector(
    subjects: Sequence[Value],
    arms: Sequence[Sequence[tuple[Pattern, Span]]],
    span: Span,
    known: Knowledge,
) -> Value:
    """The position of the first arm that fits, as a lookup in a table over the subjects."""
    cases = [Cases(s, [arm[k][0] for arm in arms], known) for k, s in enumerate(subjects)]
    shape = [len(case.possible) for case in cases]
    if math.prod(shape) > MAX_CASES or len(shape) > 32:
        raise ModelError(f"this match has more cases than the limit of {MAX_CASES:,}", span)
    fits = each(lambda arm: [c.fitting(*given) for c, given in zip(cases, arm, strict=True)], arms)
    table = np.full(shape, -1)
    for arm, classes in reversed(list(enumerate(fits))):
        is_one_case = all(len(own) == 1 for own in classes)
        table[tuple(own[0] for own in classes) if is_one_case else np.ix_(*classes)] = arm
    possible = np.ones(shape, bool)
    for axis, case in enumerate(cases):
        possible[(slice(None),) * axis + (~case.possible,)] = False
    gaps = np.argwhere(possible & (table < 0))
    unreached = np.bincount(table[possible] + 1, minlength=len(arms) + 1)[1:] == 0
    hint = "the arms above it take all its cases, or its values cannot occur"
    if any(subject.words and len(subject.words) == 1 for subject in subjects):
        unreached[:] = False  # a lone word has no type to say what else it might have been
    errors = [
        ModelError("this arm is never reached", arms[k][0][1], hint)
        for k in np.flatnonzero(unreached).tolist()
    ]
    if len(gaps) and all(case.certain for case in cases):
        errors.append(_no_arm(cases, gaps, span))
    raise_all(errors)

    def lookup(*values: Expr) -> Expr:
        positions = [case.position(value) for case, value in zip(cases, values, strict=True)]
        if len(cases) == 1 and np.array_equal(table, np.arange(len(arms))):
            return positions[0]
        arm = gather(constant(np.maximum(table, 0)), positions)
        message = f"this match has no arm for {', '.join(['{}'] * len(values))}"
        covered = gather(constant(table >= 0), positions) if len(gaps) else constant(True)
        return check(arm, covered, message, *values, span=span)

    axes = common_axes([subject.axes for subject in subjects], span)
    selector = for_each_element(lookup, *(subject.expr for subject in subjects))
    if is_fixed(selector) and not axes:
        selector = constant(value_of(selector))
    return Value(span, selector, axes)


def _no_arm(cases: Sequence[Cases], gaps: Ints, span: Span) -> ModelError:
    # Of an open-ended integer, a value above the patterns says more than one below them.
    is_open = any(not case.domain and case.low == -math.inf for case in cases)
    pairs = zip(cases, gaps[-1 if is_open else 0], strict=True)
    case = ", ".join(f"{quote(c.subject.span)[1:-1]} = {c.show(k)}" for c, k in pairs)
    more = f", nor for {len(gaps) - 1:,} more case{'s' * (len(gaps) > 2)}" if len(gaps) > 1 else ""
    return ModelError(f"this match has no arm for {case}{more}", span, "_ fits every value")
