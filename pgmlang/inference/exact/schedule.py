"""Orders a circuit's work as instructions, and places each table in one block of memory."""

import math
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import NO_INTS, Ints
from pgmlang.inference.exact.arena import HEAD, HIGHEST, allocate, new_holes, release
from pgmlang.inference.exact.circuit import END, FIRST, ONES, PARENT, SECOND, SOURCE, START, Circuit
from pgmlang.inference.exact.network import network_of
from pgmlang.inference.finite import FiniteProblem
from pgmlang.potentials.kernels import as_int, inner_kernel, lean_kernel

# The columns of `instructions`. The SUBJECT of a BELIEF is a target, and otherwise a node. The
# table that it makes goes to ADDRESS, and WORK counts the entries that it visits.
ACTION, SUBJECT, ADDRESS, WORK = range(4)
COMPUTE, RECOMPUTE, GRADIENT, BELIEF, CHOOSE = range(5)

# The rows of `facts`, each with a number for each node.
ENTRIES = 0
VISITS = 1  # entries of the product that makes the node, before it is reduced
_WANTED = 2  # whether the downward pass comes here
_READ_AGAIN = 3  # whether it then reads the children's tables
_HELD_AT = 4  # the address of its table, or -1
_GRADIENT_AT = 5
_FIRST_GUEST = 6  # the first target whose belief is read here, or -1
_SAVING = 7  # the entries that must be remade if its table is dropped; 0 once it is to be kept
_STACK = 8

INSTRUCTION_COST = 250  # the entries that take as long as starting an instruction
_MOST_PASSES = 12


@dataclass(frozen=True, eq=False)
class Schedule:
    """Counts are for one row of evidence."""

    instructions: Ints
    sizes: Ints  # of the variables; 1 for those that are conditioned on
    host: Ints  # the node that gives each target's belief
    entries: Ints  # of each node's table
    visits: Ints  # of each node's product
    room: int  # the most entries held at once
    cost: float  # the entries visited, with an allowance for each instruction
    largest: int  # the most work in one instruction
    recomputes: bool


def schedule_of(
    problem: FiniteProblem,
    circuit: Circuit,
    sizes: Ints,
    allowance: float = math.inf,
    downward: bool = True,
) -> Schedule:
    """Each level of recomputing keeps `allowance` entries. If that is too few, the cost is inf."""
    nodes, scopes = circuit.nodes, network_of(problem).scopes
    first_target = len(problem.factors) + len(problem.given)
    beliefs = downward and problem.task == "sum"
    targets = len(problem.targets) if beliefs else 0
    facts = np.empty((9, len(nodes)), np.int64)
    guests = np.empty((2, targets), np.int64)
    passes = 2 if allowance == math.inf else _MOST_PASSES
    instructions = np.empty((passes * len(nodes) + targets + 1, 4), np.int64)
    count, room, work, largest = _schedule.sized(100 * len(nodes))(
        nodes,
        circuit.variables,
        sizes,
        circuit.eliminated_at,
        circuit.asked if downward else NO_INTS,
        scopes.start[first_target:],
        first_target,
        beliefs,
        allowance,
        facts,
        guests,
        np.empty(len(sizes), np.int64),
        new_holes(),
        instructions,
    )
    cost = float(work) + INSTRUCTION_COST * int(count) if count < len(instructions) else math.inf
    facts.resize((VISITS + 1, len(nodes)), refcheck=False)  # give back the rest
    entries, visits = facts[ENTRIES], facts[VISITS]
    return Schedule(
        instructions[:count],
        sizes,
        guests[0],
        entries,
        visits,
        int(room),
        cost,
        int(largest),
        allowance < math.inf,
    )


@lean_kernel
def _schedule(
    nodes: Ints,
    variables: Ints,
    sizes: Ints,
    eliminated_at: Ints,
    asked: Ints,
    target_start: Ints,
    first_target: int,
    beliefs: bool,
    allowance: float,
    facts: Ints,
    guests: Ints,
    cheapest: Ints,
    holes: Ints,
    instructions: Ints,
) -> tuple[int, int, float, int]:
    for node in range(len(nodes)):
        entries = 1
        for variable in variables[nodes[node, START] : nodes[node, END]]:
            entries *= sizes[variable]
        facts[ENTRIES, node] = facts[VISITS, node] = entries
        facts[_WANTED, node] = 0
        facts[_HELD_AT, node] = facts[_FIRST_GUEST, node] = -1
    for variable in range(len(sizes)):
        if eliminated_at[variable] >= 0:
            facts[VISITS, eliminated_at[variable]] *= sizes[variable]
    for variable in asked:
        if variable >= 0:
            _want(nodes, facts, eliminated_at[variable])
    if beliefs:
        _choose_hosts(nodes, variables, target_start, first_target, facts, guests, cheapest)
    for node in range(len(nodes)):
        first, second = nodes[node, FIRST], nodes[node, SECOND]
        facts[_SAVING, node], facts[_READ_AGAIN, node] = facts[ENTRIES, node], 0
        if first >= 0:
            facts[_SAVING, node] += facts[_SAVING, first] + facts[_SAVING, second]
            either_wanted = facts[_WANTED, first] | facts[_WANTED, second]
            facts[_READ_AGAIN, node] = either_wanted if beliefs else facts[_WANTED, node]
    count = _write_instructions(nodes, facts, guests, beliefs, allowance, holes, instructions)
    work, largest = 0.0, 0
    for index in range(count):
        work += instructions[index, WORK]
        largest = max(largest, instructions[index, WORK])
    return count, holes[HEAD, HIGHEST], work, largest


@inner_kernel
def _want(nodes: Ints, facts: Ints, node: int) -> None:
    while node >= 0 and not facts[_WANTED, node]:
        facts[_WANTED, node] = 1
        node = nodes[node, PARENT]


@inner_kernel
def _choose_hosts(
    nodes: Ints,
    variables: Ints,
    target_start: Ints,
    first_target: int,
    facts: Ints,
    guests: Ints,
    cheapest: Ints,
) -> None:
    """Read each variable's belief from the table of it that adds least to the downward pass."""
    host, next_guest = guests[0], guests[1]
    cost, entries = facts[_SAVING], facts[ENTRIES]  # a row that is not yet in use
    for variable in range(len(cheapest)):
        cheapest[variable] = -1
    for node in range(len(nodes) - 1, -1, -1):
        parent = nodes[node, PARENT]
        free = parent < 0 or facts[_WANTED, node]
        cost[node] = 0 if free else cost[parent] + facts[VISITS, parent]
        for variable in variables[nodes[node, START] : nodes[node, END]]:
            best = cheapest[variable]
            if best < 0 or cost[node] + entries[node] < cost[best] + entries[best]:
                cheapest[variable] = node
        if nodes[node, FIRST] == ONES and nodes[node, SOURCE] >= 0:
            host[nodes[node, SOURCE] - first_target] = node
    for target in range(len(host)):
        if target_start[target + 1] == target_start[target] + 1:
            host[target] = cheapest[variables[target_start[target]]]
        _want(nodes, facts, host[target])
        next_guest[target] = facts[_FIRST_GUEST, host[target]]
        facts[_FIRST_GUEST, host[target]] = target


@inner_kernel
def _write_instructions(
    nodes: Ints,
    facts: Ints,
    guests: Ints,
    beliefs: bool,
    allowance: float,
    holes: Ints,
    instructions: Ints,
) -> int:
    """Go up and then down each tree in turn, depth first, so that few tables are held at once."""
    stack, entries = facts[_STACK], facts[ENTRIES]
    count = as_int(0)
    for root in range(len(nodes)):
        if nodes[root, PARENT] >= 0:
            continue
        count = _go_up(
            nodes, facts, root, as_int(COMPUTE), allowance, stack, holes, instructions, count
        )
        if not facts[_WANTED, root]:
            _drop_table(facts, holes, root)
            continue
        if beliefs:
            facts[_GRADIENT_AT, root] = address = allocate(holes, entries[root])
            count = _emit(instructions, count, as_int(GRADIENT), root, address, entries[root])
        stack[0], depth = root, 1
        while depth and count < len(instructions):
            depth -= 1
            node = stack[depth]
            target = facts[_FIRST_GUEST, node]
            while target >= 0:
                address = allocate(holes, entries[node])
                count = _emit(instructions, count, as_int(BELIEF), target, address, entries[node])
                release(holes, address, entries[node])
                target = guests[1, target]
            _drop_table(facts, holes, node)
            if facts[_READ_AGAIN, node]:
                children, again = nodes[node, FIRST : SECOND + 1], as_int(RECOMPUTE)
                for child in children:
                    count = _go_up(
                        nodes,
                        facts,
                        child,
                        again,
                        allowance,
                        stack[depth:],
                        holes,
                        instructions,
                        count,
                    )
                if not beliefs and nodes[node, SOURCE] >= 0:
                    count = _emit(instructions, count, as_int(CHOOSE), node, as_int(0), as_int(0))
                for child in children:
                    if beliefs and facts[_WANTED, child]:
                        facts[_GRADIENT_AT, child] = address = allocate(holes, entries[child])
                        visits = facts[VISITS, node]
                        count = _emit(instructions, count, as_int(GRADIENT), child, address, visits)
                for child in children:
                    if facts[_WANTED, child]:
                        stack[depth], depth = child, depth + 1
                    else:
                        _drop_table(facts, holes, child)
            if beliefs:
                release(holes, facts[_GRADIENT_AT, node], entries[node])
    return count


@inner_kernel
def _go_up(
    nodes: Ints,
    facts: Ints,
    top: int,
    action: int,
    allowance: float,
    stack: Ints,
    holes: Ints,
    instructions: Ints,
    count: int,
) -> int:
    """Compute the table of `top` unless it is held, and those below it that this needs.

    Of these, about `allowance` entries are kept for the way down: those that save most for their
    size, which are separators. The rest are made again later, by this same rule.
    """
    held_at, entries, saving = facts[_HELD_AT], facts[ENTRIES], facts[_SAVING]
    least_ratio = saving[top] / allowance
    stack[0], depth = top, 1
    while held_at[top] < 0 and count < len(instructions):
        node = stack[depth - 1]
        first, second = nodes[node, FIRST], nodes[node, SECOND]
        if first >= 0 and min(held_at[first], held_at[second]) < 0:
            stack[depth], depth = first if held_at[first] < 0 else second, depth + 1
            continue
        depth -= 1
        held_at[node] = allocate(holes, entries[node] + 1)  # and a scale
        count = _emit(instructions, count, action, node, held_at[node], facts[VISITS, node])
        saving[node] = entries[node]
        for child in nodes[node, FIRST : SECOND + 1 if first >= 0 else FIRST]:
            if facts[_READ_AGAIN, node] and saving[child] >= least_ratio * entries[child]:
                saving[child] = 0
            if saving[child]:
                saving[node] += saving[child]
                _drop_table(facts, holes, child)
    return count


@inner_kernel
def _emit(
    instructions: Ints, count: int, action: int, subject: int, address: int, work: int
) -> int:
    if count == len(instructions):
        return count
    instructions[count, ACTION], instructions[count, SUBJECT] = action, subject
    instructions[count, ADDRESS], instructions[count, WORK] = address, work
    return count + 1


@inner_kernel
def _drop_table(facts: Ints, holes: Ints, node: int) -> None:
    if facts[_HELD_AT, node] >= 0:
        release(holes, facts[_HELD_AT, node], facts[ENTRIES, node] + 1)
    facts[_HELD_AT, node] = -1
