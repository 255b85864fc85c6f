"""The shape of a model and of a plan, as NetworkX graphs."""

from typing import Any

import numpy as np

from pgmlang.base.errors import NotApplicable
from pgmlang.expr.nodes import Loop
from pgmlang.graph.dependencies import body_of, variables_read
from pgmlang.graph.domain import RANKS
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Weight
from pgmlang.graph.tables import Scopes
from pgmlang.graph.variables import Variable
from pgmlang.inference.problem import Step
from pgmlang.planner.tables.reading import TableStep

MOST_CLIQUE_ELEMENTS = 5000


def model_graph(graph: FactorGraph) -> Any:
    """A node for each variable, named by it, and for each factor that defines none, by number."""
    import networkx as nx

    found = nx.DiGraph()
    stated = {setting.target.variable for setting in graph.evidence.settings}
    for variable in graph.variables:
        found.add_node(
            variable.name,
            role=variable.role,
            observed=variable.role == "data" or variable in stated,
            states=list(variable.domain.states) if variable.domain.finite else None,
            shape=variable.shape,
            plate=_plate(variable),
        )
    factors: list[tuple[str, tuple[str, ...], list[str]]] = []
    for family in graph.families + graph.evidence.weights:
        read = [node.name for node in variables_read(body_of(family))]
        if not isinstance(family, Weight):
            found.add_edges_from((name, family.variable.name) for name in read)
        elif read:
            looped = any(isinstance(clause, Loop) for clause in family.plate)
            plate = max((found.nodes[name]["plate"] for name in read), key=len) if looped else ()
            factors.append((family.statement, plate, read))
    if (tables := graph.tables) is not None:
        for factor, child in enumerate(tables.defined.tolist()):
            read = [graph.element_name(e) for e in tables.scopes[factor].tolist() if e != child]
            if child >= 0:
                found.add_edges_from((name, graph.element_name(child)) for name in read)
            elif read:
                factors.append(("factor", (), read))
    for number, (statement, plate, read) in enumerate(factors):
        found.add_node(number, role=statement, plate=plate)
        found.add_edges_from((name, number) for name in read)
    return found


def _plate(variable: Variable) -> tuple[str, ...]:
    within_value = RANKS.get(variable.domain.kind, 0)
    axes = variable.axes[: len(variable.axes) - within_value]
    return tuple(axis.name or str(axis.size) for axis in axes)


def junction_tree(step: Step, graph: FactorGraph) -> Any:
    """The cliques of a step's order, as tuples of names; None if it eliminates no tables."""
    import networkx as nx

    from pgmlang.structure.tree import tree_of

    if not isinstance(step, TableStep) or step.estimate.order is None:
        return None
    finite, order = step.posed.finite, np.asarray(step.estimate.order, np.int64)
    if len(order) > MOST_CLIQUE_ELEMENTS:
        message = f"this tree has {len(order):,} elements; the limit is {MOST_CLIQUE_ELEMENTS:,}"
        raise NotApplicable(message)
    place = {element: position for position, element in enumerate(order.tolist())}
    scopes = Scopes.joined([finite.tables.scopes.take(finite.factors), finite.targets])
    lists = [[place[e] for e in scopes[k].tolist() if e in place] for k in range(len(scopes))]
    tree = tree_of(finite.tables.sizes[order], Scopes.of(lists), np.arange(len(order)), 1e300)
    assert tree

    def name(element: int) -> str:
        return graph.element_name(element) if element < graph.element_count else f"aux {element}"

    members = [tuple(name(e) for e in order[tree.cliques[k]].tolist()) for k in range(len(order))]
    # A clique that lies inside one of its children is no clique of its own.
    holder = list(range(len(order)))
    for child, parent in enumerate(tree.parent.tolist()):
        if parent >= 0 and len(members[parent]) == len(members[child]) - 1:
            holder[parent] = holder[child]
    found = nx.Graph()
    found.add_nodes_from(members[k] for k in holder)
    for child, parent in enumerate(tree.parent.tolist()):
        if parent >= 0 and holder[parent] != holder[child]:
            ends = members[holder[child]], members[holder[parent]]
            found.add_edge(*ends, separator=members[child][1:])
    return found
