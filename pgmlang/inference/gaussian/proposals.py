"""The steps for Gaussian networks, with or without finite switches."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.units import show_bytes
from pgmlang.graph.answers import Answer
from pgmlang.inference.algorithm import Deferral, Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.gaussian import NO_GAUSSIANS
from pgmlang.inference.gaussian.answering import Answering
from pgmlang.inference.gaussian.dominant import seconds_to_settle, settled_means
from pgmlang.inference.gaussian.expectation import Expectation
from pgmlang.inference.gaussian.iterated import IteratedPosterior
from pgmlang.inference.gaussian.network import MOST_SETTINGS, Network, has_gaussians, network_of
from pgmlang.inference.gaussian.posterior import FEW_SOLVES, Beliefs, posterior_of
from pgmlang.inference.gaussian.propagation import LoopyBeliefs, has_loops
from pgmlang.inference.gaussian.summaries import has_states
from pgmlang.inference.gaussian.system import System
from pgmlang.inference.problem import Problem, Step
from pgmlang.views.linear.forms import NotLinear

_SECONDS_TO_START = 1e-3
_SECONDS_PER_ENTRY = 6e-8  # of the rows, to evaluate and order them
_SECONDS_PER_PRODUCT = 3e-9
_BYTES_PER_ENTRY = 100
_LARGE_FIELD = 10_000  # unknowns
_LEAST_SECONDS_PER_UNKNOWN = 3e-7  # to order and factorise
_ENTRIES_PER_BATCH = 100_000


class NetworkStep(Step):
    """Sparse elimination, for each setting of the switches. Raises `NotLinear` with a reason."""

    def __init__(self, network: Network, request: Request) -> None:
        self.network, self.problem = network, network.problem
        query, self.expectation, self.threads = self.problem.query, None, request.budget.threads
        if query.expression:
            try:
                self.expectation = Expectation(network.view, query.expression)
            except NotLinear:
                raise NotLinear(
                    "the expression is not a quadratic or a linear inequality"
                ) from None
        # The size is judged from one setting, whose system is kept if the first run needs it.
        numbers = self.problem.graph.data.copy()
        given = self.problem.given
        numbers[given.elements] = np.fmax(
            numbers[given.elements], np.nan_to_num(given.sample, posinf=0, neginf=0)
        )
        numbers[given.sometimes] = self.problem.graph.data[given.sometimes]
        batches = network.copies(numbers, 64 if len(network.switches) else 1)
        self.free = network.free(numbers)
        self.example = next(batches, (np.nan_to_num(numbers)[None],))[0][:1]
        self.system = self._system(self.example, self.free)
        self.entries = len(self.system.quadratic.matrix.values) + len(self.system.weights) + 1
        needed = _BYTES_PER_ENTRY * self.entries + 16 * min(
            self.system.products, len(self.free) ** 2
        )
        if needed > request.budget.memory:
            raise NotLinear(f"it needs {show_bytes(needed)}")
        self.at_once = max(1, _ENTRIES_PER_BATCH // (self.entries + len(numbers)))
        self.estimate = self._estimate(needed)

    def _system(self, numbers: Floats, free: Ints) -> System:
        return System(self.network.view.bind(numbers, free), self.network.pairs(free, len(numbers)))

    def _system_for(self, numbers: Floats, free: Ints) -> System:
        same = np.array_equal(free, self.free) and np.array_equal(numbers, self.example, True)
        return self.system if same else self._system(numbers, free)

    def _estimate(self, needed: float) -> Estimate:
        network, query = self.network, self.problem.query
        self.tree = tree = self.system.tree()
        targets = len(self.problem.targets.elements)
        solves = {"sample": query.draws, "joint": targets}.get(query.question, 1)
        each = tree.seconds * (3 if query.question == "marginal" else 1)
        each += _SECONDS_PER_ENTRY * self.entries + _SECONDS_PER_PRODUCT * self.system.products
        seconds = network.settings * each + solves * _SECONDS_PER_PRODUCT * tree.entries
        kept = 32 * network.view.graph.element_count + 16 * targets * solves
        one = needed + 16 * tree.entries + 32 * tree.widest**2
        memory = one * min(self.at_once, network.settings) + kept * (
            network.settings if query.question != "sample" else 1
        )
        reason = f"{len(self.free):,} jointly Gaussian unknowns, in cliques of up to {tree.widest}"
        estimate = Estimate(reason, _SECONDS_TO_START + seconds, int(memory))
        estimate.width, estimate.log2_entries = tree.widest - 1, float(np.log2(tree.entries + 1))
        estimate.order = self.free[tree.order[tree.order < len(self.free)][:100]]
        if len(network.switches):
            estimate.reason += f", for each of {network.settings:,.0f} settings of the switches"
            estimate.integrated = [v.name for v in network.view.graph.variables_among(self.free)]
        return estimate

    def elements(self) -> Ints:
        return self.network.elements

    def solve(self, numbers: Floats, free: Ints, context: Context) -> Beliefs:
        system = self._system_for(numbers, free)
        tree = self.tree if system is self.system else system.tree(self.tree)
        return posterior_of(system, tree, context)

    def run(self, numbers: Floats, context: Context) -> Answer:
        stated = self.problem.numbers(numbers)
        answering = Answering(self.network, self.solve, stated, self.at_once, context)
        question = self.problem.query.question
        if self.expectation:
            answering.expect(self.expectation)
        elif question == "marginal":
            answering.marginal(with_covariances=self.estimate.quality == "exact")
        else:
            getattr(answering, question)()
        answering.answer.quality = self.estimate.quality
        return answering.answer


class GaussianStep(NetworkStep):
    """It takes no factor for the means of a large field, if they are sure to settle sooner."""

    def _estimate(self, needed: float) -> Estimate:
        system, self.settles = self.system, False
        is_mode = self.problem.query.question == "map" and system.size >= _LARGE_FIELD
        if not (is_mode and np.isin(self.free, self.problem.targets.elements, kind="table").all()):
            return super()._estimate(needed)
        seconds = seconds_to_settle(system)
        if seconds > _LEAST_SECONDS_PER_UNKNOWN * system.size:
            estimate = super()._estimate(needed)
            if self.tree.seconds < seconds:
                return estimate
        self.settles = True
        seconds += _SECONDS_TO_START + _SECONDS_PER_ENTRY * self.entries
        reason = f"{system.size:,} jointly Gaussian unknowns, whose means settle to rounding"
        return Estimate(reason, seconds, int(needed + 160 * system.size))

    def solve(self, numbers: Floats, free: Ints, context: Context) -> Beliefs:
        if not self.settles:
            return super().solve(numbers, free, context)
        system = self._system_for(numbers, free)
        settles = system is self.system or seconds_to_settle(system) < np.inf
        means = settled_means(system, context) if settles else None
        return means or posterior_of(system, system.tree(), context)


class LoopyStep(NetworkStep):
    def __init__(self, network: Network, request: Request) -> None:
        self.options: Mapping[str, Any] = request.options
        super().__init__(network, request)

    def _estimate(self, needed: float) -> Estimate:
        self.loopy = has_loops(self.system, self.network.blocks()[self.free])
        if not self.loopy:
            return super()._estimate(needed)
        if len(self.system.stiff):
            raise NotLinear("messages cannot carry a definition or singular noise round a loop")
        if (question := self.problem.query.question) not in ("marginal", "map", "evidence"):
            raise NotLinear(f"it does not answer {question} on a graph with loops")
        seconds = _SECONDS_TO_START + 100 * _SECONDS_PER_ENTRY * self.entries
        reason = "Gaussian messages round loops: the means are exact and the variances are not"
        return Estimate(reason, seconds, int(3 * needed), "approximate")

    def solve(self, numbers: Floats, free: Ints, context: Context) -> Beliefs:
        if not self.loopy:
            return super().solve(numbers, free, context)
        return LoopyBeliefs(self._system_for(numbers, free), context=context, **self.options)


class IteratedStep(NetworkStep):
    """Conjugate gradients, where there is no room or time for a factor."""

    def _estimate(self, needed: float) -> Estimate:
        system, question = self.system, self.problem.query.question
        if len(system.stiff):
            raise NotLinear("iterating cannot keep to a definition or to singular noise")
        if question == "map" and not np.isin(self.free, self.problem.targets.elements).all():
            raise NotLinear("iterating finds no weight for what is summed out")
        if (mean := self.expectation) and not (
            mean.takes_few_solves or mean.compares_single_unknowns
        ):
            raise NotLinear("the expression would take a solve for each of its many terms")
        solves = {"sample": self.problem.query.draws, "joint": len(self.problem.targets.elements)}
        spreads = len(self._wanted(self.free))
        squares = (system.quadratic.partners == np.arange(len(system.weights))).all()
        if (question == "sample" or spreads > FEW_SOLVES) and not (
            squares and system.weights.min(initial=0) >= 0
        ):
            raise NotLinear("iterating can draw only from a sum of squares")
        count = 2 + solves.get(question, min(spreads, FEW_SOLVES))
        seconds = _SECONDS_TO_START + _SECONDS_PER_ENTRY * self.entries * (1 + count)
        kept = 8 * len(self.problem.targets.elements) * solves.get(question, 0)
        vectors = 8 * len(self.free) * (20 + 10 * self.threads)
        reason = f"{len(self.free):,} jointly Gaussian unknowns, by conjugate gradients"
        estimate = Estimate(reason, seconds, int(needed + vectors + 2 * kept), "approximate")
        if spreads > FEW_SOLVES:
            estimate.notes.append("draws supply the share of each spread that is due to far terms")
        return estimate

    def _wanted(self, free: Ints) -> Ints:
        """The columns whose variances the answer needs."""
        if self.problem.query.question == "marginal":
            return np.flatnonzero(np.isin(free, self.problem.targets.elements, kind="table"))
        return np.arange(
            len(free) if self.expectation and not self.expectation.takes_few_solves else 0
        )

    def solve(self, numbers: Floats, free: Ints, context: Context) -> Beliefs:
        system = self._system_for(numbers, free)
        if not len(free):
            return posterior_of(system, system.tree(), context)
        return IteratedPosterior(system, self._wanted(free), context)

    def run(self, numbers: Floats, context: Context) -> Answer:
        answer = super().run(numbers, context)
        answer.log_evidence = None
        return answer


def _propose(
    problem: Problem, request: Request, switching: bool, kind: type[NetworkStep] = NetworkStep
) -> Step | str:
    if request.seconds_to_beat < _SECONDS_PER_ENTRY * problem.graph.element_count:
        return "just reading the model's terms would take too long"
    if not has_gaussians(problem) and (switching or not request.named):
        return NO_GAUSSIANS
    network = problem.derived(network_of)
    if isinstance(network, str):
        return network
    if not network.gaussian.any() and (switching or len(network.switches) or not request.named):
        return NO_GAUSSIANS
    if len(network.switches) and not switching:
        name = problem.graph.variable_of(int(network.switches[0])).name
        return f"{name} is finite and unobserved; enumeration takes such switches"
    if switching and not len(network.switches) and not request.named:
        return "there are no finite switches"
    try:
        return _objection(network) or kind(network, request)
    except NotLinear as reason:
        return str(reason)


def _objection(network: Network) -> str | None:
    problem, question = network.problem, network.problem.query.question
    elements = problem.targets.elements
    if network.settings > MOST_SETTINGS:
        return f"its {len(network.switches):,} switches have too many settings to list"
    if question == "joint" and len({has_states(t.variable) for t in problem.targets}) > 1:
        return "a joint is of finite variables or of real ones, not of both"
    if question == "map" and network.gaussian[elements].any():
        summed = network.switches[~np.isin(network.switches, elements, kind="table")]
        if len(summed):
            name = problem.graph.variable_of(int(summed[0])).name
            return f"with {name} summed out, the mode is that of a mixture and has no closed form"
    return None


def propose_gaussian(problem: Problem, request: Request) -> Step | str:
    return _propose(problem, request, switching=False, kind=GaussianStep)


def propose_switching(problem: Problem, request: Request) -> Step | str:
    return _propose(problem, request, switching=True)


def propose_bp(problem: Problem, request: Request) -> Step | str:
    return _propose(problem, request, switching=False, kind=LoopyStep)


def propose_iterated(problem: Problem, request: Request) -> Step | str:
    step = _propose(problem, request, switching=False, kind=IteratedStep)
    return Deferral(step) if isinstance(step, str) else step
