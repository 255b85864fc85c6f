"""From the syntax of a query to a `Query`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast, get_args

from pgmlang.base.errors import ModelError, listing, near_miss
from pgmlang.base.source import Source
from pgmlang.graph.queries import Query, Question, Target
from pgmlang.graph.variables import MAX_ELEMENTS
from pgmlang.lowering.evidence import Findings
from pgmlang.lowering.inputs import fixed_value
from pgmlang.lowering.literals import plain_atom, using_of
from pgmlang.lowering.namespace import Namespace
from pgmlang.semantics.expressions import BUILT_IN_NAMES
from pgmlang.semantics.labels import as_number
from pgmlang.semantics.lazy import TERMS_PER_CHARACTER, each
from pgmlang.semantics.scope import MAX_HINTS, Knowledge, Module, Scope
from pgmlang.semantics.series import check_size
from pgmlang.semantics.values import Meaning, Value
from pgmlang.syntax import tree
from pgmlang.syntax.parser import parse_expression, parse_query, single_line

_QUESTIONS = get_args(Question)
_WITHOUT_TARGETS = ("evidence", "fit")


class QueryReader:
    def __init__(self, names: Namespace, file_scope: Scope | None) -> None:
        self._names = names
        empty = Module(tree.File((), [], set(), set()), Path())
        self._file_scope = file_scope or Scope(Knowledge(BUILT_IN_NAMES), empty)
        self._known = self._file_scope.known
        self._empty = empty

    def scope_within(self, parent: Scope, module: Module | None = None) -> Scope:
        """A scope in which any variable of the graph can be named."""
        scope = Scope(self._known, module or parent.module, parent)
        scope.fallback, scope.fallback_names = self._variable, self._names.graph.by_name
        return scope

    def _variable(self, name: tree.Name) -> Meaning | None:
        variable = self._names.graph.by_name.get(name.text)
        return self._known.reading(variable, name.span) if variable else None

    def _start(self, text: str) -> None:
        """Each text has allowances of its own, however many came before."""
        self._known.work.terms = -TERMS_PER_CHARACTER * len(text)
        self._known.hints_left = MAX_HINTS

    def query_of_text(self, text: str) -> Query:
        self._start(text)
        return self.query(parse_query(Source("<query>", text)), self._empty)

    def target_of_text(self, text: str) -> Target:
        self._start(text)
        node = parse_expression(Source("<target>", text))
        findings = Findings(self._names, self.scope_within(self._file_scope, self._empty))
        return findings.target(node, findings.value(node))

    def query(self, node: tree.Query, module: Module | None = None) -> Query:
        scope = self.scope_within(self._file_scope, module)
        findings = Findings(self._names, scope)
        parts: tuple[Callable[[], dict[str, Any]], ...] = (
            lambda: self._question(node.question, findings, scope),
            lambda: {"evidence": findings.evidence(node.given)},
            lambda: {"interventions": tuple(each(findings.intervention, node.do))},
            lambda: {"using": node.using and using_of(node.using, lambda n: _option(n, scope))},
        )
        fields: dict[str, Any] = {}
        for part in each(lambda read: read(), parts):
            fields.update(part)
        name = node.name.text if node.name else None
        return Query(text=single_line(node.span), name=name, span=node.span, **fields)

    def _question(self, call: tree.Call, findings: Findings, scope: Scope) -> dict[str, Any]:
        word, arguments = call.function.text, call.arguments
        if word not in _QUESTIONS:
            hint = near_miss(word, _QUESTIONS) or f"the questions are {listing(_QUESTIONS)}"
            raise ModelError(f"unknown question '{word}'", call.function.span, hint)
        fields: dict[str, Any] = {"question": cast(Question, word)}
        for name, value in call.named:
            if (word, name.text) != ("sample", "n") or "draws" in fields:
                hint = "evidence follows the question: marginal(a) given b = value"
                raise ModelError(f"{word} has no further argument '{name.text}'", name.span, hint)
            fields["draws"] = _draws(value, scope)
        if word in _WITHOUT_TARGETS and arguments:
            hint = "evidence follows the question: evidence() given a = value"
            raise ModelError(f"{word}() takes no target", arguments[0].span, hint)
        if word == "joint" and not arguments:
            raise ModelError("joint needs some targets", call.span)
        if word == "expect":
            if len(arguments) != 1:
                raise ModelError("expect takes one expression", call.span)
            return {**fields, "expression": as_number(findings.value(arguments[0]))}
        targets = each(lambda node: self._target(node, findings), arguments)
        places: dict[str, int] = {}
        for position, target in enumerate(targets):
            if places.setdefault(target.name, position) != position:
                raise ModelError(f"{target.name} is a target twice", arguments[position].span)
        if word == "joint":
            count = sum(target.elements.size for target in targets)
            check_size(count**2, "a matrix over the elements of this joint", call.span)
        return {**fields, "targets": tuple(targets)}

    def _target(self, node: tree.Node, findings: Findings) -> Target:
        value, root = findings.value(node), tree.root_name(node)
        if not value.expr.random and root and root.text in self._names.graph.by_name:
            # A constant that is asked for has a variable, which only its name here reaches.
            bare = self.scope_within(Scope(self._known, self._empty))
            value = Findings(self._names, bare).value(node)
        hint = "ask for expect(...), or name it in the model with ="
        return findings.target(node, value, hint)


def _draws(node: tree.Node, scope: Scope) -> int:
    count = fixed_value(node, scope)
    if type(count) not in (int, float) or not 1 <= count <= MAX_ELEMENTS or count % 1:
        raise ModelError(f"n must be a whole number from 1 to {MAX_ELEMENTS:,}", node.span)
    return int(count)


def _option(node: tree.Node, scope: Scope) -> Any:
    """A word stays a word, such as a variable's name, unless it names a number."""
    if isinstance(node, tree.Name):
        found = scope.find(node)
        if not isinstance(found, Value) or found.expr.random or found.axes:
            return plain_atom(node)
    return fixed_value(node, scope)
