"""`observe`, `given` and `do`."""

from collections.abc import Sequence

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.errors import EvidenceError, ModelError
from pgmlang.expr.build import constant, gather, reduce_first_axis, stretch
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Constant, Data, Expr, Plate
from pgmlang.formats.data import Request, number_of
from pgmlang.formats.data.numerals import BadCell
from pgmlang.formats.data.values import numbers_of
from pgmlang.graph.domain import Domain, show_domain
from pgmlang.graph.families import Weight
from pgmlang.graph.queries import Evidence, Setting, Target
from pgmlang.graph.variables import Axis
from pgmlang.lowering.inputs import numbers_with_gaps, written_cells
from pgmlang.lowering.namespace import Namespace, unobservable
from pgmlang.lowering.places import element_ids, require_variable, spread, variable_in
from pgmlang.semantics.expressions import meaning_of, table_entries
from pgmlang.semantics.labels import as_condition, as_number, numbers_in, position_in
from pgmlang.semantics.laws import key_positions
from pgmlang.semantics.lazy import each
from pgmlang.semantics.operators import compare
from pgmlang.semantics.scope import Scope
from pgmlang.semantics.series import array_of, as_scalar, as_value
from pgmlang.semantics.static import as_observed, gaps_of, over_cells
from pgmlang.semantics.values import Value, fit_axes, quote, show_axes
from pgmlang.syntax import tree


def target_name(node: tree.Node) -> str:
    """A target as it is written, without the backticks round its name."""
    root = tree.root_name(node)
    if root is None:
        return node.span.text
    return root.text + " ".join(node.span.source.text[root.span.end : node.span.end].split())


class Findings:
    """Reads evidence in one scope, for every row of a plate."""

    def __init__(self, names: Namespace, scope: Scope, plate: Plate = ()) -> None:
        self._names = names
        self._scope = scope
        self._known = scope.known
        self._plate = plate
        self._rows = Rows().expand(plate)

    def evidence(self, nodes: Sequence[tree.Node]) -> Evidence:
        found = each(self._finding, nodes)
        settings = tuple(item for item in found if isinstance(item, Setting))
        return Evidence(settings, tuple(item for item in found if isinstance(item, Weight)))

    def intervention(self, node: tree.Node) -> Setting:
        if not isinstance(node, tree.Assignment) or node.operator != "=":
            raise ModelError("an intervention is written variable = value", node.span)
        setting = self._setting(node, self.value(node.target))
        if setting is None:
            raise ModelError("the value of an intervention cannot be random", node.value.span)
        return setting

    def value(self, node: tree.Node) -> Value:
        return as_value(meaning_of(node, self._scope))

    def target(self, node: tree.Node, value: Value, hint: str | None = None) -> Target:
        variable = require_variable(value, self._known, hint)
        if value.expr is variable.node and not self._plate:
            return Target(target_name(node), variable, variable.ids, variable.axes)
        ids = element_ids(value, variable, self._rows, self._known)
        if self._plate:
            return Target(target_name(node), variable, ids, (Axis(len(ids)), *value.axes))
        return Target(target_name(node), variable, ids.reshape(ids.shape[1:]), value.axes)

    def _finding(self, node: tree.Node) -> Setting | Weight:
        if isinstance(node, tree.Comparison) and node.operator == "==":
            left = self.value(node.left)
            if variable_in(left, self._known) and left.expr.kind == "real":
                node = tree.Assignment(node.span, node.left, "=", node.right)
        if not isinstance(node, tree.Assignment):
            value = as_scalar(self.value(node), "a condition", "reduce it with all(...)")
            return Weight(self._plate, "require", as_condition(value), node.span)
        left = self.value(node.target)
        if node.operator == "~":
            return self._soft(node, left)
        is_settable = not left.expr.random or self._is_part(left)
        if is_settable and (setting := self._setting(node, left)):
            self._names.check_observable(setting.target, node.span)
            return setting
        if self._names.is_continuous(left.expr):
            raise unobservable(quote(left.span), node.span)
        equal = as_value(compare("==", [left, self.value(node.value)], node.span)).expr
        while equal.shape:
            equal = reduce_first_axis("all", equal)
        return Weight(self._plate, "require", equal, node.span)

    def _is_part(self, value: Value) -> bool:
        """Whether the value is elements of a variable that are known before inference."""
        node = value.expr
        while node.children and variable_in(value, self._known):
            if any(as_observed(index, self._known).random for index in node.children[1:]):
                return False
            node = node.children[0]
        return not node.children

    def _setting(self, node: tree.Assignment, left: Value) -> Setting | None:
        """None if the right side is random."""
        target = self.target(node.target, left, "only a variable can be observed or set")
        try:
            numbers = self._numbers(node.value, left, target.variable.domain)
        except BadCell as bad:
            raise EvidenceError(f"{target.name}: {bad.cause}", node.value.span, bad.hint) from None
        if numbers is None:
            return None
        return Setting(target, np.array(np.broadcast_to(numbers, target.elements.shape)), node.span)

    def _numbers(self, node: tree.Node, left: Value, domain: Domain) -> Floats | None:
        if isinstance(node, tree.Number | tree.String) or self._is_state(node, domain):
            is_text = isinstance(node, tree.Name | tree.String)
            written = node.text if isinstance(node, tree.Name | tree.String) else node.span.text
            try:
                is_label = is_text or domain.kind == "labels"
                given = node.value if isinstance(node, tree.Number) and not is_label else written
                return np.array(number_of(domain, given))
            except EvidenceError as error:
                message = f"{quote(left.span)[1:-1]}: {error.message}"
                raise EvidenceError(message, node.span, error.hint) from None
        if isinstance(node, tree.Table) or self._has_gaps(node):
            request = Request(quote(left.span)[1:-1], len(left.axes), span=node.span)
            cells = written_cells(node, request, self._scope, left.axes)
            return numbers_with_gaps(cells.convert(domain, left.axes))
        value = self.value(node)
        fit_axes(value.axes, left.axes, quote(left.span), node.span)
        expr = as_observed(numbers_in(value, domain), self._known)
        if expr.random:
            return None
        numbers = self._with_gaps(stretch(expr, left.expr.shape))
        if domain.kind != "labels":
            numbers_of(numbers.ravel(), domain)
        return numbers if self._plate else numbers.reshape(numbers.shape[1:])

    def _is_state(self, node: tree.Node, domain: Domain) -> bool:
        """A word that is a state of the target, even if it is a name too, or that names nothing."""
        if not isinstance(node, tree.Name) or not domain.finite:
            return False
        is_state = domain.kind == "labels" and node.text in domain.positions
        return (is_state and not self._plate) or self._scope.find(node) is None

    def _has_gaps(self, node: tree.Node) -> bool:
        names = (name.text for name in _names_in_literal(node))
        return any(text in ("NA", "null") and not self._scope.owner(text) for text in names)

    def _with_gaps(self, expr: Expr) -> Floats:
        """The value in each row. A missing cell of data observes nothing."""
        filled, gaps = over_cells(expr, lambda data: Data(data.name, data.value)), gaps_of(expr)
        numbers = self._rows.column(filled or expr).astype(np.float64)
        return np.where(self._rows.column(gaps), np.nan, numbers) if gaps else numbers

    def _soft(self, node: tree.Assignment, left: Value) -> Weight:
        call, name = node.value, quote(left.span)
        is_call = isinstance(call, tree.Call) and call.function.text == "likelihood"
        if not isinstance(call, tree.Call) or not is_call or len(call.arguments) != 1 or call.named:
            raise ModelError("soft evidence is written x ~ likelihood([weights])", call.span)
        variable = require_variable(left, self._known)
        domain = variable.domain
        if not domain.finite and variable.role == "deterministic":
            domain = self._names.states_of(self.target(node.target, left))
        if not domain.finite:
            hint = "declare it with var and a finite type, or use factor"
            raise ModelError(
                f"soft evidence needs listed states, which {name} lacks", left.span, hint
            )
        weights = self._weights(call.arguments[0], domain)
        if not weights.axes or weights.axes[-1].size != len(domain.states):
            states = f"the {len(domain.states)} states {show_domain(domain)}"
            raise ModelError(
                f"{name} has {states}, but this has {show_axes(weights.axes)}", weights.span
            )
        fit_axes(weights.axes[:-1], left.axes, name, weights.span)
        table = as_number(weights)
        if (
            isinstance(table, Constant)
            and not (np.isfinite(table.value) & (table.value >= 0)).all()
        ):
            raise EvidenceError("a likelihood must be finite and at least 0", weights.span)
        loops, symbols, element = spread(left, len(left.axes), self._known)
        own = symbols[len(symbols) - len(weights.axes) + 1 :]
        weight = gather(table, [*own, position_in(element.expr, domain)])
        return Weight(self._plate + loops, "factor", weight, node.span)

    def _weights(self, node: tree.Node, domain: Domain) -> Value:
        if not isinstance(node, tree.Table):
            return self.value(node)
        states, given = table_entries(node, self._scope)
        positions = key_positions(states, [key.span for key, _ in node.entries], domain)
        if sorted(positions) != list(range(len(domain.states))):
            raise ModelError(f"give one weight to each of {show_domain(domain)}", node.span)
        items = [w if isinstance(w, Value) else Value(node.span, constant(w)) for w in given]
        return array_of([items[k] for k in np.argsort(positions)], node.span)


def _names_in_literal(node: tree.Node) -> list[tree.Name]:
    if isinstance(node, tree.ArrayLiteral):
        return [name for item in node.items for name in _names_in_literal(item)]
    return [node] if isinstance(node, tree.Name) else []
