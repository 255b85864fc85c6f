"""Names, and what they stand for."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pgmlang.base.errors import ModelError, near_miss, raise_all
from pgmlang.base.source import Span
from pgmlang.expr.nodes import Expr, Random, Symbol
from pgmlang.graph.domain import Domain
from pgmlang.graph.variables import Axis, Variable
from pgmlang.semantics.lazy import Lazy, Work
from pgmlang.semantics.values import Closure, Meaning, Value
from pgmlang.syntax import tree

MAX_HINTS = 100  # each compares a word with every name, so a file of slips would take minutes


class Knowledge:
    """What is known about one model, across its files and scopes."""

    def __init__(self, built_in: Iterable[str]) -> None:
        self.work = Work()
        self.built_in = frozenset(built_in)
        self.variables: dict[Expr, Variable] = {}
        self.data_domains: dict[Expr, Domain] = {}
        self.bounds: dict[Expr, tuple[float, float]] = {}  # of values defined by `=`
        self.observed: dict[Expr, Expr] = {}  # what a variable is where structure needs it
        self.loop_axes: dict[Symbol, Axis] = {}
        self.states: set[str] = set()  # of every type
        self.label_types: list[Lazy[Meaning]] = []
        self.locals: dict[str, Span] = {}  # of plates, to explain a use outside
        self.hints_left = MAX_HINTS

    def reading(self, variable: Variable, span: Span) -> Value:
        """The value of a whole variable."""
        self.variables[variable.node] = variable
        labels = variable.domain if variable.domain.kind == "labels" else None
        return Value(span, variable.node, variable.axes, labels)

    def domain_of(self, node: Expr) -> Domain | None:
        """The declared type of a variable or an input."""
        if isinstance(node, Random):
            return self.variables[node].domain
        return self.data_domains.get(node)


class Module:
    """One file."""

    def __init__(self, file: tree.File, folder: Path) -> None:
        self.file = file
        self.folder = folder

    def names_in(self, span: Span) -> list[tree.Name]:
        first, last = (
            bisect_left(self.file.names, position, key=lambda name: name.span.start)
            for position in (span.start, span.end)
        )
        return self.file.names[first:last]


class Scope:
    def __init__(self, known: Knowledge, module: Module, parent: "Scope | None" = None) -> None:
        self.known = known
        self.module = module
        self.parent = parent
        self.names: dict[str, Lazy[Meaning]] = {}
        self.members: dict[str, Callable[[], Scope | None]] = {}  # for `fever.fired`
        self.declared: set[str] = set()  # the names that another statement may define
        self.aliases: set[str] = set()  # a submodel's variables that are its target
        self.read: set[str] = set()
        self.may_be_hidden = False
        # In a query, every variable of the graph can be named.
        self.fallback: Callable[[tree.Name], Meaning | None] | None = (
            parent.fallback if parent else None
        )
        self.fallback_names: Iterable[str] = parent.fallback_names if parent else ()

    def child(self) -> "Scope":
        return Scope(self.known, self.module, self)

    def _chain(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def owner(self, text: str) -> "Scope | None":
        """The scope that defines a name."""
        scope: Scope | None = self
        while scope and text not in scope.names:
            scope = scope.parent
        return scope

    def closure(self, name: tree.Name) -> Closure | None:
        """The function or submodel of this name, without working out anything else."""
        owner = self.owner(name.text)
        found = owner.names[name.text].peek() if owner else None
        return found if isinstance(found, Closure) else None

    def define(self, name: tree.Name, compute: Callable[[], Meaning]) -> None:
        if (owner := self.owner(name.text)) and not owner.may_be_hidden:
            other = owner.names[name.text].span
            message = f"the name '{name.text}' is already used at {other}"
            hint = "a name may hide a built-in one, but not another of your own"
            raise ModelError(message, name.span, None if owner is self else hint)
        self.names[name.text] = Lazy(self.known.work, compute, name.span, name.text)

    def bind(self, name: tree.Name, meaning: Meaning) -> None:
        self.define(name, lambda: meaning)
        self.names[name.text].settle_as(meaning)

    def find(self, name: tree.Name) -> Meaning | None:
        """What one of the user's names stands for."""
        if owner := self.owner(name.text):
            owner.read.add(name.text)
            return owner.names[name.text].get()
        return self._member(name) or (self.fallback(name) if self.fallback else None)

    def _member(self, name: tree.Name) -> Meaning | None:
        target, dot, rest = name.text.partition(".")
        for scope in self._chain() if dot else ():
            if target in scope.members and (inner := scope.members[target]()):
                is_own = rest.partition(".")[0] in inner.names
                return inner.find(tree.Name(name.span, rest)) if is_own else None
        return None

    def unknown(self, name: str, span: Span) -> ModelError:
        if (local := self.known.locals.get(name)) and not self.fallback:
            message = f"'{name}' is local to one iteration of the plate at {local}"
            return ModelError(message, span, f"to use it outside, declare var {name}[...]")
        if name in self.known.states:
            return ModelError(f"'{name}' is a state, which cannot stand here", span)
        if name in self.known.built_in:
            return ModelError(f"the built-in '{name}' is not a value", span)
        self.known.hints_left -= 1
        if self.known.hints_left < 0:
            return ModelError(f"unknown name '{name}'", span)
        own = [text for scope in self._chain() for text in scope.names]
        hint = near_miss(name, [*own, *self.fallback_names])
        hint = hint or near_miss(name, sorted(self.known.built_in | self.known.states))
        return ModelError(f"unknown name '{name}'", span, hint)

    def pass_over(self, node: tree.Node) -> None:
        """For text that is not evaluated: its names count as read, and must exist."""
        errors = []
        for name in self.module.names_in(node.span):
            if owner := self.owner(name.text):
                owner.read.add(name.text)
            elif not self._may_exist(name.text):
                errors.append(self.unknown(name.text, name.span))
        raise_all(errors)

    def _may_exist(self, text: str) -> bool:
        known = self.known
        return any(
            text in names for names in (self.module.file.bound, known.states, known.built_in)
        )
