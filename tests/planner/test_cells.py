"""The default is right within the error that it states, in every kind and width of model."""

import numpy as np
import pytest

from benchmarks.cells import CELLS, generate

STANDARD_ERRORS = 4.5
# Particle filters state no error for a mean or a spread, so are held to the smaller of these.
EFFECTIVE_SIZES = "ess", "distinct_paths"
SLOW = ("finite, high width",)


def allowed_errors(case, answer):
    """For each element's mean, and for its spread as a share."""
    stated = answer.diagnostics
    if answer.quality == "exact":
        return 1e-9 * case.sd, 1e-9
    if "largest_disagreement" in stated:
        return 2 * stated["largest_disagreement"], None
    spread = STANDARD_ERRORS * stated.get("sd_error", np.inf)
    if "mean_error" in stated:
        return stated["mean_error"] * case.sd, spread
    if "mcse" in stated:
        return STANDARD_ERRORS * stated["mcse"], spread
    effective = min(stated.get(key, np.inf) for key in EFFECTIVE_SIZES)
    return STANDARD_ERRORS * case.sd / np.sqrt(effective), STANDARD_ERRORS / np.sqrt(effective)


@pytest.mark.parametrize("cell", CELLS)
def test_the_default_is_as_right_as_it_says(cell):
    for seed in range(1 if cell in SLOW else 4):
        case = generate(cell, seed)
        answer = case.answer(seed=seed)
        assert answer.converged
        found, (of_mean, of_spread) = answer["x"], allowed_errors(case, answer)
        assert (np.abs(found.mean - case.mean) <= of_mean).all()
        assert found.probs is not None or np.abs(found.sd / case.sd - 1).max() <= of_spread < 0.25
        assert (answer.quality == "exact") == (case.memory is None and "other" not in cell)
