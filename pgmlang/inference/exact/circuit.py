"""Bucket elimination as a forest of products, each of two tables.

A root's value is the total weight of one independent part. The derivative of that total with
respect to any table, times the table, is the belief over its scope. So one pass up and one down
give every marginal, with no division, in time linear in the number of tables that meet in a bucket.
"""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.inference.exact.network import asked_of, network_of
from pgmlang.inference.finite import FiniteProblem
from pgmlang.potentials.kernels import as_int, inner_kernel, lean_kernel
from pgmlang.structure import EliminationTree

# The columns of `nodes`. A node's scope is `variables[START:END]`. A product multiplies its FIRST
# and SECOND children, and its SOURCE is the last variable that it eliminates, or -1. A leaf has its
# kind in FIRST, and its SOURCE is the network's scope that it stands for, or -1.
START, END, FIRST, SECOND, PARENT, SOURCE = range(6)
FACTOR, INDICATOR, ONES = -1, -2, -3

_POOL = 12  # how many of a bucket's tables are compared when choosing two to multiply


@dataclass(frozen=True, eq=False)
class Circuit:
    """Variables are numbered in the order of elimination, and children come before parents."""

    nodes: Ints
    variables: Ints  # begins with the network's scopes, renumbered and sorted
    sizes: Ints
    element: Ints  # of each variable
    variable: Ints  # of each element, or -1
    eliminated_at: Ints  # the node of each variable, or -1 if it has one state
    asked: Ints  # the variable of each element of the answer, or -1
    first_chosen: int  # the variables from here on are maximised or drawn


def circuit_of(problem: FiniteProblem, tree: EliminationTree) -> Circuit:
    return problem.derived(Circuit, lambda: build_circuit(problem, tree.order, tree.width))


def build_circuit(problem: FiniteProblem, order: Ints, width: int) -> Circuit:
    network = network_of(problem)
    scopes, count = network.scopes, len(order)
    chosen = {"sum": 0, "max": len(problem.maximised), "sample": count}[problem.task]
    sizes, element = network.sizes[order], problem.free[order]
    variable = network.position.copy()
    variable[element] = np.arange(count)
    asked = variable[asked_of(problem)]
    most_nodes = 2 * (len(scopes) + 2 * count)
    nodes = np.empty((most_nodes, 6), np.int64)
    eliminated_at = np.empty(count, np.int64)
    room = len(scopes.elements) + (len(scopes) + count) * min(width + 1, 8)
    while True:
        variables = np.empty(room, np.int64)
        variables[: len(scopes.elements)] = variable[problem.free[scopes.elements]]
        made = _eliminate.sized(30 * len(scopes) + 10 * len(scopes.elements))(
            sizes,
            scopes.start,
            len(problem.factors),
            len(problem.factors) + len(problem.given),
            count - chosen,
            nodes,
            variables,
            eliminated_at,
            np.empty(_POOL, np.int64),
            np.empty((2, most_nodes)),
        )
        if made >= 0:
            return Circuit(
                nodes[:made],
                variables,
                sizes,
                element,
                variable,
                eliminated_at,
                asked,
                count - chosen,
            )
        room *= 4


@lean_kernel
def _eliminate(
    sizes: Ints,
    scope_start: Ints,
    factors: int,
    first_target: int,
    first_chosen: int,
    nodes: Ints,
    variables: Ints,
    eliminated_at: Ints,
    pool: Ints,
    measures: Floats,
) -> int:
    """Fill in the nodes and count them, or return -1 if `variables` is too short."""
    # A table waits in the bucket of its first variable: a list that starts at `eliminated_at` and
    # is linked through PARENT.
    made = _add_leaves(scope_start, factors, first_target, nodes, variables, eliminated_at)
    used = scope_start[-1]
    entries, subtree_entries = measures[0], measures[1]
    for node in range(made):
        scope = variables[nodes[node, START] : nodes[node, END]]
        entries[node] = subtree_entries[node] = _union_entries(scope, scope, sizes)
    for variable in range(len(sizes)):
        if sizes[variable] == 1:
            continue
        waiting = eliminated_at[variable]
        alone = waiting < 0 or nodes[waiting, PARENT] < 0
        if alone and waiting >= 0 and nodes[waiting, FIRST] >= 0 and variable < first_chosen:
            pool[0] = waiting  # the product that made it can sum this variable out as well
        else:
            for _ in range(2 if waiting < 0 else 1 if alone else 0):
                if used == len(variables):
                    return -1
                variables[used] = variable
                nodes[made, START], nodes[made, END] = used, used + 1
                nodes[made, FIRST], nodes[made, SOURCE], nodes[made, PARENT] = ONES, -1, waiting
                entries[made] = subtree_entries[made] = sizes[variable]
                waiting, made, used = made, made + 1, used + 1
            pooled = as_int(0)
            while waiting >= 0 or pooled > 1:
                if waiting >= 0 and pooled < len(pool):
                    pool[pooled], waiting, pooled = waiting, nodes[waiting, PARENT], pooled + 1
                    continue
                first, second = _take_pair(pool, pooled, nodes, variables, sizes, entries)
                if subtree_entries[second] > subtree_entries[first]:
                    first, second = second, first  # less is held if the heavier side goes first
                one = variables[nodes[first, START] : nodes[first, END]]
                other = variables[nodes[second, START] : nodes[second, END]]
                if used + len(one) + len(other) - 1 > len(variables):
                    return -1
                nodes[made, START] = used
                used += _write_union(one, other, variables[used:])
                nodes[made, END], nodes[made, FIRST], nodes[made, SECOND] = used, first, second
                nodes[made, SOURCE] = -1
                nodes[first, PARENT] = nodes[second, PARENT] = pool[pooled - 2] = made
                entries[made] = _union_entries(one, other, sizes)
                subtree_entries[made] = (
                    entries[made] + subtree_entries[first] + subtree_entries[second]
                )
                made, pooled = made + 1, pooled - 1
        message = eliminated_at[variable] = pool[0]
        nodes[message, START] += 1
        nodes[message, SOURCE], nodes[message, PARENT] = variable, -1
        entries[message] /= sizes[variable]
        if nodes[message, START] < nodes[message, END]:
            bucket = variables[nodes[message, START]]
            nodes[message, PARENT], eliminated_at[bucket] = eliminated_at[bucket], message
    return made


@inner_kernel
def _add_leaves(
    scope_start: Ints, factors: int, first_target: int, nodes: Ints, variables: Ints, bucket: Ints
) -> int:
    """Sort each scope and give it a leaf. A target of one variable needs none."""
    for variable in range(len(bucket)):
        bucket[variable] = -1
    made = 0
    for scope in range(len(scope_start) - 1):
        start, end = scope_start[scope], scope_start[scope + 1]
        kind = FACTOR if scope < factors else INDICATOR if scope < first_target else ONES
        if (kind == INDICATOR and start == end) or (kind == ONES and start + 1 == end):
            continue
        for unsorted in range(start + 1, end):
            at = unsorted
            while at > start and variables[at - 1] > variables[at]:
                variables[at - 1], variables[at] = variables[at], variables[at - 1]
                at -= 1
        nodes[made, START], nodes[made, END], nodes[made, FIRST] = start, end, kind
        nodes[made, SOURCE], nodes[made, PARENT] = scope, -1
        if start < end:
            nodes[made, PARENT], bucket[variables[start]] = bucket[variables[start]], made
        made += 1
    return made


@inner_kernel
def _take_pair(
    pool: Ints, pooled: int, nodes: Ints, variables: Ints, sizes: Ints, entries: Floats
) -> tuple[int, int]:
    """Remove the smallest table, and the one that makes the smallest product with it."""
    best = 0
    for index in range(1, pooled):
        if entries[pool[index]] < entries[pool[best]]:
            best = index
    smallest, pool[best] = pool[best], pool[pooled - 1]
    scope = variables[nodes[smallest, START] : nodes[smallest, END]]
    best, least = 0, np.inf
    for index in range(pooled - 1 if pooled > 2 else 0):
        node = pool[index]
        cost = _union_entries(scope, variables[nodes[node, START] : nodes[node, END]], sizes)
        if cost < least:
            best, least = index, cost
    partner, pool[best] = pool[best], pool[pooled - 2]
    return smallest, partner


@inner_kernel
def _union_entries(one: Ints, other: Ints, sizes: Ints) -> float:
    entries, at = 1.0, 0
    for variable in one:
        entries *= sizes[variable]
    for variable in other:
        while at < len(one) and one[at] < variable:
            at += 1
        if at == len(one) or one[at] != variable:
            entries *= sizes[variable]
    return entries


@inner_kernel
def _write_union(one: Ints, other: Ints, union: Ints) -> int:
    count = at = 0
    for variable in other:
        while at < len(one) and one[at] <= variable:
            if one[at] < variable:
                union[count] = one[at]
                count += 1
            at += 1
        union[count] = variable
        count += 1
    for variable in one[at:]:
        union[count] = variable
        count += 1
    return count
