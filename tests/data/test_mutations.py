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

TABLE = b'Log\ndose,soil,grew,p,q\n1.5,sand,true,0.5,0.5\n2,"loam, wet",,1,0\n3,clay,0,0.25,0.75\n'
DOCUMENT = b"""{"dose": [1.5, 2, null], "soil": ["sand", "clay"], "grew": [true], "p": {"clay": 1},
"pair": [[0.5, 0.5], [0.25, 0.75]], "rows": [[1], [2, 3]], "spread": [[2, 1], [1, 2]]}"""
PIECES = [
    *(bytes([byte]) for byte in b',;\t"\n\r .-e0[]{}:\0\xff'),
    *(b"null", b"1e999", b"NaN", b"9" * 400, b"[]", b"{}", b'"dose"', b"1,234", b"1e308"),
]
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


def mutated(contents, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(contents) + 1)
        end = start + rng.choice([0, 1, 1, 3, 6, 40])
        contents = contents[:start] + rng.choice([b"", *PIECES]) + contents[end:]
    return contents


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
    for _ in range(400):
        path = save(mutated(contents, rng), name)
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
