"""Puts a step in the plain form that particles take it in."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pgmlang.base.errors import NotApplicable
from pgmlang.distributions import DISTRIBUTIONS, Relabelled, Simple
from pgmlang.expr.build import as_expr, constant
from pgmlang.expr.nodes import Expr, Operand, Random
from pgmlang.graph.families import Weight
from pgmlang.inference.nonlinear.stages import items
from pgmlang.views.chain import Chain, Slice, Term
from pgmlang.views.chain.terms import rewriter


def law_of(name: str, *arguments: Operand) -> Simple:
    names = tuple(parameter.name for parameter in DISTRIBUTIONS[name].parameters)
    return Simple(DISTRIBUTIONS[name], names, tuple(map(as_expr, arguments)))


def plain_slice(chain: Chain, kind: Slice) -> Slice:
    """Every new cell has a law or a scalar definition, and no term reads a new deterministic cell.

    One that is neither kept nor a target is left without a term.
    """
    known = chain.derived(_plain_slices)
    if kind not in known:
        shown = (number for variable in chain.targets for number in kind.current(variable).values())
        weighed = replace(kind, terms=tuple(_late_as_weights(kind)))
        terms = *_stand_ins(weighed), *_inlined(weighed, {*kind.kept, *shown})
        known[kind] = replace(kind, terms=terms)
    return known[kind]


def _plain_slices(_: Chain) -> dict[Slice, Slice]:
    return {}


def _late_as_weights(kind: Slice) -> Iterator[Term]:
    """A cell that was read before the step that defines it already has a value, to be weighed."""
    for term in kind.terms:
        if all(node.first >= kind.inherited for node in term.defined):
            yield term
        elif term.value and term.target:
            for target, value in zip(items(term.target), items(term.value), strict=True):
                yield Term(term.source, value=replace(term, target=target, value=value).log_weight)
        else:
            yield Term(term.source, value=term.log_weight)


def _stand_ins(kind: Slice) -> Iterator[Term]:
    """A cell with weight 1 on each state is uniform, times the number of its states."""
    defined = {node for term in kind.terms for node in term.defined}
    for node in kind.nodes[kind.inherited :]:
        variable = kind.cells[node.first].variable
        if node in defined:
            continue
        if not variable.domain.finite:
            raise NotApplicable(f"{variable.name} has no distribution to be drawn from")
        numbers = variable.domain.numbers.astype(np.int64)
        source = Weight((), "factor", constant(len(numbers)), variable.span)
        yield Term(
            source, node, Relabelled(law_of("DiscreteUniform", 0, len(numbers) - 1), numbers)
        )
        yield Term(source, value=constant(math.log(len(numbers))))


def _inlined(kind: Slice, wanted: set[int]) -> Iterator[Term]:
    meaning: dict[Expr, Expr] = {}
    rewrite = rewriter(lambda node, _: meaning.get(node))
    for stated in kind.terms:
        term = replace(replace(stated, target=None).rewritten(rewrite), target=stated.target)
        if term.value is None or term.target is None:
            yield term
            continue
        for target, value in zip(items(term.target), items(term.value), strict=True):
            if isinstance(target, Random):
                meaning[target] = value
            if not isinstance(target, Random) or target.first in wanted:
                yield replace(term, target=target, value=value)
