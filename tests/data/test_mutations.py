"""A damaged file is read or refused with a message; nothing else may happen."""

import contextlib
import gzip
import io
import random

import numpy as np
import pytest

from pgmlang.base.errors import Error
from pgmlang.formats.data import Request, read_rows
from pgmlang.graph.domain import INT, REAL, Domain
from tests.data.reading import FIELD, SOIL, bind, labelled, sources_of
from tests.robust.mutation import bytes_changed, json_changed, npz_changed, text_changed

TABLE = b'Log\ndose,soil,grew,p,q\n1.5,sand,true,0.5,0.5\n2,"loam, wet",,1,0\n3,clay,0,0.25,0.75\n'
DOCUMENT = b"""{"dose": [1.5, 2, null], "soil": ["sand", "clay"], "grew": [true], "p": {"clay": 1},
"pair": [[0.5, 0.5], [0.25, 0.75]], "rows": [[1], [2, 3]], "spread": [[2, 1], [1, 2]]}"""
DECLARATIONS = [
    *((Request(name, 1), domain, None) for name, domain in FIELD.items()),
    (Request("p", 1, key="soil"), REAL, [labelled(*SOIL.states)]),
    (Request("pair", 2, columns=("p", "q")), Domain("simplex"), None),
    (Request("rows", 2, True, columns=("p", "q")), INT, None),
    (Request("spread", 2), Domain("covariance"), None),
]


def archive():
    contents = io.BytesIO()
    np.savez(contents, dose=[1.5, 2], soil=["sand"], pair=np.eye(2))
    return contents.getvalue()


def mutated(name, contents, rng):
    if name.endswith(".gz"):
        return bytes_changed(contents, rng)
    change = {"d.json": json_changed, "d.npz": npz_changed}.get(name, text_changed)
    return change(contents, rng, contents)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("d.csv", TABLE),
        ("d.txt", TABLE.replace(b",", b";").replace(b".", b",")),
        ("d.csv.gz", gzip.compress(TABLE, mtime=0)),
        ("d.json", DOCUMENT),
        ("d.npz", archive()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_gives_only_clear_errors(save, name, contents):
    rng = random.Random(name)
    refusals = 0
    for _ in range(200):
        path = save(mutated(name, contents, rng), name)
        sources = sources_of(path)
        sources.expect(request for request, _, _ in DECLARATIONS)
        for request, domain, axes in DECLARATIONS:
            try:
                if sources.fetch(request) is not None:
                    assert not np.isnan(bind(sources, request, domain, axes).values).any()
            except Error as error:
                assert name in str(error)
                refusals += 1
        with contextlib.suppress(Error):
            list(read_rows(path, FIELD))
    assert refusals
