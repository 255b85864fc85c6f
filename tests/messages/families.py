"""Generated models, as fields and as programs."""

import itertools

import numpy as np

from pgmlang.base.arrays import NO_INTS, starts_of
from pgmlang.graph.tables import Scopes, Tables
from pgmlang.inference.finite import FiniteProblem
from pgmlang.inference.messages.field import Field

SAME = np.array([[1.0, -1.0], [-1.0, 1.0]])


def field_of(unary, factors):
    """From each variable's logs, and pairs of a scope and its logs."""
    tables = [np.ravel(table) for _, table in factors]
    start = starts_of(np.array([len(table) for table in tables], np.int64))
    sizes = np.array([len(own) for own in unary])
    scopes = Scopes.of([scope for scope, _ in factors])
    return Field(sizes, np.concatenate(unary), scopes, start[:-1], np.concatenate([[], *tables]))


def problem_of(field):
    """All the marginals of a field."""
    every = np.arange(len(field.sizes))
    scopes = Scopes.joined([field.scopes, Scopes.singletons(every)])
    start = np.append(field.value_start, len(field.logs) + field.first[:-1])
    logs, count = np.append(field.logs, field.unary), len(scopes)
    tables = Tables(field.sizes, scopes, start, logs, np.full(count, -1), np.zeros(count, bool))
    singles = Scopes.singletons(every)
    return FiniteProblem(tables, np.arange(count), every, NO_INTS, "sum", singles, NO_INTS)


def lattice_edges(*shape):
    ids = np.arange(np.prod(shape)).reshape(shape)
    along = (np.moveaxis(ids, axis, 0) for axis in range(len(shape)))
    return [pair for rows in along for pair in zip(rows[:-1].flat, rows[1:].flat, strict=True)]


def complete_edges(count):
    return list(itertools.combinations(range(count), 2))


def spins(edges, seed, mean=0.0, spread=1.0, fields=0.5):
    random, count = np.random.default_rng(seed), np.max(edges) + 1
    unary = [SAME[0] * random.normal(0, fields) for _ in range(count)]
    return field_of(unary, [(edge, SAME * random.normal(mean, spread)) for edge in edges])


def labels(edges, seed, table):
    """One shared table on every edge."""
    random, count = np.random.default_rng(seed), np.max(edges) + 1
    unary = list(random.normal(0, 0.7, (count, len(table))))
    return field_of(unary, [(edge, table) for edge in edges])


def tangle(seed, variables=7, factors=9, zeros=0.15):
    """Mixed sizes and arities, with zeros, and at least one assignment of positive weight."""
    random = np.random.default_rng(seed)
    sizes = random.integers(2, 4, variables)
    tables = []
    for _ in range(factors):
        scope = random.choice(variables, random.integers(2, 4), replace=False)
        table = random.normal(0, 0.7, sizes[scope])
        table[random.random(table.shape) < zeros] = -np.inf
        table.flat[0] = 0.0
        tables.append((scope, table))
    return field_of([random.normal(0, 0.5, size) for size in sizes], tables)


def joint_logs(field):
    """Every assignment's log weight, by brute force."""
    states = np.indices(field.sizes)
    total = sum(field.unary[field.first[v] + states[v]] for v in range(len(field.sizes)))
    for index in range(len(field.scopes)):
        scope = field.scopes[index]
        entry = np.ravel_multi_index(tuple(states[scope]), field.sizes[scope])
        total = total + field.logs[field.value_start[index] + entry]
    return total + field.constant


def truth(field):
    """The log weight and the beliefs."""
    logs = joint_logs(field)
    total = np.logaddexp.reduce(logs.ravel())
    axes = range(logs.ndim)
    return total, np.concatenate([np.einsum(np.exp(logs - total), axes, [v]) for v in axes])
