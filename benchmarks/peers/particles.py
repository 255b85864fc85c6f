"""The bootstrap filter of the `particles` library."""

import numpy as np

from benchmarks.harness import best_seconds


def volatility_means(gains: list[float], count: int) -> tuple[np.ndarray, float]:
    import particles
    from particles import collectors, state_space_models

    model = state_space_models.StochVol(mu=-1, rho=0.95, sigma=0.25)
    bootstrap = state_space_models.Bootstrap(ssm=model, data=gains)

    def run() -> np.ndarray:
        cloud = particles.SMC(fk=bootstrap, N=count, collect=[collectors.Moments()])
        cloud.run()
        return np.array([moments["mean"] for moments in cloud.summaries.moments])

    return run(), best_seconds(run, patience=1)
