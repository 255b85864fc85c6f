"""Whatever is done to a model's text, loading it succeeds or raises one of our own errors."""

import random
import re
from pathlib import Path

import pytest

import pgmlang

FOLDER = Path(__file__).parent
PROGRAMS = [*sorted(FOLDER.glob("good/*.pgm")), *sorted(FOLDER.glob("bad/*.pgm"))]
PIECES = re.compile(r'\w+(?:\.\d+)?|"[^"\n]*"|\.\.<?|[=!<>]=|=>|\s+|.')
EXTRAS = [*'()[]{},:~=*-^@_`"\n', "0", "-1", "1.5", "inf", "[]", "true", "..", "real", "1e18"]


def mutated(text, rng):
    """Mostly words for words, so that many mutants get past the parser."""
    pieces = PIECES.findall(re.sub(r"#.*", "", text))
    words = [k for k, piece in enumerate(pieces) if piece[0].isalnum()]
    for _ in range(rng.randint(1, 4)):
        choice = rng.random()
        if choice < 0.75:
            pieces[rng.choice(words)] = pieces[rng.choice(words)]
        elif choice < 0.95:
            pieces[rng.choice(words)] = rng.choice(EXTRAS)
        else:
            pieces[rng.randrange(len(pieces))] = rng.choice(["", *EXTRAS])
    return "".join(pieces)


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_only_our_errors(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    rng = random.Random(path.stem)
    refused = 0
    for _ in range(40):
        try:
            pgmlang.loads(mutated(path.read_text(), rng))
        except pgmlang.Error as error:
            refused += 1
            assert all(part.message for part in error.errors)
            assert str(error)
    assert refused
