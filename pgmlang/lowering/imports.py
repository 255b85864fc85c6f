"""`import`: the types, functions and submodels of other files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pgmlang.base.errors import Error, ModelError, listing, near_miss
from pgmlang.base.files import read_text, shipped
from pgmlang.base.source import Source
from pgmlang.semantics.lazy import TERMS_PER_CHARACTER, Lazy
from pgmlang.semantics.scope import Knowledge, Module, Scope
from pgmlang.semantics.values import Meaning
from pgmlang.syntax import tree
from pgmlang.syntax.parser import parse_file

MAX_IMPORT_DEPTH = 30
_EXPORTED = (tree.NamedType, tree.Function, tree.Submodel)


class Importer:
    """Reads each file once. `declare` gives the statements of an imported file their meanings."""

    def __init__(
        self,
        known: Knowledge,
        read: Callable[[Path], str],
        declare: Callable[[tree.Block, Scope], object],
    ) -> None:
        self._known = known
        self._read = read
        self._declare = declare
        self._exports: dict[Path, dict[str, Lazy[Meaning]]] = {}
        self._open: list[Path] = []

    def file_scope(self, source: Source, folder: Path) -> Scope:
        """The scope for a file's own names, within what it imports."""
        file = parse_file(source)
        self._known.states |= file.states
        self._known.work.allowance += TERMS_PER_CHARACTER * len(source.text)
        library = Scope(self._known, Module(file, folder))
        library.may_be_hidden = True
        own_files = library.child()
        self._open.append((folder / Path(source.name).name).resolve())
        for statement in file.statements:
            if isinstance(statement, tree.Import):
                scope = library if isinstance(statement.module, tree.Name) else own_files
                self._add(statement.module, scope)
        self._open.pop()
        return own_files.child()

    def _add(self, module: tree.Name | tree.String, scope: Scope) -> None:
        for name, meaning in self._load(module, scope.module.folder).items():
            other = scope.names.setdefault(name, meaning)
            if other is not meaning:
                message = f"'{name}' is imported from both {other.span} and {meaning.span}"
                clash = partial(_fail, ModelError(message, module.span))
                scope.names[name] = Lazy(self._known.work, clash, meaning.span)

    def _load(self, module: tree.Name | tree.String, folder: Path) -> dict[str, Lazy[Meaning]]:
        path = _library_path(module) if isinstance(module, tree.Name) else folder / module.text
        try:
            text = read_text(path) if isinstance(module, tree.Name) else self._read(path)
        except Error as error:
            raise ModelError(error.message, module.span, error.hint) from None
        key = path.resolve()
        if key in self._open:
            circle = " imports ".join(p.name for p in [*self._open[self._open.index(key) :], key])
            raise ModelError(f"these imports go round in a circle: {circle}", module.span)
        if len(self._open) > MAX_IMPORT_DEPTH:
            raise ModelError(f"imports are nested more than {MAX_IMPORT_DEPTH} deep", module.span)
        if key not in self._exports:
            name = f"stdlib/{path.name}" if isinstance(module, tree.Name) else str(path)
            scope = self.file_scope(Source(name, text), path.parent)
            statements = scope.module.file.statements
            self._declare(tuple(filter(_serves_exports, statements)), scope)
            names = (s.name.text for s in statements if isinstance(s, _EXPORTED))
            self._exports[key] = {name: scope.names[name] for name in names if name in scope.names}
        return self._exports[key]


def _serves_exports(statement: tree.Node) -> bool:
    """What is exported, and the plain values that it may read."""
    if isinstance(statement, tree.Assignment):
        return statement.operator == "=" and isinstance(statement.target, tree.Name)
    return isinstance(statement, _EXPORTED)


def _library_path(module: tree.Name) -> Path:
    modules = {path.stem: path for path in sorted(shipped("stdlib").glob("*.pgm"))}
    if module.text not in modules:
        hint = f'it has {listing(list(modules), 20)}; your own file is import "name.pgm"'
        message = f"the standard library has no module '{module.text}'"
        raise ModelError(message, module.span, near_miss(module.text, modules) or hint)
    return modules[module.text]


def _fail(error: Error) -> Meaning:
    raise error
