"""A problem as Gaussian rows, and *sites*: the rows of all the other terms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, vstack

from pgmlang.base.arrays import Bools, Floats, Ints, starts_of
from pgmlang.base.errors import ImpossibleEvidence, NotApplicable
from pgmlang.graph.dependencies import body_of, variables_read
from pgmlang.graph.families import Definition, Draw, Family, Weight
from pgmlang.inference.context import Context
from pgmlang.inference.expectation.moments import Moments
from pgmlang.inference.expectation.terms import Term, Tilt, as_csr
from pgmlang.inference.problem import Problem
from pgmlang.inference.sampling.inlined import inlined, needed, one_turn
from pgmlang.inference.sampling.posterior import Posterior, elements_defined, only
from pgmlang.inference.sampling.summing import summed_out
from pgmlang.views.linear.forms import Expander, NotLinear
from pgmlang.views.linear.statements import Noisy, statement_of
from pgmlang.views.linear.view import LinearView

_MOST_STATES = 4  # of a finite variable that is summed out of its row
_ENTRIES_AT_ONCE = 1 << 16  # so that the work stays in the cache


@dataclass(frozen=True, eq=False)
class Sites:
    """`exp(log_scale - sum(weights * (gaussian @ x + offsets) ** 2) / 2)` times the sites.

    Site k is a row of one of `tilts`, whose f is `matrix[k] @ x + shifts[k]` plus normal noise.
    """

    elements: Ints  # of the graph, for each entry of x
    gaussian: csr_array
    offsets: Floats
    weights: Floats
    log_scale: float
    tilts: tuple[Tilt, ...]
    matrix: csr_array
    shifts: Floats
    noises: Floats  # variances

    @cached_property
    def _starts(self) -> Ints:
        return starts_of(np.array([tilt.rows.count for tilt in self.tilts], np.int64))

    @cached_property
    def _every(self) -> Ints:
        return np.arange(len(self.noises))

    def _by_tilt(self, rows: Ints) -> Iterator[tuple[Tilt, Ints, slice]]:
        ends = rows.searchsorted(self._starts).tolist()
        for k, tilt in enumerate(self.tilts):
            if ends[k] < ends[k + 1]:
                own = slice(ends[k], ends[k + 1])
                yield tilt, rows[own] - self._starts[k], own

    def moments(self, rows: Ints, mean: Floats, sd: Floats) -> Moments:
        """As `Tilt.moments`, for ascending rows. `mean` is without the shift, `sd` with noise."""
        found, centre = np.empty((3, len(rows))), mean + self.shifts[rows]
        for tilt, at, own in self._by_tilt(rows):
            found[:, own] = tilt.moments(at, centre[own], sd[own])
            if (found[0, own] == -np.inf).any():
                raise ImpossibleEvidence("the evidence is impossible", tilt.term.span)
        return Moments(*found)

    def can_be_weighed(self) -> bool:
        """Noise is quick to integrate out of a step alone."""
        noisy = ((tilt, self.noises[own] > 0) for tilt, _, own in self._by_tilt(self._every))
        return all(not some.any() or (some.all() and tilt.term.is_step) for tilt, some in noisy)

    def log_weights(self, points: Floats, context: Context) -> Floats:
        """Of the whole model, at [unknown, point]."""
        at_once, total = 1 + _ENTRIES_AT_ONCE // points.shape[1], self.log_scale
        for first in range(0, len(self.weights), at_once):
            rows = slice(first, first + at_once)
            squares = (self.gaussian[rows] @ points + self.offsets[rows, None]) ** 2
            total = total - self.weights[rows] @ squares / 2
        for first in range(0, len(self.noises), at_once):
            context.checkpoint()
            rows = slice(first, first + at_once)
            sums = self.matrix[rows] @ points + self.shifts[rows, None]
            for tilt, at, own in self._by_tilt(self._every[rows]):
                sds = np.sqrt(self.noises[rows][own, None])
                if sds.any():
                    logs = tilt.moments(at[:, None], sums[own], sds).log_mass
                else:
                    logs = tilt.log_weights(at, sums[own])
                total = total + logs.sum(axis=0)
        return np.asarray(total)

    def unread(self) -> Bools:
        """The unknowns that no row reads."""
        columns = np.append(self.matrix.indices, self.gaussian.indices)
        return np.asarray(np.bincount(columns, minlength=len(self.elements)) == 0)

    def idle_log_weight(self) -> float:
        """Of the sites that read no unknown."""
        idle = np.diff(self.matrix.indptr) == 0
        noisy = np.flatnonzero(idle & (self.noises > 0))
        logs = self.moments(noisy, np.zeros(len(noisy)), np.sqrt(self.noises[noisy])).log_mass
        exact, total = np.flatnonzero(idle & (self.noises == 0)), logs.sum()
        for tilt, at, own in self._by_tilt(exact):
            total += tilt.log_weights(at, self.shifts[exact[own], None], strict=True).sum()
        return float(total)


class Model:
    """The structure, found once. Raises `NotApplicable`."""

    def __init__(self, problem: Problem) -> None:
        posterior, self.summed = _summed(_with_predictions(one_turn(inlined(problem))))
        self.posterior, graph = posterior, posterior.graph
        self.free = np.flatnonzero(posterior.free)
        unknown = graph.variables_among(self.free)
        for variable in unknown:
            if variable.domain.finite:
                raise NotApplicable(f"{variable.name} cannot be summed out one row at a time")
            if variable.domain.kind != "real":
                raise NotApplicable(f"no Gaussian suits {variable.name}, which is not of type real")
        if not unknown:
            raise NotApplicable("no evidence bears on a real unknown; try `using forward`")
        expander = Expander({variable.node for variable in unknown})
        gaussian = [family for family in graph.families if _is_quadratic(family, expander)]
        self.view = LinearView(only(graph, gaussian), unknown)
        self.terms = [
            (family.plate, Term(family.log_weight, expander, family.span))
            for family in graph.families
            if family not in gaussian and not isinstance(family, Definition)
        ]
        self.later = needed(problem, posterior)
        self.wanted = _wanted(problem, self.later)

    def bind(self, numbers: Floats) -> Sites:
        copies = numbers[None].copy()
        log_fixed = self.view.complete(copies)[0]
        quadratic = self.view.bind(copies, self.free)
        if not ((quadratic.weights >= 0) & (quadratic.weights < np.inf)).all():
            raise NotApplicable("a Gaussian term has no positive variance")
        places = np.full(len(numbers), -1)
        places[self.free] = np.arange(len(self.free))
        root = self.view.rows(copies)
        tilts = tuple(term.bind(root.expand(plate), copies, places) for plate, term in self.terms)
        blocks = [csr_array((0, len(self.free))), *(tilt.direction for tilt in tilts)]
        noises = np.repeat([t.term.noise for t in tilts], [t.rows.count for t in tilts] or 0)
        sites = Sites(
            self.free,
            as_csr(quadratic.matrix),
            quadratic.offsets,
            quadratic.weights,
            float(log_fixed + quadratic.log_scale[0]),
            tilts,
            vstack(blocks, format="csr"),
            np.zeros(len(noises)),
            noises,
        )
        return _without_locals(sites, quadratic.children, self.wanted[self.free])


def _is_quadratic(family: Family, expander: Expander) -> bool:
    """Whether it is Gaussian noise, a sum of squares or a constant."""
    try:
        statement = statement_of(family, expander)
    except NotLinear:
        return False
    if isinstance(statement, Noisy):
        return True
    form = statement.form
    return not form.terms and all(product.left is product.right for product in form.products)


def _summed(posterior: Posterior) -> tuple[Posterior, list[str]]:
    names: list[str] = []
    while True:
        posterior, more = summed_out(posterior, _MOST_STATES, posterior.free)
        if not more:
            return posterior, names
        names += more


def _with_predictions(posterior: Posterior) -> Posterior:
    """Move the linear-Gaussian draws that no evidence reads into the belief, which is exact."""
    graph, later = posterior.graph, list(posterior.later)
    real = (v for v in graph.variables if v.domain.kind == "real")
    expander = Expander({v.node for v in real if not posterior.observed[v.ids].all()})
    unknown = graph.variables_among(np.flatnonzero(posterior.free))
    finite = {variable.node for variable in unknown if variable.domain.finite}

    def fits(family: Family) -> bool:
        others = finite | {
            f.variable.node for f in later if f is not family and not isinstance(f, Weight)
        }
        if not isinstance(family, Draw) or not others.isdisjoint(variables_read(body_of(family))):
            return False
        return family.variable.domain.kind == "real" and _is_quadratic(family, expander)

    moved = []
    while family := next(filter(fits, later), None):
        later.remove(family)
        moved.append(family)
    free = posterior.free | elements_defined(graph, moved)
    graph = replace(graph, families=(*graph.families, *moved))
    return Posterior(graph, posterior.observed, free, tuple(later))


def _wanted(problem: Problem, later: tuple[Family, ...]) -> Bools:
    """The elements that an answer may read."""
    expression = problem.query.expression
    readers = [body_of(family) for family in later] + [expression] * bool(expression)
    read = {node for reader in readers if reader for node in variables_read(reader)}
    wanted = problem.graph.elements_where(lambda variable: variable.node in read)
    wanted[problem.targets.elements] = True
    return wanted


def _without_locals(sites: Sites, children: Ints, wanted: Bools) -> Sites:
    """An unknown that only its own law and one site read becomes noise in that site."""
    gaussian, matrix, size = sites.gaussian, sites.matrix, len(wanted)
    lone = np.bincount(gaussian.indices, minlength=size) == 1
    lone &= (np.bincount(matrix.indices, minlength=size) == 1) & ~wanted
    lone &= gaussian.sum(axis=0) == 1
    rows = np.flatnonzero((children >= 0) & lone[children])
    if len(rows) == size:
        rows = rows[1:]  # a belief needs something to be about
    if not len(rows):
        return sites
    reads, variances = matrix[:, children[rows]], 1 / sites.weights[rows]
    columns = np.delete(np.arange(size), children[rows])
    kept = np.delete(np.arange(len(children)), rows)
    return replace(
        sites,
        elements=sites.elements[columns],
        gaussian=gaussian[kept][:, columns],
        offsets=sites.offsets[kept],
        weights=sites.weights[kept],
        log_scale=sites.log_scale + np.log(2 * np.pi * variances).sum() / 2,
        matrix=(matrix - reads @ gaussian[rows])[:, columns],
        shifts=sites.shifts - reads @ sites.offsets[rows],
        noises=sites.noises + (reads * reads) @ variances,
    )
