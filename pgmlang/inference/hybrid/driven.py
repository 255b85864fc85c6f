"""`data_driven_mcmc`: jumps to a user's guesses, or to where an element's own evidence points."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlang.base.errors import NotApplicable, listing
from pgmlang.codegen.draws import drawn
from pgmlang.codegen.writer import Writer
from pgmlang.distributions import Simple
from pgmlang.expr.build import apply, constant, gather, loop_over, reduce, substitute
from pgmlang.expr.nodes import Data, Expr, Symbol, plate_symbols
from pgmlang.graph.dependencies import reads_of, variables_read
from pgmlang.graph.families import Draw, defined_elements, mapped, rows_of
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Request
from pgmlang.inference.gibbs.gaussian import Read
from pgmlang.inference.gibbs.scatter import flat_position
from pgmlang.inference.hybrid.jumps import FromLaw, Jumps, Offer, local_moves
from pgmlang.inference.particles.direct import guesses_of
from pgmlang.inference.particles.slices import law_of
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.step import Sweep, chain_step
from pgmlang.views.conjugate.inlining import Inliner
from pgmlang.views.conjugate.polynomials import NotConjugate
from pgmlang.views.conjugate.view import places_of, with_element
from pgmlang.views.density.rows import numbered, row_symbol, target_of

_LOCATED = "Normal", "StudentT", "Cauchy", "Laplace"
_MOST_WITNESSES = 64  # observations that speak for one element


def propose(problem: Problem, request: Request) -> Step | str:
    def design(posterior: Posterior) -> Sweep:
        if names := request.options["proposal"]:
            offers = list(_guessed(problem, posterior, names))
            reason = f"jumps to the guesses {listing(list(names.values()))}"
        else:
            offers = [*_from_evidence(posterior), *_from_laws(posterior)]
            reason = "jumps to where each element's own observations, or its own law, point"
        jumps = [Jumps(posterior, offers, "data_driven_mcmc", reason)] if offers else []
        return Sweep(posterior, [*jumps, *local_moves(posterior)])

    return chain_step(problem, request, design)


def _offer(draw: Draw, variable: Variable, posterior: Posterior) -> Iterator[Offer]:
    """A statement's law, offered to the matching elements of `variable`."""
    ids = defined_elements(draw) - draw.variable.first + variable.first
    if (unknown := np.asarray(posterior.free[ids].all(axis=1))).any():
        draw = numbered(draw, unknown)
        ids = ids[unknown].reshape(-1, 1, *draw.law.shape)
        yield FromLaw(ids, row_symbol(draw), Symbol("", 1), draw.law)


def _from_laws(posterior: Posterior) -> Iterator[Offer]:
    for family in posterior.view.families:
        if isinstance(family, Draw):
            yield from _offer(family, family.variable, posterior)


def _guessed(problem: Problem, posterior: Posterior, names: Mapping[str, Any]) -> Iterator[Offer]:
    inline, known = Inliner(problem.graph.families), posterior.free | posterior.observed
    for variable, guess in guesses_of(problem, names).items():
        for draw in problem.graph.families:
            if isinstance(draw, Draw) and draw.variable is guess:
                draw = mapped(draw, inline)
                for node, _ in reads_of(draw.density_of_any):
                    read = problem.graph.variable_of(node.first)
                    if not known[read.ids].any() or node in inline.stored:
                        message = f"the guess {guess.name} reads {read.name}, which is not sampled"
                        raise NotApplicable(message, draw.span)
                yield from _offer(draw, variable, posterior)


@dataclass
class _Witnesses(Offer):
    """An even mixture of wide peaks, one for each `witness`."""

    witness: Symbol
    centre: Expr
    spread: Expr

    def draw(self, writer: Writer) -> Expr:
        assert self.witness.extent
        number = drawn(writer, law_of("DiscreteUniform", 0, self.witness.extent - 1))
        chosen = {self.witness: writer.held(writer.value(apply("floor", number)))}
        return drawn(
            writer, law_of("Cauchy", *(substitute(e, chosen) for e in (self.centre, self.spread)))
        )

    def log_density(self, value: Expr) -> Expr:
        peak = self.spread / (self.spread**2 + (value - self.centre) ** 2)
        return apply("log", reduce("sum", (loop_over(self.witness),), peak))


def _from_evidence(posterior: Posterior) -> Iterator[Offer]:
    """Where the line through an observation's location, at 0 and 1, meets what was observed."""
    graph, inline = posterior.graph, Inliner(posterior.graph.families)
    real = [
        v for v in graph.variables_among(np.flatnonzero(posterior.free)) if v.domain.kind == "real"
    ]
    for draw in (family for family in graph.families if isinstance(family, Draw)):
        if not isinstance(draw.law, Simple) or draw.law.distribution.name not in _LOCATED:
            continue
        location, scale = map(inline, draw.law.canonical[-2:])
        if inline.stored.intersection(variables_read(location + scale)):
            continue
        for variable in real:
            try:
                places = places_of(variable, location)
            except NotConjugate:
                continue
            for place in places:
                yield from _witnesses(posterior, draw, (variable, place), location, scale)


def _witnesses(
    posterior: Posterior, draw: Draw, read: Read, location: Expr, scale: Expr
) -> Iterator[Offer]:
    (variable, place), rows = read, rows_of(draw)
    seen = posterior.observed[defined_elements(draw)[:, 0]]
    found = rows.attempt(flat_position(place, variable.shape))[0]
    ids = variable.first + np.broadcast_to(found, rows.count) % variable.size
    if not len(speaking := np.flatnonzero(seen & posterior.free[ids])):
        return
    speaking = speaking[ids[speaking].argsort(kind="stable")]
    elements, first, counts = np.unique(ids[speaking], return_index=True, return_counts=True)
    width = min(int(counts.max()), _MOST_WITNESSES)
    table = speaking[first[:, None] + np.arange(width) * counts[:, None] // width]
    row, witness = Symbol("", len(elements)), Symbol("", width)
    columns = {
        s: gather(Data("", rows.column(s)[table]), [row, witness])
        for s in plate_symbols(draw.plate)
    }
    at_0, at_1, scale_at_1 = (
        with_element(node, variable, place, constant(number))
        for node, number in ((location, 0.0), (location, 1.0), (scale, 1.0))
    )
    centre = substitute((target_of(draw) - at_0) / (at_1 - at_0), columns)
    spread = substitute(scale_at_1 / apply("abs", at_1 - at_0), columns)
    yield _Witnesses(elements[:, None], row, Symbol("", 1), witness, centre, spread)
