"""A slight drag on shape params, which keeps a fit from where rounding would pass for a gain.

Log-gamma terms cancel, with an error in proportion to their arguments. Many likelihoods rise
for ever, and ever more slowly, with such an argument: counts that are no more spread than Poisson
ones have a best `NegativeBinomial(n, p)` at infinite `n`. The drag outweighs that error everywhere,
and moves a true peak at `n` by a share of about `RATE * n`.
"""

from collections.abc import Iterator

from pgmlang.expr.build import constant, gather, loop_over, replacing, stretch
from pgmlang.expr.evaluate import DTYPES
from pgmlang.expr.nodes import Apply, Expr, Plate, Symbol, plate_symbols, random_nodes_of
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.families import Definition, Draw, Weight, mapped
from pgmlang.graph.variables import Variable
from pgmlang.inference.learning.e_step import Likelihood
from pgmlang.inference.learning.pieces import inliner_of

RATE = 1e-13  # of the objective, for each row and unit of an argument
RUNAWAY = 1e11  # only a likelihood with no bound can pull an argument past this


def shapes_of(likelihood: Likelihood) -> Iterator[tuple[Plate, Expr]]:
    """The arguments of log-gamma that params move, at every state of a gate that picks them."""
    graph, hidden = likelihood.core
    params = {param.node for param in likelihood.params}
    inliner, with_data = inliner_of(graph.families, ()), likelihood.data_in_place(hidden)
    for family in graph.families:
        if isinstance(family, Definition) or not any(_arguments(family)):
            continue
        family = mapped(family, lambda node: with_data(inliner(node)))
        for argument in _arguments(family):
            read = variables_read(argument)
            others = [graph.by_name[node.name] for node in read if node not in params]
            is_plain = argument.free <= plate_symbols(family.plate) and not argument.shape
            if is_plain and len(others) < len(read) and all(v.domain.finite for v in others):
                states = {v: Symbol("", len(v.domain.states)) for v in others}
                gated = replacing({v.node: _filled(v, state) for v, state in states.items()})
                yield (*family.plate, *map(loop_over, states.values())), gated(argument)


def _filled(variable: Variable, state: Symbol) -> Expr:
    numbers = constant(variable.domain.numbers.astype(DTYPES[variable.node.kind]))
    return stretch(gather(numbers, [state]), variable.shape)


def _arguments(family: Draw | Weight) -> Iterator[Expr]:
    for node in random_nodes_of(family.log_weight):
        if isinstance(node, Apply) and node.name == "lgamma" and node.random:
            yield node.children[0]
