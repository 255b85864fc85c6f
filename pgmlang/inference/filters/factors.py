"""A slice of finite cells as tables: those that never change, and those that its feeds decide.

An entry with a fault holds NaN, which is an error only if some weight reaches it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints
from pgmlang.base.errors import Error, ModelError, NotApplicable, blaming
from pgmlang.base.kernel import kernel
from pgmlang.expr.build import apply, check
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Expr, Random, Reduce, nodes_of, plate_expressions
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Draw, Family, Weight
from pgmlang.graph.variables import Variable
from pgmlang.views.chain import Feed, Slice, Term
from pgmlang.views.chain.terms import Rewrite, rewriter
from pgmlang.views.tables.grids import entries_of, groups, refuse_large, slots_of
from pgmlang.views.tables.grounding import Grounding
from pgmlang.views.tables.view import table_view

Scope = tuple[int, ...]

_WORTH_COMPRESSING = 256  # entries
_MOST_REALS_COMPARED = 1 << 16
_MOST_REMEMBERED = 1 << 14  # entries of one term's tables
_ENTRIES_PER_RECORD = 50
_FEW_ENTRIES = 16  # up to here NumPy is quicker with the steps along its last axis


@dataclass(frozen=True)
class Tabulated:
    """`logs[rows[k]]` is the table of step k; with no `rows`, each step has its own."""

    logs: Floats
    rows: Ints | None = None


def log_product(one: Floats, other: Floats) -> Floats:
    """A sum of logs in which a zero weight cancels a fault."""
    total = one + other
    if np.isnan(total).any():
        total[(one == -np.inf) | (other == -np.inf)] = -np.inf
    return total


def typed_value(term: Term, variable: Variable) -> Expr:
    """A definition's value, with a fault where it is outside its variable's finite type."""
    assert term.value
    if variable.domain.kind != "integers":
        return term.value
    low, high = variable.domain.numbers[[0, -1]]
    message = f"{variable.name} can take a value outside its type: {{}}"
    inside = (term.value >= low) & (term.value <= high)
    return check(term.value, inside, message, term.value, span=term.source.span)


class FedTerm:
    """One term that reads feeds, over the elements of `scope`."""

    def __init__(self, term: Term, place: Grounding) -> None:
        self._term, self._place = term, place
        observed = term.target if term.optional else None
        self._observed = observed.columns if isinstance(observed, Feed) else slice(0)
        self.log_weight = log_weight = self._ground(term.log_weight)
        if entries_of(log_weight) > _WORTH_COMPRESSING and not (observed and observed.shape):
            self.log_weight = log_weight = rewriter(self._compressed)(term.log_weight)
        self.feeds = sorted(
            (s for s in log_weight.free if isinstance(s, Feed)), key=lambda f: f.columns.start
        )
        self.scope = tuple(sorted({int(slot.ids[0]) for slot in slots_of(log_weight)} - {-1}))
        self.shape = tuple(int(place.space.sizes[element]) for element in self.scope)
        refuse_large(self.shape, 1)
        self.entries = math.prod(self.shape)
        self.keyed = all(feed.kind != "real" and not feed.shape for feed in self.feeds)
        self._columns = np.array([feed.columns.start for feed in self.feeds], np.int64)
        self._tables: dict[bytes, Floats] = {}
        self._steps_last = self.entries <= _FEW_ENTRIES and not _has_fed_loop(log_weight)
        self._states: dict[Expr, Array] = {}
        for slot in slots_of(log_weight):
            element = int(slot.ids[0])
            shape = [
                1,
                *(n if e == element else 1 for e, n in zip(self.scope, self.shape, strict=True)),
                1,
            ]
            numbers = place.space.numbers(slot.ids[:1], np.arange(math.prod(shape))).reshape(shape)
            self._states[slot.sound] = numbers == numbers
            self._states[slot] = np.nan_to_num(numbers).astype(DTYPES[slot.kind])
        self._unfed: Rows | None = None  # remembers the parts that are the same at every step

    def _ground(self, root: Expr) -> Expr:
        ground = self._place.ground
        return rewriter(lambda node, _: ground(node) if isinstance(node, Random) else None)(root)

    def _compressed(self, node: Expr, _: Rewrite) -> Expr | None:
        """A part that reads no feed may be an auxiliary element."""
        if not node.random or node.free or node.shape:
            return None
        # A long sum of reals seldom repeats a value, and finding that out is slow.
        reals = (part for part in nodes_of(node) if part.random and part.kind == "real")
        if any(entries_of(self._ground(part)) > _MOST_REALS_COMPARED for part in reals):
            return None
        return self._place.compressed(self._place.ground(node))

    def tabulate(self, frames: Floats) -> Tabulated:
        if self.keyed and len(frames) > 1:
            keys, examples = np.zeros(len(frames), np.int64), np.empty(len(frames), np.int64)
            count = _number_alike.sized(4 * len(frames))(frames, self._columns, keys, examples)
            if count:
                return Tabulated(self._remembered(frames[examples[:count]]), keys)
        return Tabulated(
            self._remembered(frames) if self.keyed and len(frames) == 1 else self._logs(frames)
        )

    def _remembered(self, frames: Floats) -> Floats:
        """Most blocks, and most steps of a stream, have the values of an earlier one."""
        key = frames[:, self._columns].tobytes()
        logs = self._tables.get(key)
        if logs is None:
            logs = self._logs(frames)
            if (len(self._tables) + 1) * (logs.size + _ENTRIES_PER_RECORD) <= _MOST_REMEMBERED:
                self._tables[key] = logs
        return logs

    def _logs(self, frames: Floats) -> Floats:
        """[step, entry]"""
        gaps = np.isnan(frames[:, self._observed])
        if not gaps.any():
            return self._evaluate(self.log_weight, frames)[0]
        logs = np.zeros((len(frames), self.entries))
        for steps in groups(list(gaps.T), len(frames)):
            if log_weight := self._log_weight_without(gaps[steps[0]]):
                logs[steps] = self._evaluate(log_weight, frames[steps])[0]
        return logs

    def _log_weight_without(self, gaps: Bools) -> Expr | None:
        if not gaps.any() or gaps.all():
            return None if gaps.any() else self.log_weight
        self._unfed = None  # which would otherwise remember each new expression for ever
        return self._ground(self._term.partial_log_weight(~gaps))

    def _evaluate(self, log_weight: Expr, frames: Floats) -> tuple[Floats, Error | None]:
        count, rank = len(frames), len(self.shape) + 2
        batch = [1] * rank
        batch[-self._steps_last] = count
        fed: dict[Expr, Array] = {f: f.values(frames).reshape(*batch, *f.shape) for f in self.feeds}
        unfed, self._unfed = self._unfed or Rows(self._states, rank=rank), None
        rows = Rows(fed, batch[0], unfed, np.zeros(batch[0], np.int64), rank)
        logs, faults = rows.attempt(log_weight)
        error = None
        if faults is None:
            self._unfed = unfed  # but not after a fault, whose wording it would hold on to
        elif fault := rows.first_fault(faults):
            logs, error = np.where(faults, np.nan, logs), fault[1]
        if not logs.max() < np.inf:
            logs = np.where(logs == np.inf, np.nan, logs)
            error = error or ModelError("this weight is infinite")
        logs = np.broadcast_to(logs, (batch[0], *self.shape, batch[-1])).astype(float, copy=False)
        return (logs.reshape(-1, count).T if self._steps_last else logs.reshape(count, -1)), error

    def raise_fault(self, frame: Floats) -> None:
        log_weight = self._log_weight_without(np.isnan(frame[self._observed]))
        if log_weight and (error := self._evaluate(log_weight, frame[None])[1]):
            with blaming(self._term.source.span):
                raise error


@kernel
def _number_alike(frames: Floats, columns: Ints, keys: Ints, examples: Ints) -> int:
    """Give steps the same key where they agree in some columns of integers, and each key a step.

    Returns how many keys there can be, or 0 if that is more than the steps.
    """
    count = 1
    for column in columns:
        low, high = np.inf, -np.inf
        for step in range(len(frames)):
            value = frames[step, column]
            low, high = value if value < low else low, value if value > high else high
        if low > high:
            continue
        if count * (high - low + 2) > len(frames):
            return 0
        for step in range(len(frames)):
            value = frames[step, column]
            keys[step] += count * int(value - low + 1 if value == value else 0)
        count *= int(high - low) + 2
    for key in range(count):
        examples[key] = -1
    for step in range(len(frames)):
        examples[np.uint64(keys[step])] = step
    filler = 0  # for the keys that no step has
    while examples[filler] < 0:
        filler += 1
    for key in range(count):
        examples[key] = examples[filler if examples[key] < 0 else key]
    return count


def _has_fed_loop(root: Expr) -> bool:
    plates = (node.plate for node in nodes_of(root) if isinstance(node, Reduce))
    bounds = (bound for plate in plates for bound in plate_expressions(plate))
    return any(isinstance(symbol, Feed) for bound in bounds for symbol in bound.free)


def tabulate(terms: Sequence[FedTerm], frames: Floats) -> Tabulated:
    """The product of terms that have one scope."""
    if len(terms) == 1:
        return terms[0].tabulate(frames)
    total = np.zeros((1, 1))
    for term in terms:
        table = term.tabulate(frames)
        total = log_product(total, table.logs if table.rows is None else table.logs[table.rows])
    return Tabulated(total)


class Factors:
    """Elements are the slice's cells and then auxiliaries; a cell with no type has no factor."""

    def __init__(self, slice: Slice) -> None:
        variables = [
            Variable(c.variable.name, c.variable.domain, k) for k, c in enumerate(slice.cells)
        ]
        for variable, node in zip(variables, slice.nodes, strict=True):
            variable.node = node
        terms = _without_untyped(slice)
        fed = [term for term in terms if term.log_weight.free]
        families = tuple(_family(term, variables) for term in terms if term not in fed)
        graph = FactorGraph("a step", tuple(variables), families)
        workspace = table_view(graph, np.full(len(variables), np.nan))
        place = Grounding(workspace, Rows())
        self.varying: dict[Scope, list[FedTerm]] = {}
        for term in fed:
            if term.defined and not term.law:
                term = replace(term, value=typed_value(term, variables[term.defined[0].first]))
            with blaming(term.source.span):
                made = FedTerm(term, place)
            self.varying.setdefault(made.scope, []).append(made)
        tables = workspace.tables()
        self.sizes: list[int] = tables.sizes.tolist()
        self.fixed = [
            (tuple(tables.scopes[f].tolist()), tables.table(f)) for f in range(len(tables))
        ]
        self._suspects = workspace.suspects
        for suspect in self._suspects:
            marks = np.where(suspect.faulty[0], np.nan, 0.0).reshape(suspect.grid.shape)
            self.fixed += [(tuple(scope), marks) for scope in suspect.grid.scope.tolist()]
        used = {e for scope in (*self.varying, *(scope for scope, _ in self.fixed)) for e in scope}
        for cell in range(slice.inherited, len(variables)):
            if cell not in used and variables[cell].domain.finite:
                self.fixed.append(((cell,), np.zeros(self.sizes[cell])))

    def fault(self, frame: Floats) -> Error:
        """Why a step with this frame met NaN."""
        try:
            for terms in self.varying.values():
                for term in terms:
                    term.raise_fault(frame)
        except Error as error:
            return error
        suspect = self._suspects[0]
        return suspect.error(*np.argwhere(suspect.faulty)[0])


def factors_of(slice: Slice) -> Factors:
    """A slice's factors, or `NotApplicable`; either is worked out only once."""
    found = slice.derived(_factors_or_refusal)
    if isinstance(found, NotApplicable):
        raise found
    return found


def _factors_or_refusal(slice: Slice) -> Factors | NotApplicable:
    try:
        return Factors(slice)
    except NotApplicable as refusal:
        return refusal


def computed_cells(slice: Slice) -> list[int]:
    """The cells that have no finite type but are defined by `=`; any other is `NotApplicable`."""
    defined = {node.first for term in slice.terms if not term.law for node in term.defined}
    untyped = [k for k, cell in enumerate(slice.cells) if not cell.variable.domain.finite]
    for number in untyped:
        variable = slice.cells[number].variable
        if number >= slice.inherited and number not in defined:
            what = "an unbounded integer" if variable.domain.kind == "int" else "continuous"
            raise NotApplicable(f"{variable.name} is {what}, and is not observed")
    return untyped


def _without_untyped(slice: Slice) -> list[Term]:
    """The terms, with each cell that has no finite type replaced by its definition."""
    untyped = computed_cells(slice)
    for number in untyped:
        if number in slice.kept or number < slice.inherited:
            name = slice.cells[number].variable.name
            raise NotApplicable(f"{name} passes from step to step, and has no finite type")
    values: dict[Expr, Expr] = {}
    inline = rewriter(lambda node, _: values.get(node))
    terms = []
    for term in slice.terms:
        if term.value and term.defined and term.defined[0].first in untyped:
            values[term.defined[0]] = inline(term.value)
        else:
            terms.append(term.rewritten(inline) if values else term)
    return terms


def _family(term: Term, variables: Sequence[Variable]) -> Family:
    span = term.source.span
    if not isinstance(term.target, Random):
        return Weight((), "energy", apply("neg", term.log_weight), span)
    if term.law:
        return Draw((), variables[term.target.first], (), term.law, span)
    assert term.value
    return Definition((), variables[term.target.first], (), term.value, span)
