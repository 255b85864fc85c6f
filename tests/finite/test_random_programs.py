"""A quick share of the random finite programs. `python -m tests.finite` runs any range of them."""

import pytest

from tests.finite.trials import SAMPLERS, WAYS, Trial, interpreting


@pytest.mark.parametrize("way", [way for way in WAYS if way not in SAMPLERS])
def test_against_brute_force(way):
    first = 100 * list(WAYS).index(way)
    for seed in range(first, first + 2 * WAYS[way][0]):
        trial = Trial(seed, {way: WAYS[way]})
        try:
            with interpreting():
                trial.run()
        except Exception:
            print(*trial.log, sep="\n")
            raise
