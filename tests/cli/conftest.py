import json
from dataclasses import dataclass

import pytest

from pgmlang.base.kernel import policy
from pgmlang.cli import main

# P(rain, wet) = 0.18, P(dry sky, wet) = 0.08. Slipping needs wet ground.
MODEL = """
data chance: probability = 0.2
rain ~ Bernoulli(chance)
ground ~ if rain then {dry: 0.1, wet: 0.9} else {dry: 0.9, wet: 0.1}
slip ~ Bernoulli(if ground == wet then 0.5 else 0)
query marginal(rain)
"""

# Unnormalised: Z = 1 + 2 + 3 + 4 + 5 + 6.
FIELD = "MARKOV 2  2 3  1  2 0 1  6  1 2 3 4 6 5"


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} in JSON")

        return json.loads(self.out, parse_constant=refuse)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rain.pgm").write_text(MODEL)
    (tmp_path / "field.uai").write_text(FIELD)
    return tmp_path


@pytest.fixture
def cli(folder, capsys, monkeypatch):
    monkeypatch.setattr(policy, "on_compile", None)

    def run(*arguments):
        status = main(arguments)
        return Outcome(status, *capsys.readouterr())

    return run
