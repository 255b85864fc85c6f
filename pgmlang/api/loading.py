"""Opens models and network files."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from pgmlang.api.model import Model, with_inputs
from pgmlang.base.collector import backlog
from pgmlang.base.errors import Error, ModelError
from pgmlang.base.files import MAX_MODEL_MEGABYTES, format_suffix, opened, read_text
from pgmlang.base.source import Source
from pgmlang.formats import networks
from pgmlang.formats.data import Sources
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.lowering import Namespace, lower
from pgmlang.lowering.horizon import NOMINAL_LENGTH, Horizon, Unsupplied
from pgmlang.planner.tables.viewing import states_of


def load(path: str | PathLike[str], data: Any = None, queries: Sequence[str] = ()) -> Model:
    """Open a `.pgm` model or a network file, gzipped or not.

    `data` is a mapping of names to values, a data frame, or the path of a data file. Any `queries`
    that are still to be asked count as readers of the data.
    """
    file = Path(path)
    if format_suffix(file) in networks.SUFFIXES:
        return network_model(networks.read_graph(file), with_inputs(data, Sources()))
    if format_suffix(file) != ".pgm":
        hint = f"the endings are {', '.join(['.pgm', *networks.SUFFIXES])}"
        with opened(file):  # that there is no such file is the better message
            raise ModelError(f"cannot tell the format of {file}", hint=hint)
    source = Source(str(file), read_text(file, MAX_MODEL_MEGABYTES))
    return _compiled(source, file.parent, queries, with_inputs(data, Sources()))


def loads(text: str, data: Any = None) -> Model:
    """Compile a model from its text. Files that it names are relative to the current folder."""
    return _compiled(Source("<model>", text), Path(), (), with_inputs(data, Sources()))


def _compiled(
    source: Source,
    folder: Path,
    queries: Sequence[str],
    inputs: Sources,
    *more: str,
    horizon: Horizon | None = None,
) -> Model:
    reload = partial(_compiled, source, folder, queries)
    backlog.make_room()
    try:
        lowered = lower(source, folder, inputs, [*queries, *more], states_of, horizon)
    except Error as error:
        sizes = [e.sizes if isinstance(e, Unsupplied) else frozenset() for e in error.errors]
        for size in () if horizon else sorted(frozenset.intersection(*sizes)):
            if _is_sequence(waiting := _AwaitingData(inputs, reload, error, size), size):
                return waiting
        raise
    backlog.numbers += lowered.graph.element_count
    reload = partial(reload, horizon=horizon)
    return Model(lowered.graph, lowered.names, lowered.queries, inputs, reload, lowered.lengths)


def _is_sequence(model: Model, size: str) -> bool:
    """Whether something steps along a size, or the file asks to `filter`."""
    from pgmlang.views.chain.axes import lagged_variables

    try:
        nominal = model.at_horizon(Horizon(size, NOMINAL_LENGTH))
    except Error:
        return False
    steps = any(v.shape[0] >= NOMINAL_LENGTH - 1 for v in lagged_variables(nominal.graph))
    return steps or any(query.question == "filter" for query in nominal.queries)


def network_model(graph: FactorGraph, inputs: Sources, *_queries: str) -> Model:
    inputs.check_used(())
    return Model(graph, Namespace.of_graph(graph), (), inputs, partial(network_model, graph))


class _AwaitingData(Model):
    """A sequence model whose timed data are absent. It can stream; all else raises the error."""

    def __init__(
        self, inputs: Sources, reload: Callable[..., Model], error: Error, size: str
    ) -> None:
        self._inputs, self._reload, self._error, self._size = inputs, reload, error, size

    def __getattr__(self, name: str) -> Any:
        if name in ("graph", "namespace", "queries", "names_of", "_parse"):
            raise self._error.with_traceback(None)
        raise AttributeError(name)

    has_params = False  # with no data, there is nothing to fit them to

    def length_name(self) -> str:
        return self._size

    def _repr_html_(self) -> None:
        return None

    def __repr__(self) -> str:
        return f"<Model that awaits its data, or a stream of them: {self._error.message}>"
