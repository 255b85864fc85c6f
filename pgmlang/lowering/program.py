"""The names of each block, and the blocks within it: plates and uses of submodels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pgmlang.base.errors import Error, ModelError, near_miss
from pgmlang.base.source import Source, Span
from pgmlang.expr.nodes import Plate
from pgmlang.formats.data import Sources
from pgmlang.graph.domain import Domain
from pgmlang.lowering import declarations
from pgmlang.lowering.blocks import Block, Line
from pgmlang.lowering.horizon import Horizon
from pgmlang.lowering.imports import Importer
from pgmlang.lowering.inputs import Inputs
from pgmlang.lowering.places import leading_indices, spread, variable_in
from pgmlang.lowering.submodels import AssignedNames, own_draw, returned, submodel_call
from pgmlang.semantics.dists import Dist, as_dist
from pgmlang.semantics.expressions import BUILT_IN_NAMES, enter, meaning_of, open_head, type_named
from pgmlang.semantics.laws import domain_of
from pgmlang.semantics.lazy import Circular, Halt, Lazy, each
from pgmlang.semantics.scope import Knowledge, Scope
from pgmlang.semantics.series import as_array, as_series, as_value
from pgmlang.semantics.static import Bounder
from pgmlang.semantics.values import Closure, Meaning, Series, Type, Value
from pgmlang.syntax import tree

T = TypeVar("T")

MAX_BLOCK_DEPTH = 60
_TOP_LEVEL_ONLY = {
    tree.NamedType: "type",
    tree.Function: "def",
    tree.Submodel: "model",
    tree.Import: "import",
    tree.Query: "query",
}


class Program:
    """A model's blocks. Each part is worked out when something first needs it."""

    def __init__(
        self, source: Source, folder: Path, sources: Sources, horizon: Horizon | None
    ) -> None:
        self.known = Knowledge(BUILT_IN_NAMES)
        self.errors: list[Error] = []
        self.intervened: set[str] = set()  # `do` may replace these, so they are never inlined
        self._memo: dict[tuple[Line, str], Lazy[Any]] = {}
        self.assigned = AssignedNames()
        importer = Importer(
            self.known, sources.text, lambda lines, scope: self._declare(Block(lines, scope))
        )
        scope = importer.file_scope(source, folder)
        statements = scope.module.file.statements
        self.inputs = Inputs(sources, statements, scope, horizon)
        self.top = self._declare(Block(statements, scope))
        self.inputs.define_sizes()
        self.known.locals.update(_plate_locals(statements))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Note an error and go on, so that the others are found too."""
        try:
            yield
        except Error as error:
            self.errors.append(error)

    def _once(self, line: Line, compute: Callable[[Line], T]) -> T:
        key = line, compute.__name__
        if key not in self._memo:
            self._memo[key] = Lazy(self.known.work, partial(compute, line), line.span)
        result: T = self._memo[key].get()
        return result

    # Names

    def _declare(self, block: Block) -> Block:
        if block.depth > MAX_BLOCK_DEPTH:
            message = f"plates and submodels are nested more than {MAX_BLOCK_DEPTH} deep"
            raise Halt(message, block.lines[0].span if block.lines else None)
        plain: dict[str, list[tuple[tree.Name, Line]]] = {}
        for line in block.lines:
            with self.reporting():
                self._declare_line(line)
        for line in block.lines:
            statement = line.statement
            if isinstance(statement, tree.Assignment) and isinstance(statement.target, tree.Name):
                name = statement.target
                if isinstance(statement.value, tree.Call) and statement.operator == "~":
                    block.scope.members[name.text] = partial(self._members, line)
                owner = block.scope.owner(name.text)
                if not owner or name.text not in owner.declared:
                    plain.setdefault(name.text, []).append((name, line))
        for pairs in plain.values():
            name = pairs[0][0]
            with self.reporting():
                block.scope.define(name, partial(self._plain, name, [line for _, line in pairs]))
        return block

    def _declare_line(self, line: Line) -> None:
        statement, scope = line.statement, line.block.scope
        word = _TOP_LEVEL_ONLY.get(type(statement))
        if isinstance(statement, tree.Declaration) and statement.role == "data":
            word = "data"
        if word and (line.block.parent or line.path):
            self.errors.append(ModelError(f"{word} stands only at the top level", line.span))
        if isinstance(statement, tree.Function | tree.Submodel):
            scope.bind(statement.name, Closure(statement.name.span, statement, scope))
        elif isinstance(statement, tree.NamedType):
            scope.define(statement.name, partial(self._type, statement, scope))
            self.known.label_types.append(scope.names[statement.name.text])
        elif isinstance(statement, tree.Declaration) and statement.name.text not in scope.aliases:
            scope.define(statement.name, partial(self._declared, line, statement))
            scope.declared.add(statement.name.text)

    def _type(self, statement: tree.NamedType, scope: Scope) -> Type:
        if statement.value is None:
            return self.inputs.open_type(statement.name)
        type_ = type_named(statement.value, scope)
        return Type(type_.span, type_.domain, type_.name or statement.name.text)

    def _declared(self, line: Line, declaration: tree.Declaration) -> Meaning:
        name, block = declaration.name, line.block
        if not line.is_taken():
            raise _not_taken(name)
        if declaration.role == "data" or self.inputs.supplied(declaration):
            assigned = self.assigned.within(self.top.scope.module.file.statements, block.scope)
            is_observation = declaration.role == "data" and name.text in assigned
            return declarations.declare_input(declaration, block, self.inputs, is_observation)
        return declarations.declare_variable(
            line, declaration, partial(self._domain, declaration, block)
        )

    def _domain(self, declaration: tree.Declaration, block: Block) -> Domain:
        """The declared type, or that of the first definition that does not read the variable."""
        lines = () if declaration.type else self._definitions(declaration.name.text, block)
        for line in lines:
            self.known.work.guessing += 1
            try:
                with suppress(Circular):
                    right = self._first_right(line)
                    if isinstance(right, Dist):
                        return domain_of(right, Bounder(self.known, line.plate))
                    if not _is_definition(line) or line.span is declaration.span:
                        return declarations.domain_of_values([as_value(right)], self.known)
            finally:
                self.known.work.guessing -= 1
        return declarations.declared_domain(declaration, block.scope)

    def _definitions(self, name: str, block: Block) -> Iterator[Line]:
        for line in block.lines:
            statement = line.statement
            if isinstance(statement, tree.Assignment):
                root = tree.root_name(statement.target)
                if root and root.text == name and line.is_taken():
                    yield line
            elif isinstance(statement, tree.For) and line.is_taken():
                is_inside = name in self.assigned.within(statement.body, block.scope)
                yield from self._definitions(name, self.body(line)) if is_inside else ()

    def _plain(self, name: tree.Name, lines: list[Line]) -> Meaning:
        lines = [line for line in lines if line.is_taken()]
        if not lines:
            raise _not_taken(name)
        rights = each(self._first_right, lines)
        block = lines[0].block
        is_one_use = len(lines) == 1 and self.calls_submodel(lines[0])
        # The submodel's own continuous draw becomes the target, which can then be observed.
        if is_one_use and (variable := own_draw(self._first_use(lines[0]), rights[0])):
            variable.name, variable.span = block.prefix + name.text, name.span
            variable.top_level = not block.parent
            return rights[0]
        return declarations.declare_plain(name, lines, rights, name.text in self.intervened)

    def _members(self, line: Line) -> Scope | None:
        """The names within a use, unless each element of its target has a use of its own."""
        if not self.calls_submodel(line) or not line.is_taken():
            return None
        block = self.use(line)[0]
        is_single = len(block.plate) == len(self._first_use(line).plate)
        return block.scope if is_single else None

    # The parts of a statement

    def body(self, line: Line) -> Block:
        """The block of a `for`."""
        return self._once(line, self._open_body)

    def _open_body(self, line: Line) -> Block:
        statement, outer = line.statement, line.block
        assert isinstance(statement, tree.For)
        plate, scope, _ = open_head(statement.head, outer.scope, line.plate)
        return self._declare(Block(statement.body, scope, line.plate + plate, outer, outer.prefix))

    def target(self, line: Line) -> tuple[Plate, Value]:
        """The left of a `~` or an `=`, within the loops over any of its axes that are ragged."""
        return self._once(line, self._read_target)

    def _read_target(self, line: Line) -> tuple[Plate, Value]:
        assert isinstance(line.statement, tree.Assignment)
        node, scope = line.statement.target, line.block.scope
        name = tree.root_name(node)
        assert name
        owner = scope.owner(name.text)
        if node is not name and (not owner or name.text not in owner.declared):
            hint = f"add var {name.text}[size]: type"
            similar = None if owner else near_miss(name.text, self.top.scope.declared)
            message = f"{name.text} must be declared before its elements can be defined"
            raise ModelError(message, name.span, f"{hint}, or {similar}" if similar else hint)
        plate, target = line.plate, as_array(meaning_of(node, scope))
        while isinstance(target, Series):
            series = as_series(target)
            plate, target = plate + series.plate, as_array(series.item)
        return plate, target.at(node.span)

    def calls_submodel(self, line: Line) -> bool:
        return submodel_call(line.statement, line.block.scope) is not None

    def _first_right(self, line: Line) -> Meaning:
        """The right of a `~` or an `=`, as far as it can be known without the left."""
        return self._once(line, self._read_right)

    def _read_right(self, line: Line) -> Meaning:
        statement = line.statement
        assert isinstance(statement, tree.Assignment)
        if self.calls_submodel(line):
            return returned(self._first_use(line), statement.value.span)
        right = meaning_of(statement.value, line.block.scope)
        return as_dist(right) if statement.operator == "~" else right

    def sides(self, line: Line) -> tuple[Plate, Value, Meaning]:
        """The plate, the left and the right of a `~` or an `=`."""
        if not self.calls_submodel(line):
            parts: list[Any] = each(lambda part: part(line), (self.target, self._first_right))
            return *parts[0], parts[1]
        block, target = self.use(line)
        assert target and isinstance(line.statement, tree.Assignment)
        if block is self._first_use(line):
            return self.target(line)[0], target, self._first_right(line)
        return block.plate, target, returned(block, line.statement.value.span)

    def is_inlined(self, line: Line) -> bool:
        """Whether a line only names a value, which then stands wherever the name does."""
        assert isinstance(line.statement, tree.Assignment)
        name, scope = line.statement.target, line.block.scope
        if not isinstance(name, tree.Name):
            return False
        owner = scope.owner(name.text)
        if owner is None or name.text in owner.declared:
            return False
        if owner is not scope or not isinstance(meaning := scope.find(name), Value):
            return True
        variable = variable_in(meaning, self.known)
        return not variable or variable.span is not scope.names[name.text].span

    def is_fixed_param(self, target: tree.Node) -> bool:
        """Whether a target is a `param` that is given as data, and so loses its prior."""
        root = tree.root_name(target)
        return root is not None and any(
            d.role == "param" and d.name.text == root.text and self.inputs.supplied(d)
            for d in self.inputs.declarations
        )

    # Submodels

    def _first_use(self, line: Line) -> Block:
        return self._once(line, self._instantiate)

    def _instantiate(
        self, line: Line, plate: Plate | None = None, alias: tuple[tree.Name, Value] | None = None
    ) -> Block:
        statement, outer = line.statement, line.block
        found = submodel_call(statement, outer.scope)
        assert found
        closure, call = found
        definition = closure.definition
        assert isinstance(definition, tree.Submodel)
        scope = enter(closure, call, outer.scope)
        scope.declared.update(parameter.text for parameter in definition.parameters)
        if alias:
            scope.bind(*alias)
            scope.declared.add(alias[0].text)
            scope.aliases.add(alias[0].text)
        target = (
            tree.root_name(statement.target) if isinstance(statement, tree.Assignment) else None
        )
        prefix = f"{outer.prefix}{(target or call.function).text}."
        block = Block(definition.body, scope, plate or line.plate, outer, prefix)
        block.is_submodel = True
        return self._declare(block)

    def use(self, line: Line) -> tuple[Block, Value | None]:
        """The block of a submodel's use, and the part of the target that each row defines."""
        return self._once(line, self._fit_use)

    def _fit_use(self, line: Line) -> tuple[Block, Value | None]:
        first = self._first_use(line)
        if not isinstance(line.statement, tree.Assignment) or self.is_inlined(line):
            return first, None
        plate, target = self.target(line)
        right = self._first_right(line)
        rank = len(right.batch + right.event if isinstance(right, Dist) else as_value(right).axes)
        # A target with more axes than the result takes an independent use for each element.
        loops, _, target = spread(target, max(len(target.axes) - rank, 0), self.known)
        alias = None
        if (own := own_draw(first, right)) and leading_indices(target, self.known) is not None:
            assert own.span
            variable = variable_in(target, self.known)
            fits = as_value(right).expr.shape == target.expr.shape
            if fits and variable and variable.domain.number_kind == own.domain.number_kind:
                alias = tree.Name(own.span, own.name.removeprefix(first.prefix)), target
        if alias or len(plate + loops) > len(line.plate):
            return self._instantiate(line, plate + loops, alias), target
        return first, target


def _plate_locals(statements: tree.Block, plate: Span | None = None) -> Iterator[tuple[str, Span]]:
    for statement in statements:
        if isinstance(statement, tree.For):
            yield from _plate_locals(statement.body, statement.span)
        elif plate and isinstance(statement, tree.Assignment):
            name = statement.target
            yield from [(name.text, plate)] if isinstance(name, tree.Name) else ()


def _is_definition(line: Line) -> bool:
    return isinstance(line.statement, tree.Assignment) and line.statement.operator == "="


def _not_taken(name: tree.Name) -> ModelError:
    message = f"{name.text} is read, but is defined only in a branch of `if` that is not taken"
    return ModelError(message, name.span)
