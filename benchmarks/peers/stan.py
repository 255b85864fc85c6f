"""Stan on the pumps model, through CmdStan."""

from pathlib import Path

import numpy as np

from benchmarks.harness import children_seconds

_PUMPS = """
data { array[10] int y; vector[10] h; }
parameters { real<lower=0> a; real<lower=0> b; vector<lower=0>[10] t; }
model { a ~ exponential(1); b ~ gamma(0.1, 1); t ~ gamma(a, b); y ~ poisson(t .* h); }
"""


def pumps(
    data: dict[str, np.ndarray], folder: Path, chains: int, warmup: int, draws: int
) -> tuple[float, np.ndarray]:
    """Seconds without compiling, and draws as [element, chain, draw]."""
    from cmdstanpy import CmdStanModel

    (folder / "pumps.stan").write_text(_PUMPS)
    model, before = CmdStanModel(stan_file=folder / "pumps.stan"), children_seconds()
    fit = model.sample(
        data, chains=chains, iter_warmup=warmup, iter_sampling=draws, show_progress=False
    )
    seconds = children_seconds() - before
    return seconds, fit.draws()[:, :, len(fit.method_variables()) :].T
