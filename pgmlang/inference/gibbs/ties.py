"""Finds the nodes that zeros in tables tie together, so that no state is cut off from the rest.

The possible states are a product over the sets that such tables connect. So a sweep reaches them
all if each set is drawn whole, or if each of its nodes has a *safe* state, which is always allowed.
"""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Bools, Ints, starts_of
from pgmlang.base.kernel import kernel
from pgmlang.graph.tables import Scopes, Tables
from pgmlang.inference.sampling.blocks import move_kernel


@dataclass(frozen=True)
class Ties:
    group: Ints  # for each node, the least node that it is tied to; -1 if no zero concerns it
    safe: Ints  # a safe state of each node, or -1


def ties_of(tables: Tables, free: Bools) -> Ties:
    sizes, scopes = tables.sizes, tables.scopes
    zeros_before = starts_of(tables.logs == -np.inf)
    ends = tables.value_start + scopes.entries(sizes).astype(np.int64)
    hard = np.flatnonzero(zeros_before[ends] > zeros_before[tables.value_start])
    first = starts_of(sizes)
    unsafe = np.zeros(first[-1], bool)
    _, which = np.unique(tables.value_start[hard], return_inverse=True)
    for factors in np.split(hard[which.argsort()], np.bincount(which).cumsum()[:-1]):
        if not len(factors):
            continue
        possible = tables.table(factors[0]) > -np.inf
        for axis, size in enumerate(possible.shape):
            lost = possible.any(axis, keepdims=True) & ~possible
            risky = np.flatnonzero(np.moveaxis(lost, axis, 0).reshape(size, -1).any(axis=1))
            unsafe[first[scopes.elements[scopes.start[factors] + axis], None] + risky] = True
    states = np.where(unsafe, -1, np.arange(first[-1]) - first[:-1].repeat(sizes))
    return Ties(groups_of(scopes.take(hard), free), np.maximum.reduceat(states, first[:-1]))


def groups_of(scopes: Scopes, free: Bools) -> Ints:
    """For each free node in any of the scopes, the least that they link it to; for others, -1."""
    kept = free[scopes.elements]
    members, owners = scopes.elements[kept], scopes.owners[kept]
    leaders = np.arange(len(free))
    _unite.sized(4 * len(members) + len(free))(leaders, members, owners)
    return np.where(np.bincount(members, minlength=len(free)) > 0, leaders, -1)


@kernel
def _unite(leaders: Ints, members: Ints, owners: Ints) -> None:
    for use in range(1, len(members)):
        if owners[use] == owners[use - 1]:
            unite(leaders, members[use], members[use - 1])
    for node in range(len(leaders)):
        leaders[node] = leaders[leaders[node]]


@move_kernel
def unite(leaders: Ints, left: int, right: int) -> None:
    """Merge the sets of two nodes. A node's leader never comes after it."""
    while leaders[left] != leaders[right]:
        if leaders[left] < leaders[right]:
            left, right = right, left
        above = leaders[left]
        leaders[left] = leaders[right]
        if above == left:
            return
        left = above
