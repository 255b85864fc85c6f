"""A quick share of the random finite programs. `python -m tests.finite` runs any range of them."""

import pytest

from tests.finite.trials import BUDGETED, SAMPLERS, WAYS, Trial, interpreting


@pytest.mark.parametrize("way", [way for way in WAYS if way not in SAMPLERS])
def test_against_brute_force(way):
    share, shapes, *rest = WAYS[way]
    if way in BUDGETED:  # interpreted, they take seconds over a large program
        shapes = [shape for shape in shapes if shape != "large"]
    first = 100 * list(WAYS).index(way)
    for seed in range(first, first + share):
        trial = Trial(seed, {way: (share, shapes, *rest)})
        try:
            with interpreting():
                trial.run()
        except Exception:
            print(*trial.log, sep="\n")
            raise
