"""Answers and plans as users get them: with pictures, frames and notebook views."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pgmlang.base.errors import Error
from pgmlang.base.extras import optional
from pgmlang.graph import answers
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.planner import plan


class Answer(answers.Answer):
    """The answer to one query. Its attributes are the keys of `to_dict`."""

    _graph = FactorGraph("", ())  # for the labels of axes and states

    def plot(self, path: str | PathLike[str] | None = None) -> Any:
        """A Matplotlib figure that suits the answer, saved if `path` is a .png, .svg or .pdf."""
        from pgmlang.report.pictures.figures import plot

        return plot([self], self._graph, None if path is None else Path(path))

    def to_frame(self) -> Any:
        """A pandas frame with a line for each number: its variable, quantity, state and value."""
        from pgmlang.report.fields import fields_of

        pandas = optional("pandas", "to_frame()")
        parts = []
        for field in fields_of(self, self._graph):
            entries = pandas.DataFrame(field.entries(), columns=["variable", "state"])
            part = entries.iloc[np.tile(np.arange(len(entries)), len(field.values))]
            part.insert(1, "quantity", field.quantity)
            if self.possible is not None:
                part.insert(0, "row", np.arange(len(field.values)).repeat(len(entries)))
            parts.append(part.assign(value=field.values.ravel()))
        return pandas.concat(parts, ignore_index=True) if parts else pandas.DataFrame()

    def to_xarray(self) -> Any:
        """An xarray Dataset with an array for each target, its axes named and labelled."""
        from pgmlang.report.labelled import dataset_of

        return dataset_of(self, self._graph)

    def __str__(self) -> str:
        from pgmlang.report.terminal import answer_lines

        return "\n".join(answer_lines(self, self._graph)) if self.possible is None else repr(self)

    def _repr_html_(self) -> str:
        from pgmlang.report.notebook import answer_html

        return answer_html(self, self._graph)

    def __getstate__(self) -> dict[str, Any]:
        """Of the model, a pickle keeps only the names: none of its data or text."""
        variables = tuple(replace(v, span=None, values=None) for v in self._graph.variables)
        return vars(self) | {"_graph": FactorGraph(self._graph.name, variables)}


def presented(answer: answers.Answer, graph: FactorGraph) -> Answer:
    shown = Answer.__new__(Answer)
    shown.__dict__.update(vars(answer), _graph=graph)
    return shown


class Plan(plan.Plan):
    """What will run and why. Printing it gives what `pgmlang compile` does."""

    def plot(self, path: str | PathLike[str] | None = None) -> Any:
        """A Graphviz diagram, saved if `path` is a .png, .svg, .pdf or .dot."""
        from pgmlang.report.pictures.diagrams import plan_diagram, save

        diagram = plan_diagram([self])
        if path is not None:
            save(diagram, Path(path))
        return diagram

    def to_networkx(self) -> Any:
        """The junction tree: tuples of names, joined by edges that have a `separator`."""
        from pgmlang.report.structure import junction_tree

        trees = [junction_tree(step, self.problem.graph) for step in self.step.parts()]
        if all(tree is None for tree in trees):
            raise Error(f"{self.algorithm} builds no junction tree of tables")
        return optional("networkx", "to_networkx()").compose_all(t for t in trees if t is not None)

    def _repr_html_(self) -> str:
        from pgmlang.report.notebook import table

        return table(self.query, self.lines())
