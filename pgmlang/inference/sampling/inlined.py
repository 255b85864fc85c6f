"""A posterior whose terms read the drawn variables directly, with no definitions between."""

from dataclasses import replace

import numpy as np

from pgmlang.base.errors import NotApplicable
from pgmlang.expr.build import same_number
from pgmlang.graph.families import Definition, Family, Weight, defined_elements, mapped, restricted
from pgmlang.graph.surgery import pruned
from pgmlang.inference.problem import Problem
from pgmlang.inference.sampling.posterior import Posterior, only, within_turns
from pgmlang.views.conjugate.inlining import Inliner
from pgmlang.views.density.rows import target_of


def inlined(problem: Problem) -> Posterior:
    """The definitions join `later`. Raises `NotApplicable`."""
    if problem.graph.tables is not None:
        raise NotApplicable("a network file has no continuous variable")
    if len(problem.given.sometimes):
        raise NotApplicable("the rows differ in what they observe")
    posterior = Posterior.of(problem)
    graph, families = posterior.graph, list[Family]()
    inline = Inliner(graph.families)
    if inline.stored:
        raise NotApplicable(f"{min(node.name for node in inline.stored)} is a recurrence")
    later = [mapped(f, inline) if not isinstance(f, Definition) else f for f in posterior.later]
    for family in graph.families:
        if not isinstance(family, Definition):
            families.append(mapped(family, inline))
            continue
        seen = posterior.observed[defined_elements(family)[:, 0]]
        if seen.any():
            agrees = same_number(inline(family.value), target_of(family))
            families.append(restricted(Weight(family.plate, "require", agrees, family.span), seen))
        if not seen.all():
            later.append(restricted(family, ~seen))
    graph = replace(graph, families=tuple(families))
    return Posterior(graph, posterior.observed, posterior.free, tuple(later))


def one_turn(posterior: Posterior) -> Posterior:
    """With each unknown angle required to lie within half a turn of its mean."""
    return replace(posterior, graph=within_turns(posterior.view, posterior.free).graph)


def needed(problem: Problem, posterior: Posterior) -> tuple[Family, ...]:
    """The part of `later` that the answer reads."""
    if not posterior.later:
        return ()
    wanted = np.zeros(posterior.graph.element_count, bool)
    wanted[problem.targets.elements] = True
    later = only(posterior.graph, posterior.later)
    return pruned(later, wanted, problem.query.expression)[0].families
