"""Skill ratings by expectation propagation, from the text of the model to the answer."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import pgmlang
from benchmarks.harness import Row, best_seconds, check_agreement
from benchmarks.inputs import Inputs

_PLAYERS, _GAMES = 10_000, 100_000
_GOAL = 2.0  # seconds
_MODEL = """
data won[G]: int
data lost[G]: int
var skill[{players}]: real ~ Normal(0, 1)
for g in 0..<G {{
  {game}
}}
"""
_SPELLINGS = {
    "probit": "factor normal_cdf((skill[won[g]] - skill[lost[g]]) / sqrt(2))",
    "performances": "a ~ Normal(skill[won[g]], 1)\nb ~ Normal(skill[lost[g]], 1)\nrequire a > b",
}


def _rate(game: str, data: dict[str, np.ndarray]) -> pgmlang.Marginal:
    model = pgmlang.loads(_MODEL.format(players=_PLAYERS, game=game), data)
    return model.compile("marginal(skill)", using="ep", threads=1).run()["skill"]


def skill_ratings(_: Inputs) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    skill, first = rng.standard_normal(_PLAYERS), rng.integers(_PLAYERS, size=_GAMES)
    second = (first + rng.integers(1, _PLAYERS, size=_GAMES)) % _PLAYERS
    wins = skill[first] - skill[second] > rng.normal(0, np.sqrt(2), _GAMES)
    data = {"won": np.where(wins, first, second), "lost": np.where(wins, second, first)}
    for name, game in _SPELLINGS.items():
        rated = _rate(game, data)
        # A calibrated posterior misses the true skills by one standard deviation.
        check_agreement(name, ((rated.mean - skill) / rated.sd).std(), 1.0, 0.03)
        ours = best_seconds(partial(_rate, game, data), patience=1)
        games = f"{_GAMES:,} games, {_PLAYERS:,} players, {name}"
        yield Row("Skill ratings by ep", games, ours, "the goal (stated figure)", _GOAL, 1)


BENCHMARKS = {"expectation": skill_ratings}
