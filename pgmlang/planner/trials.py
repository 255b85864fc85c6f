"""A quick step that checks itself, with the step that takes over if the check fails."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from pgmlang.base.arrays import Floats, Ints
from pgmlang.graph.answers import Answer
from pgmlang.inference.algorithm import GivesWay
from pgmlang.inference.context import Context
from pgmlang.inference.problem import Step


class Trial(Step):
    """The successor is planned only once it is needed, since that costs more than the trial."""

    def __init__(self, first: Step, plan_successor: Callable[[], Step]) -> None:
        self.first, self.estimate, self._plan_successor = first, first.estimate, plan_successor

    @cached_property
    def _successor(self) -> Step:
        return self._plan_successor()

    def elements(self) -> Ints:
        return self.first.elements()

    def notes(self) -> list[str]:
        successor = self._successor
        taking_over = f"{successor.estimate.algorithm} takes over if the weights prove uneven"
        return [f"{taking_over}: {successor.estimate.reason}", *successor.notes()]

    def run(self, numbers: Floats, context: Context) -> Answer:
        with suppress(GivesWay):
            return self.first.run(numbers, context)
        answer = self._successor.run(numbers, context)
        answer.algorithms = answer.algorithms or [self._successor.estimate.algorithm]
        return answer
