"""Chooses the variables to condition on, so that one region's tables fit in memory."""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Ints, ranges
from pgmlang.inference.exact.circuit import END, START, Circuit
from pgmlang.inference.exact.engine import Engine, engines_by_memory
from pgmlang.inference.exact.schedule import Schedule, schedule_of
from pgmlang.inference.finite import FiniteProblem

BYTES_PER_CASE = 40  # its log weight, and NumPy's temporaries
_LEAST_LOSS = 0.007  # among variables that repeat almost no work, the gain decides
_WORTH_OF_ROOM_FOR_TWO = 1.15  # two cases at once can use two threads
_CACHED_BYTES = 12 << 20  # of a case, so that two of them stay in the cache that cores share
_WORTH_OF_CACHE = 1.15


@dataclass(frozen=True, eq=False)
class Cases:
    """One run of an engine for each joint state of a region's context and cutset."""

    weigher: Engine  # makes the upward pass alone
    engine: Engine
    count: int

    @property
    def seconds(self) -> float:
        """Every case is weighed. Then all give beliefs, but few are the best or are drawn."""
        problem = self.engine.problem
        if problem.task == "sample":
            answers = self.engine.seconds + min(self.count, problem.draws) * self.weigher.seconds
        else:
            times = 1 if problem.task == "max" else self.count if len(problem.targets) else 0
            answers = times * self.engine.seconds
        return self.count * self.weigher.seconds + answers

    @property
    def engine_bytes(self) -> int:
        return max(self.engine.bytes, self.weigher.bytes)


def choose_cases(
    problem: FiniteProblem, circuit: Circuit, contexts: int, memory: int, most_seconds: float
) -> Cases | None:
    """The quickest way found to fit in `memory`, adding to the cutset one variable at a time."""
    sizes, count = circuit.sizes, contexts
    cutset: list[int] = []
    best, least = None, most_seconds
    while (room := memory - BYTES_PER_CASE * count) > 0:
        conditioned = np.array(sorted(cutset, reverse=True), np.int64)  # the maximised ones first
        upward = schedule_of(problem, circuit, sizes, downward=False)
        weigher = Engine(problem, circuit, upward, room, conditioned, draws=0)
        if count * weigher.seconds > least:
            break
        if weigher.bytes <= room:
            for engine in engines_by_memory(problem, circuit, sizes, room, conditioned):
                cases = Cases(weigher, engine, count)
                if cases.engine_bytes <= room:
                    roomy = count == 1 or 2 * cases.engine_bytes <= room
                    cached = count == 1 or cases.engine_bytes <= _CACHED_BYTES
                    seconds = cases.seconds * (1 if roomy else _WORTH_OF_ROOM_FOR_TWO)
                    seconds *= 1 if cached else _WORTH_OF_CACHE
                    if seconds < least:
                        best, least = cases, seconds
                    done = cached or cases.seconds >= least  # a larger cutset only adds work
                    if roomy and done and not engine.schedule.recomputes:
                        return best
                    if roomy:
                        break
        variable = _most_useful(problem, circuit, upward)
        if variable is None:
            break
        cutset.append(variable)
        count *= int(sizes[variable])
        sizes = sizes.copy()
        sizes[variable] = 1
    return best


def _most_useful(problem: FiniteProblem, circuit: Circuit, schedule: Schedule) -> int | None:
    """The variable that most shrinks the large tables, for the work that its states repeat."""
    sizes = schedule.sizes
    candidates: Ints = np.flatnonzero(sizes > 1)
    if not len(candidates):
        return None
    if problem.task == "max" and candidates[-1] >= circuit.first_chosen:
        # A sum over cases must lie inside the maximum, so summed variables wait for the others.
        candidates = candidates[candidates >= circuit.first_chosen]
    lengths = circuit.nodes[:, END] - circuit.nodes[:, START]
    members = circuit.variables[ranges(circuit.nodes[:, START], lengths)]
    bulk = schedule.entries**1.5  # between the total of the tables and the largest
    visits = schedule.visits.astype(float)
    its_bulk = np.bincount(members, bulk.repeat(lengths), len(sizes))[candidates]
    its_work = np.bincount(members, visits.repeat(lengths), len(sizes))[candidates]
    its_work = its_work + visits[circuit.eliminated_at[candidates]]
    states, work = sizes[candidates], schedule.cost
    gain = -np.log1p(-its_bulk * (1 - states**-1.5) / bulk.sum())
    loss = np.log1p((states - 1) * np.maximum(work - its_work, 0) / work)
    return int(candidates[np.argmax(gain / (loss + _LEAST_LOSS))])
