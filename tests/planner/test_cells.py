"""The default is right within the error that it states, in every kind and width of model."""

import numpy as np
import pytest

from benchmarks.cells import CELLS, generate

STANDARD_ERRORS = 4.5
# No error is stated for a spread, so it is held to the smallest of these.
EFFECTIVE_SIZES = "ess_bulk", "ess_tail", "ess", "distinct_paths"
SLOW = ("finite, high width",)


def allowed_error(answer):
    """In the units of `Case.error`."""
    stated = answer.diagnostics
    if answer.quality == "exact":
        return 1e-9
    if "mean_error" in stated:
        return STANDARD_ERRORS * stated["sd_error"]
    if answer.quality == "approximate":
        return 2 * stated["largest_disagreement"]
    effective = min(stated.get(key, np.inf) for key in EFFECTIVE_SIZES)
    assert np.isfinite(effective)
    return STANDARD_ERRORS / np.sqrt(effective) * (1 if answer["x"].probs is None else 0.5)


@pytest.mark.parametrize("cell", CELLS)
def test_the_default_is_as_right_as_it_says(cell):
    for seed in range(1 if cell in SLOW else 4):
        case = generate(cell, seed)
        answer = case.answer(seed=seed)
        assert answer.converged
        assert case.error(answer) <= allowed_error(answer)
        miss = np.abs(answer["x"].mean - case.mean).max()
        assert miss <= STANDARD_ERRORS * answer.diagnostics.get("mcse", np.inf)
        assert (answer.quality == "exact") == (case.memory is None and "other" not in cell)
