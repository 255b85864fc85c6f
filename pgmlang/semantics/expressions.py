"""From the syntax of an expression to its meaning, checking it on the way."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from pgmlang.base.errors import ModelError, near_miss
from pgmlang.distributions import DISTRIBUTIONS
from pgmlang.expr.build import constant
from pgmlang.expr.evaluate import value_of
from pgmlang.expr.nodes import Clause, Constant, Guard, Loop, Plate, is_fixed
from pgmlang.graph.domain import Domain, State
from pgmlang.graph.variables import Axis
from pgmlang.semantics import branching, dists, indexing, operators
from pgmlang.semantics.functions import CONSTANTS, FUNCTIONS, call_built_in
from pgmlang.semantics.labels import as_condition, as_integer, as_number, word
from pgmlang.semantics.laws import tail_probability
from pgmlang.semantics.lazy import MAX_DEPTH, TERMS_PER_SUBMODEL, each
from pgmlang.semantics.scope import Knowledge, Scope
from pgmlang.semantics.series import array_of, as_array, as_scalar, as_series, as_value
from pgmlang.semantics.static import fixed_integer, structural
from pgmlang.semantics.types import (
    BUILT_IN_TYPES,
    MAX_AXES,
    axis_of,
    listed_domain,
    state_of,
    type_of,
)
from pgmlang.semantics.values import (
    Closure,
    Interval,
    Listing,
    Meaning,
    Series,
    Type,
    Value,
    common_axes,
    plain_axes,
    quote,
)
from pgmlang.syntax import tree

_CALLABLE = (*FUNCTIONS, *DISTRIBUTIONS, "Truncated", "cdf", "survival")
BUILT_IN_NAMES = (*_CALLABLE, *CONSTANTS, *BUILT_IN_TYPES, "likelihood")


def meaning_of(node: tree.Node, scope: Scope) -> Meaning:
    work = scope.known.work
    work.depth += 1
    work.terms += 1
    try:
        if work.depth > MAX_DEPTH:
            raise work.too_deep(node.span)
        meaning = _MEANINGS[type(node)](node, scope)
    except RecursionError:
        raise work.too_deep(node.span) from None
    finally:
        work.depth -= 1
    if isinstance(meaning, Value) and meaning.expr.depth > MAX_DEPTH:
        raise work.too_deep(node.span)
    if isinstance(meaning, Value) and len(meaning.axes) > MAX_AXES:
        raise ModelError(f"this has more axes than the limit of {MAX_AXES}", node.span)
    return meaning


def meanings_of(nodes: Sequence[tree.Node], scope: Scope) -> list[Meaning]:
    return each(lambda node: meaning_of(node, scope), nodes)


def type_named(node: tree.Node, scope: Scope) -> Type:
    """The meaning of an expression where a type must stand."""
    if isinstance(node, tree.SetLiteral):
        states = each(lambda item: _state(item, scope), node.items)
        return Type(node.span, listed_domain(states, node.span))
    return type_of(meaning_of(node, scope), scope.known)


def _state(node: tree.Node, scope: Scope) -> State:
    """A state as a type, a table or a pattern lists it: a word there is never a name."""
    if isinstance(node, tree.Name | tree.String):
        return node.text
    return state_of(as_value(meaning_of(node, scope)))


def _name(node: tree.Name, scope: Scope) -> Meaning:
    found = scope.find(node)
    if found is None and node.text in CONSTANTS:
        return Value(node.span, constant(CONSTANTS[node.text]))
    if found is None:
        return word(node.text, node.span, scope)
    return found.at(node.span)


def _number(node: tree.Number | tree.Numbers, _: Scope) -> Meaning:
    expr = constant(node.value if isinstance(node, tree.Number) else node.values)
    return Value(node.span, expr, plain_axes(expr.shape))


def _array(node: tree.ArrayLiteral, scope: Scope) -> Meaning:
    return array_of(each(as_value, meanings_of(node.items, scope)), node.span)


def _set(node: tree.SetLiteral, scope: Scope) -> Meaning:
    members = meanings_of(node.items, scope)
    return Listing(node.span, [as_scalar(member, "a member of a set") for member in members])


def _group(node: tree.Group, _: Scope) -> Meaning:
    raise ModelError("(a, b) can only follow match", node.span, "an array is written [a, b]")


def table_entries(node: tree.Table, scope: Scope) -> tuple[list[State], list[Value | float]]:
    def number(entry: tree.Node) -> Value | float:
        return entry.value if isinstance(entry, tree.Number) else as_value(meaning_of(entry, scope))

    states = [_state(key, scope) for key, _ in node.entries]
    return states, each(number, [entry for _, entry in node.entries])


def _table(node: tree.Table, scope: Scope) -> Meaning:
    return dists.tabled(*table_entries(node, scope), [key for key, _ in node.entries], node.span)


def _range(node: tree.Range, scope: Scope) -> Meaning:
    ends = [
        as_scalar(end, "the end of a range") for end in meanings_of((node.low, node.high), scope)
    ]
    start, high = each(lambda end: as_integer(end, "the end of a range"), ends)
    if node.inclusive:
        return Interval(node.span, start, high + 1)
    from_zero = isinstance(start, Constant) and start.value == 0
    return Interval(node.span, start, high, ends[1].size_name if from_zero else None)


def _index(node: tree.Index, scope: Scope) -> Meaning:
    base, *subscripts = meanings_of((node.base, *node.subscripts), scope)
    root = tree.root_name(node)
    name = root.text if root else quote(node.base.span)
    return indexing.index(base, subscripts, name, node.span, scope.known)


def _slice(node: tree.Slice, scope: Scope) -> Meaning:
    parts = (node.start, node.stop, node.step)
    return indexing.Slice(
        node.span,
        *(as_scalar(meaning_of(p, scope), "a part of a slice") if p else None for p in parts),
    )


def _conditional(node: tree.Conditional, scope: Scope) -> Meaning:
    conditions: list[Value] = []
    taken: list[tree.Node] = []
    last: tree.Node | None = None
    for test, branch in node.branches:
        if last:
            each(scope.pass_over, (test, branch))
            continue
        condition = as_value(meaning_of(test, scope))
        if not is_fixed(as_condition(condition)) or condition.axes:
            conditions.append(condition)
            taken.append(branch)
        elif value_of(condition.expr):
            last = branch
            scope.pass_over(node.otherwise)
        else:
            scope.pass_over(branch)
    options = meanings_of([*taken, last or node.otherwise], scope)
    return branching.first_true(conditions, options, node.span)


def _match(node: tree.Match, scope: Scope) -> Meaning:
    subjects = each(as_value, meanings_of(node.subjects, scope))
    for subject in subjects:
        if subject.words and len(subject.words) == 1:
            _adopt_patterns(subject, node, subjects.index(subject))

    def patterns(arm: tree.Arm) -> list[tuple[branching.Pattern, Any]]:
        given = arm.patterns
        if len(given) == 1 and _is_wildcard(given[0]):
            given *= len(subjects)
        if len(given) != len(subjects):
            message = (
                f"this arm needs {len(subjects)} patterns, one for each value, not {len(given)}"
            )
            raise ModelError(message, given[0].span)
        return [(_pattern(p, s, scope), p.span) for p, s in zip(given, subjects, strict=True)]

    selector = branching.arm_selector(subjects, each(patterns, node.arms), node.span, scope.known)
    results = [arm.value for arm in node.arms]
    if isinstance(selector.expr, Constant) and not selector.axes:
        taken = results.pop(int(selector.expr.value))
        each(scope.pass_over, results)
        return meaning_of(taken, scope)
    return branching.pick(selector, meanings_of(results, scope), node.span)


def _adopt_patterns(subject: Value, node: tree.Match, position: int) -> None:
    """A lone word, as in `f(low)`, is one of the states that the patterns list."""
    assert subject.words
    [(text, origin)] = subject.words.items()
    column = [arm.patterns[position] for arm in node.arms if position < len(arm.patterns)]
    words = [m for p in column for m in (p.items if isinstance(p, tree.SetLiteral) else [p])]
    listed = [w.text for w in words if isinstance(w, tree.Name | tree.String) and w.text != "_"]
    if origin.scope and text not in listed and text not in origin.scope.known.states:
        as_number(subject)
    subject.labels = Domain("labels", tuple(dict.fromkeys([text, *listed])))


def _is_wildcard(node: tree.Node) -> bool:
    return isinstance(node, tree.Name) and node.span.text == "_"


def _pattern(node: tree.Node, subject: Value, scope: Scope) -> branching.Pattern:
    if _is_wildcard(node):
        return None
    members = node.items if isinstance(node, tree.SetLiteral) else (node,)
    return [_pattern_member(member, subject, scope) for member in members]


def _pattern_member(node: tree.Node, subject: Value, scope: Scope) -> State | range:
    if isinstance(node, tree.Number) and not isinstance(node.value, float):
        return node.value
    if subject.labels and isinstance(node, tree.Name | tree.String):
        return node.text
    meaning = meaning_of(node, scope)
    if isinstance(meaning, Interval):
        ends = [meaning.start, meaning.stop]
    else:
        number = as_integer(as_scalar(meaning, "a pattern"), "a pattern")
        ends = [number, number + 1]
    start, stop = map(fixed_integer, ends)
    if start is None or stop is None:
        raise ModelError("a pattern is a fixed state, integer or range", node.span, "use if")
    return range(start, stop)


def open_head(
    head: Sequence[tree.Clause], scope: Scope, outer: Plate = ()
) -> tuple[Plate, Scope, Axis | None]:
    """The plate of a `for` inside `outer`, the scope within it, and its axis if it has just one."""
    known, inner = scope.known, scope.child()
    plate: list[Clause] = []
    for clause in head:
        values, span = meaning_of(clause.values, inner), clause.values.span
        if isinstance(clause.values, tree.Name) and isinstance(values, Value) and values.words:
            values = type_of(values, known) if clause.values.text in BUILT_IN_TYPES else values
        if isinstance(values, Interval):
            ends = (
                structural(e, known, "a loop's range", span) for e in (values.start, values.stop)
            )
            values = Interval(span, next(ends), next(ends), values.size_name)
        series = as_series(values, clause.name.text)
        plate += series.plate
        if sum(isinstance(part, Loop) for part in (*outer, *plate)) > MAX_AXES:
            raise ModelError(f"loops are nested more than {MAX_AXES} deep", clause.name.span)
        if series.axis and isinstance(loop := series.plate[0], Loop):
            known.loop_axes[loop.symbol] = _listed_axis(values, known) or series.axis
        inner.bind(clause.name, series.item)
        if clause.condition:
            plate.append(guard_of(clause.condition, inner))
    return tuple(plate), inner, series.axis if len(plate) == 1 else None


def _listed_axis(values: Meaning, known: Knowledge) -> Axis | None:
    """The variables of a loop over `{2, 5}` are indexed by 2 and 5, if that can be a type."""
    with suppress(ModelError):
        return axis_of(values, known) if isinstance(values, Listing) else None
    return None


def guard_of(node: tree.Node, scope: Scope) -> Guard:
    condition = as_condition(as_scalar(meaning_of(node, scope), "a condition on structure"))
    hint = "choose between values instead: if c then a else b"
    return Guard(structural(condition, scope.known, "a condition on structure", node.span, hint))


def _comprehension(node: tree.Comprehension, scope: Scope) -> Meaning:
    plate, inner, axis = open_head(node.head, scope)
    return Series(node.span, plate, as_array(meaning_of(node.item, inner)), axis)


def arguments_of(node: tree.Call, scope: Scope) -> tuple[list[Meaning], dists.Named]:
    given = meanings_of([*node.arguments, *(value for _, value in node.named)], scope)
    count = len(node.arguments)
    return given[:count], [
        (name, m) for (name, _), m in zip(node.named, given[count:], strict=True)
    ]


def enter(closure: Closure, node: tree.Call, scope: Scope) -> Scope:
    """The scope of a function's or a submodel's body, with its arguments bound."""
    definition = closure.definition
    names = [[parameter.text] for parameter in definition.parameters]
    given = dists.by_parameter(definition.name.text, names, *arguments_of(node, scope), node.span)
    scope.known.work.terms += TERMS_PER_SUBMODEL * isinstance(definition, tree.Submodel)
    scope.known.work.check_expansion(definition.name.span)
    closure.scope.read.add(definition.name.text)
    inner = closure.scope.child()
    for parameter, (_, argument) in zip(definition.parameters, given, strict=True):
        inner.bind(parameter, argument)
    return inner


def _call(node: tree.Call, scope: Scope) -> Meaning:
    name, span = node.function.text, node.span
    found = scope.find(node.function) if scope.owner(name) else None
    if isinstance(found, Value) and found.words and len(found.words) == 1:
        name, found = next(iter(found.words)), None  # a built-in passed as an argument
    if isinstance(found, Closure):
        if isinstance(found.definition, tree.Submodel):
            hint = f"write x ~ {name}(...) on a line of its own"
            raise ModelError(f"the submodel {name} cannot stand in an expression", span, hint)
        return meaning_of(found.definition.body, enter(found, node, scope)).at(span)
    if found:
        hint = "your own name hides the built-in" if name in _CALLABLE else "an index goes in [ ]"
        raise found.at(node.function.span).is_not("a function", hint)
    if name not in _CALLABLE:
        raise unknown_function(node.function, scope)
    plain, named = arguments_of(node, scope)
    if name in DISTRIBUTIONS:
        return dists.standard(name, plain, named, span, scope.known)
    if name == "Truncated":
        return dists.truncated(plain, named, span)
    if name in ("cdf", "survival"):
        (_, given), (_, at) = dists.by_parameter(name, [["dist"], ["x"]], plain, named, span)
        dist, point = dists.as_dist(given), as_value(at)
        axes = common_axes([dist.batch, point.axes], span)
        return Value(span, tail_probability(dist, as_number(point), name == "survival"), axes)
    if named:
        raise ModelError(f"{name} takes no named arguments", named[0][0].span)
    return call_built_in(name, plain, span, scope.known)


def unknown_function(name: tree.Name, scope: Scope) -> ModelError:
    if name.text == "likelihood":
        return ModelError("likelihood(...) is evidence: it follows observe or given", name.span)
    hint = near_miss(name.text, _CALLABLE) or scope.unknown(name.text, name.span).hint
    return ModelError(f"unknown function or distribution '{name.text}'", name.span, hint)


_MEANINGS: dict[type, Callable[[Any, Scope], Meaning]] = {
    tree.Name: _name,
    tree.String: lambda node, _: word(node.text, node.span, None),
    tree.Number: _number,
    tree.Numbers: _number,
    tree.ArrayLiteral: _array,
    tree.SetLiteral: _set,
    tree.Group: _group,
    tree.Table: _table,
    tree.Unary: lambda node, scope: operators.unary(
        node.operator, meaning_of(node.operand, scope), node.span
    ),
    tree.Chain: lambda node, scope: operators.chain(
        meanings_of(node.operands, scope), node.operators, node.span
    ),
    tree.Comparison: lambda node, scope: operators.compare(
        node.operator, meanings_of((node.left, node.right), scope), node.span
    ),
    tree.Range: _range,
    tree.Conditional: _conditional,
    tree.Match: _match,
    tree.Slice: _slice,
    tree.Index: _index,
    tree.Call: _call,
    tree.Comprehension: _comprehension,
}
