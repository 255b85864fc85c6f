"""Orders a circuit's work as instructions, and places each table in one block of memory."""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import NO_INTS, Ints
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
_KEPT = 3  # whether the upward pass leaves its table for the downward one
_HELD_AT = 4  # the address of its table, or -1
_GRADIENT_AT = 5
_FIRST_GUEST = 6  # the first target whose belief is read here, or -1
_COST = 7  # of reaching it on the way down, and later of recomputing it
_STACK = 8

INSTRUCTION_COST = 250  # the entries that take as long as starting an instruction
_MOST_HOLES = 32
_ENDLESS = 1 << 62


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
    thinning: int


def schedule_of(
    problem: FiniteProblem, circuit: Circuit, sizes: Ints, thinning: int = 1, downward: bool = True
) -> Schedule:
    """A `thinning` over 1 keeps only tables that save recomputing that many times their size."""
    nodes, scopes = circuit.nodes, network_of(problem).scopes
    first_target = len(problem.factors) + len(problem.given)
    beliefs = downward and problem.task == "sum"
    targets = len(problem.targets) if beliefs else 0
    facts = np.empty((9, len(nodes)), np.int64)
    guests = np.empty((2, targets), np.int64)
    instructions = np.empty((3 * len(nodes) + targets, 4), np.int64)
    count, room, work, largest = _schedule.sized(100 * len(nodes))(
        nodes,
        circuit.variables,
        sizes,
        circuit.eliminated_at,
        circuit.asked if downward else NO_INTS,
        scopes.start[first_target:],
        first_target,
        beliefs,
        thinning,
        facts,
        guests,
        np.empty(len(sizes), np.int64),
        np.empty((_MOST_HOLES + 1, 2), np.int64),
        instructions,
    )
    cost = float(work) + INSTRUCTION_COST * int(count)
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
        thinning,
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
    thinning: int,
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
    _choose_kept(nodes, facts, beliefs, thinning)
    count = _write_instructions(nodes, facts, guests, beliefs, holes, instructions)
    work, largest = 0.0, 0
    for index in range(count):
        work += instructions[index, WORK]
        largest = max(largest, instructions[index, WORK])
    return count, holes[0, 1], work, largest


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
    cost, entries = facts[_COST], facts[ENTRIES]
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
def _is_read_going_down(nodes: Ints, facts: Ints, beliefs: bool, node: int) -> bool:
    parent = nodes[node, PARENT]
    if parent < 0:
        return bool(facts[_WANTED, node] > 0)
    if beliefs:
        return bool(
            facts[_WANTED, nodes[parent, FIRST]] + facts[_WANTED, nodes[parent, SECOND]] > 0
        )
    return bool(facts[_WANTED, parent] > 0)


@inner_kernel
def _choose_kept(nodes: Ints, facts: Ints, beliefs: bool, thinning: int) -> None:
    for node in range(len(nodes)):
        spared = facts[ENTRIES, node]
        if nodes[node, FIRST] >= 0:
            spared += facts[_COST, nodes[node, FIRST]] + facts[_COST, nodes[node, SECOND]]
        # Below a table that the downward pass does not enter there is nothing else to start from.
        worth_it = spared >= thinning * facts[ENTRIES, node] or nodes[node, PARENT] < 0
        worth_it |= nodes[node, FIRST] >= 0 and not facts[_WANTED, node]
        facts[_KEPT, node] = worth_it and _is_read_going_down(nodes, facts, beliefs, node)
        facts[_COST, node] = 0 if facts[_KEPT, node] else spared


@inner_kernel
def _write_instructions(
    nodes: Ints, facts: Ints, guests: Ints, beliefs: bool, holes: Ints, instructions: Ints
) -> int:
    """Go up and then down each tree in turn, depth first, so that few tables are held at once."""
    holes[0, 0], holes[0, 1], holes[1, 0], holes[1, 1] = 1, 0, 0, _ENDLESS
    stack, entries = facts[_STACK], facts[ENTRIES]
    count = as_int(0)
    for root in range(len(nodes)):
        if nodes[root, PARENT] >= 0:
            continue
        count = _go_up(nodes, facts, root, as_int(COMPUTE), stack, holes, instructions, count)
        if not facts[_WANTED, root]:
            _drop_table(facts, holes, root)
            continue
        if beliefs:
            facts[_GRADIENT_AT, root] = address = _allocate(holes, entries[root])
            count = _emit(instructions, count, as_int(GRADIENT), root, address, entries[root])
        stack[0], depth = root, 1
        while depth:
            depth -= 1
            node = stack[depth]
            target = facts[_FIRST_GUEST, node]
            while target >= 0:
                address = _allocate(holes, entries[node])
                count = _emit(instructions, count, as_int(BELIEF), target, address, entries[node])
                _release(holes, address, entries[node])
                target = guests[1, target]
            _drop_table(facts, holes, node)
            first = nodes[node, FIRST]
            if first >= 0 and _is_read_going_down(nodes, facts, beliefs, first):
                children, again = nodes[node, FIRST : SECOND + 1], as_int(RECOMPUTE)
                for child in children:
                    count = _go_up(
                        nodes, facts, child, again, stack[depth:], holes, instructions, count
                    )
                if not beliefs and nodes[node, SOURCE] >= 0:
                    count = _emit(instructions, count, as_int(CHOOSE), node, as_int(0), as_int(0))
                for child in children:
                    if beliefs and facts[_WANTED, child]:
                        facts[_GRADIENT_AT, child] = address = _allocate(holes, entries[child])
                        visits = facts[VISITS, node]
                        count = _emit(instructions, count, as_int(GRADIENT), child, address, visits)
                for child in children:
                    if facts[_WANTED, child]:
                        stack[depth], depth = child, depth + 1
                    else:
                        _drop_table(facts, holes, child)
            if beliefs:
                _release(holes, facts[_GRADIENT_AT, node], entries[node])
    return count


@inner_kernel
def _go_up(
    nodes: Ints,
    facts: Ints,
    top: int,
    action: int,
    stack: Ints,
    holes: Ints,
    instructions: Ints,
    count: int,
) -> int:
    """Compute the table of `top`, and those below it that it needs, unless they are held."""
    held_at = facts[_HELD_AT]
    stack[0], depth = top, 1
    while held_at[top] < 0:
        node = stack[depth - 1]
        first, second = nodes[node, FIRST], nodes[node, SECOND]
        if first >= 0 and min(held_at[first], held_at[second]) < 0:
            stack[depth], depth = first if held_at[first] < 0 else second, depth + 1
            continue
        depth -= 1
        held_at[node] = _allocate(holes, facts[ENTRIES, node] + 1)  # and a scale
        count = _emit(instructions, count, action, node, held_at[node], facts[VISITS, node])
        if first >= 0 and action == COMPUTE:
            for child in nodes[node, FIRST : SECOND + 1]:
                if not facts[_KEPT, child]:
                    _drop_table(facts, holes, child)
    return count


@inner_kernel
def _emit(
    instructions: Ints, count: int, action: int, subject: int, address: int, work: int
) -> int:
    instructions[count, ACTION], instructions[count, SUBJECT] = action, subject
    instructions[count, ADDRESS], instructions[count, WORK] = address, work
    return count + 1


@inner_kernel
def _drop_table(facts: Ints, holes: Ints, node: int) -> None:
    _release(holes, facts[_HELD_AT, node], facts[ENTRIES, node] + 1)
    facts[_HELD_AT, node] = -1


@inner_kernel
def _allocate(holes: Ints, size: int) -> int:
    """Take the tightest hole. Row 0 holds the number of holes, and the highest address used."""
    best, least = 0, _ENDLESS + 1
    for hole in range(1, holes[0, 0] + 1):
        room = holes[hole, 1] - holes[hole, 0]
        if size <= room < least:
            best, least = hole, room
    address: int = holes[best, 0]
    holes[best, 0] += size
    holes[0, 1] = max(holes[0, 1], address + size)
    if least == size:
        last = holes[0, 0]
        holes[best, 0], holes[best, 1], holes[0, 0] = holes[last, 0], holes[last, 1], last - 1
    return address


@inner_kernel
def _release(holes: Ints, start: int, size: int) -> None:
    """Make a hole, joined to its neighbours. If there are too many, the smallest is forgotten."""
    end, kept, smallest = start + size, 0, 1
    for hole in range(1, holes[0, 0] + 1):
        if holes[hole, 1] == start:
            start = holes[hole, 0]
        elif holes[hole, 0] == end:
            end = holes[hole, 1]
        else:
            kept += 1
            holes[kept, 0], holes[kept, 1] = holes[hole, 0], holes[hole, 1]
            if holes[kept, 1] - holes[kept, 0] < holes[smallest, 1] - holes[smallest, 0]:
                smallest = kept
    holes[0, 0] = min(kept + 1, _MOST_HOLES)
    if kept < _MOST_HOLES:
        holes[kept + 1, 0], holes[kept + 1, 1] = start, end
    elif end - start > holes[smallest, 1] - holes[smallest, 0]:
        holes[smallest, 0], holes[smallest, 1] = start, end
