"""A slice as stages. Each makes new rows, as a smooth function of earlier rows plus noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pgmlang.base.errors import NotApplicable
from pgmlang.distributions import Choice, Law, Simple
from pgmlang.expr.build import apply, constant, gather, stretch, switch
from pgmlang.expr.nodes import Expr, Random, Symbol
from pgmlang.views.chain import Feed, Slice, Term
from pgmlang.views.chain.terms import rewriter


@dataclass(frozen=True)
class Output:
    """Rows that are `mean + root @ normals`. A scalar's root is its sd; an exact one has none."""

    mean: Expr
    root: Expr | None = None
    angular: bool = False


@dataclass
class Stage:
    outputs: list[tuple[Output, list[Symbol]]] = field(default_factory=list)

    @property
    def rows(self) -> list[Symbol]:
        return [row for _, rows in self.outputs for row in rows]

    @property
    def expressions(self) -> list[Expr]:
        return [part for output, _ in self.outputs for part in (output.mean, output.root) if part]


class Stages:
    """A *row* is a real symbol. Deterministic cells are written into what reads them, so that a
    belief is not made Gaussian halfway through one function."""

    def __init__(self, slice: Slice, wanted: Sequence[int]) -> None:
        self.inherited = [_row() for _ in range(slice.inherited)]
        self.stages: list[Stage] = []
        self.readings: list[tuple[Symbol, Expr]] = []  # a row, and the value that it is seen at
        self.angular: set[Symbol] = set()
        self.constants: list[Term] = []  # terms that no hidden cell is in
        self._meaning: dict[Expr, Expr] = dict(zip(slice.nodes, self.inherited, strict=False))
        self._depth: dict[Symbol, int] = {}
        self._in_rows = rewriter(lambda node, _: self._meaning.get(node))
        for cell in slice.cells:
            if cell.variable.domain.number_kind != "real":
                raise NotApplicable(f"{cell.variable.name} is not continuous")
        for term in slice.terms:
            self._add_term(term)
        self.carried = [self._row_for(self._defined(slice.nodes[cell])) for cell in wanted]

    def _defined(self, node: Random) -> Expr:
        if node not in self._meaning:
            raise NotApplicable(f"{node.name} has no distribution")
        return self._meaning[node]

    def _add_term(self, term: Term) -> None:
        for node, _ in term.reads:
            self._defined(node)
        output = term.law and output_of(term.law.rewritten(lambda e, _: self._in_rows(e)))
        if not term.touches and not output:
            self.constants.append(term)
        elif term.target is None:
            raise NotApplicable(f"{term.source.span}: a factor or a condition is not noise")
        elif term.value is not None:
            for target, value in zip(items(term.target), items(term.value), strict=True):
                self._settle(target, self._in_rows(value))
        elif output:
            for target, row in zip(items(term.target), self._add(output), strict=True):
                self._settle(target, row)
        else:
            raise NotApplicable(f"{term.source.span}: this is not Normal, MvNormal or VonMises")

    def _settle(self, target: Expr, value: Expr) -> None:
        if isinstance(target, Random):
            self._meaning[target] = value
        else:
            self.readings.append((self._row_for(value), target))

    def _row_for(self, value: Expr) -> Symbol:
        if isinstance(value, Symbol) and not isinstance(value, Feed):
            return value
        return self._add(Output(value))[0]

    def _add(self, output: Output) -> list[Symbol]:
        read = output.mean.free | (output.root.free if output.root else frozenset())
        depth = 1 + max((self._depth.get(symbol, -1) for symbol in read), default=-1)
        if depth == len(self.stages):
            self.stages.append(Stage())
        rows = [_row() for _ in range(math.prod(output.mean.shape))]
        self._depth.update(dict.fromkeys(rows, depth))
        self.angular.update(rows if output.angular else ())
        self.stages[depth].outputs.append((output, rows))
        return rows


def _row() -> Symbol:
    return Symbol("", kind="real")


def items(node: Expr) -> list[Expr]:
    """The scalars of an array."""
    if not node.shape:
        return [node]
    return [item for k in range(node.shape[0]) for item in items(gather(node, [constant(k)]))]


def output_of(law: Law) -> Output | None:
    if isinstance(law, Choice):
        found = [output for option in law.laws if (output := output_of(option))]
        if len(found) < len(law.laws) or len({output.angular for output in found}) > 1:
            return None
        means, roots = [o.mean for o in found], [o.root for o in found if o.root]
        return Output(switch(law.selector, means), switch(law.selector, roots), found[0].angular)
    if not isinstance(law, Simple):
        return None
    mean, spread = law.canonical[0], law.canonical[-1]
    match law.distribution.name:
        case "Normal":
            root = spread
        case "MvNormal":
            root = apply("cholesky", spread)
        case "VonMises":
            root = 1.0 / apply("sqrt", spread)
        case _:
            return None
    centred = replace(law, arguments=(constant(np.zeros(mean.shape)), *law.arguments[1:]))
    return Output(
        stretch(mean, law.shape), centred.checked(root), law.distribution.name == "VonMises"
    )
