"""An answer as labelled arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pgmlang.base.extras import optional
from pgmlang.graph.answers import Answer
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.variables import Axis
from pgmlang.report.fields import axes_in


def dataset_of(answer: Answer, graph: FactorGraph) -> Any:
    """A finite marginal has a last axis `NAME_state`, and any other one `moment`."""
    xarray = optional("xarray", "to_xarray()")
    rows = [] if answer.possible is None else [("row", range(len(answer.possible)))]
    taken: dict[str, Any] = {}

    def coordinates(name: str, axes: Sequence[Axis]) -> list[tuple[str, Any]]:
        found: list[tuple[str, Any]] = []
        for number, axis in enumerate(axes):
            labels = list(axis.labels.states) if axis.labels else range(axis.size)
            # Targets share an axis that has one name, unless it is repeated or they hold a part.
            shared = axis.name and taken.setdefault(axis.name, labels) == labels
            fresh = axis.name not in graph.by_name and axis.name not in dict(found)
            found.append(
                (axis.name if axis.name and shared and fresh else f"{name}_{number}", labels)
            )
        return found

    def array(values: Any, name: str, axes: Sequence[Axis], first: Any = (), last: Any = ()) -> Any:
        values = np.asarray(values)
        own = values.shape[len(rows) + len(first) : values.ndim - len(last)]
        if own != tuple(axis.size for axis in axes):
            axes = [Axis(size) for size in own]
        return xarray.DataArray(values, [*rows, *first, *coordinates(name, axes), *last] or None)

    arrays = {}
    for name, marginal in (answer.marginals or {}).items():
        if answer.draws is not None:
            draws = [("draw", range(answer.draws[name].shape[len(rows)]))]
            arrays[name] = array(answer.draws[name], name, marginal.axes, first=draws)
        elif marginal.probs is not None:
            states = [(f"{name}_state", marginal.states)]
            arrays[name] = array(marginal.probs, name, marginal.axes, last=states)
        else:
            moments = np.stack([marginal.mean, marginal.sd], axis=-1)
            arrays[name] = array(moments, name, marginal.axes, last=[("moment", ["mean", "sd"])])
    for name, value in (answer.assignment or answer.parameters or {}).items():
        arrays[name] = array(value, name, axes_in(answer, graph, name))
    if answer.value is not None:
        arrays["value"] = array(answer.value, "value", ())
    if (joint := answer.joint) and joint.states is not None:
        arrays["joint"] = array(
            joint.probs, "", (), last=list(zip(joint.variables, joint.states, strict=True))
        )
    elif joint:
        both = [("variable", joint.variables), ("other", joint.variables)]
        arrays["mean"] = array(joint.mean, "", (), last=both[:1])
        arrays["covariance"] = array(joint.covariance, "", (), last=both)
    return xarray.Dataset(arrays, attrs={"query": answer.query, "quality": answer.quality})
