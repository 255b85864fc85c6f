"""Models with their plates, and plans with their trees, drawn by Graphviz."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pgmlang.base.errors import Error, NotApplicable, listing
from pgmlang.base.extras import optional
from pgmlang.base.files import atomic_output
from pgmlang.base.units import show_seconds
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.planner.plan import Plan, PlannedStep
from pgmlang.report.pictures.figures import check_picture
from pgmlang.report.structure import MOST_CLIQUE_ELEMENTS, junction_tree, model_graph
from pgmlang.report.text import printable, shortened

ENDINGS = (".png", ".svg", ".pdf", ".dot", ".gv")
MOST_NODES = 2000
_MOST_CLIQUES = 150
_GREY, _EXACT, _SAMPLED = "#d9d9d9", "#cfe8f3", "#fde0b8"
_LOOKS: dict[str, dict[str, str]] = {
    "var": {},
    "data": {},
    "deterministic": {"peripheries": "2"},
    "param": {"shape": "diamond"},
}
_FACTOR = {"shape": "square", "width": "0.15", "label": "", "fillcolor": "black"}


def _new_diagram() -> Any:
    font = {"fontname": "Helvetica", "fontsize": "11"}
    nodes = font | {"style": "filled", "fillcolor": "white"}
    return optional("graphviz", "drawing").Digraph(graph_attr=font, node_attr=nodes, edge_attr=font)


def _label(*lines: str) -> Any:
    """Users' text, which Graphviz must take neither for markup nor for escapes."""
    graphviz = optional("graphviz", "drawing")
    safe = (graphviz.escape(printable(line).replace("&", "&amp;")) for line in lines)
    return graphviz.nohtml("\\n".join(safe))


def model_diagram(graph: FactorGraph) -> Any:
    structure, diagram = model_graph(graph), _new_diagram()
    if len(structure) > MOST_NODES:
        raise NotApplicable(
            f"this model has {len(structure):,} nodes; a drawing holds {MOST_NODES:,}"
        )
    ids = {node: f"n{number}" for number, node in enumerate(structure)}

    def fill(into: Any, plate: tuple[str, ...]) -> None:
        inner: dict[tuple[str, ...], int] = {}
        for number, (node, facts) in enumerate(structure.nodes(data=True)):
            if facts["plate"] == plate and facts["role"] in _LOOKS:
                shade = {"fillcolor": _GREY} if facts["observed"] else {}
                into.node(ids[node], _label(shortened(node)), **_LOOKS[facts["role"]], **shade)
            elif facts["plate"] == plate:
                into.node(ids[node], tooltip=facts["role"], **_FACTOR)
            elif facts["plate"][: len(plate)] == plate:
                inner.setdefault(facts["plate"][: len(plate) + 1], number)
        for nested, number in inner.items():
            with into.subgraph(name=f"cluster_{number}_{len(nested)}") as box:
                box.attr(label=_label(nested[-1]), labelloc="b", labeljust="r", style="rounded")
                fill(box, nested)

    fill(diagram, ())
    for source, target in structure.edges:
        diagram.edge(ids[source], ids[target], dir="none" if isinstance(target, int) else "forward")
    return diagram


def plan_diagram(plans: Sequence[Plan]) -> Any:
    diagram = _new_diagram()
    steps = [
        (plan, *pair) for plan in plans for pair in zip(plan.step.parts(), plan.steps, strict=True)
    ]
    for number, (plan, step, described) in enumerate(steps):
        with diagram.subgraph(name=f"cluster_{number}") as box:
            cost = f"{described.algorithm}, about {show_seconds(described.predicted_seconds)}"
            box.attr(label=_label(shortened(plan.query), cost), style="rounded")
            small = len(step.elements()) <= MOST_CLIQUE_ELEMENTS
            tree = junction_tree(step, plan.problem.graph) if small else None
            if tree and len(tree) <= _MOST_CLIQUES:
                _draw_tree(box, tree, f"s{number}")
            else:
                _draw_shares(box, described, step.estimate.quality, f"s{number}")
    return diagram


def _wrapped(names: Sequence[str]) -> list[str]:
    return textwrap.wrap(listing([shortened(name) for name in names], 16), 28)


def _draw_tree(box: Any, tree: Any, prefix: str) -> None:
    ids = {clique: f"{prefix}c{number}" for number, clique in enumerate(tree)}
    for clique, identity in ids.items():
        box.node(
            identity,
            _label(*_wrapped(clique)),
            shape="box",
            style="filled,rounded",
            fillcolor=_EXACT,
        )
    for first, second, separator in tree.edges(data="separator"):
        box.edge(ids[second], ids[first], _label(*_wrapped(separator)), dir="none", fontsize="9")


def _draw_shares(box: Any, step: PlannedStep, quality: str, prefix: str) -> None:
    integrated = step.integrated or []
    rest = [name for name in step.variables if name not in integrated]
    colour = _EXACT if quality == "exact" else _SAMPLED
    box.node(f"{prefix}r", _label(quality, *_wrapped(rest)), shape="box", fillcolor=colour)
    if integrated:
        label = _label("integrated out exactly", *_wrapped(integrated))
        box.node(f"{prefix}i", label, shape="box", fillcolor=_EXACT)
        box.edge(f"{prefix}r", f"{prefix}i", "given these")


def save(diagram: Any, path: Path) -> None:
    kind = check_picture(path, ENDINGS)
    graphviz = optional("graphviz", "drawing")
    try:
        picture = (
            diagram.source.encode() if kind in ("dot", "gv") else diagram.pipe(kind, quiet=True)
        )
    except (graphviz.ExecutableNotFound, graphviz.CalledProcessError):
        hint = "install Graphviz, or write a .dot file"
        raise Error(f"drawing {path} needs Graphviz's `dot` program to run", hint=hint) from None
    with atomic_output(path) as file:
        file.write(picture)
