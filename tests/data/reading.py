"""Reading data as a declaration would, without a model."""

import numpy as np

from pgmlang.formats.data import Request, Sources
from pgmlang.graph.domain import BOOL, REAL, Domain
from pgmlang.graph.variables import Axis

SOIL = Domain("labels", ("clay", "sand", "loam, wet"))
FIELD = {"dose": REAL, "soil": SOIL, "grew": BOOL}


def labelled(*states):
    return Axis(len(states), None, Domain("labels", states))


def listed(bound):
    """Nested lists with None where a value is missing."""
    return np.ma.masked_array(bound.values, bound.missing).tolist()


def bind(sources, request, domain, axes=None):
    cells = sources.fetch(request)
    return cells.convert(domain, axes or [Axis(size) for size in cells.shape])


def sources_of(source):
    sources = Sources()
    if hasattr(source, "read_bytes"):
        sources.add_file(source)
    else:
        sources.add_values(source, "data")
    return sources


def columns(source, domains):
    sources = sources_of(source)
    sources.expect(Request(name, 1) for name in domains)
    return {name: listed(bind(sources, Request(name, 1), domains[name])) for name in domains}
