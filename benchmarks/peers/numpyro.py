"""The sampling models in NumPyro. As a program, it samples the one named, on an .npz file."""

import sys
import time
from typing import Any

import jax
import numpy as np
from numpyro import distributions as laws
from numpyro import enable_x64, infer, sample


def schools(y: Any, e: Any) -> None:
    mu, tau = sample("mu", laws.Normal(0, 5)), sample("tau", laws.HalfCauchy(5))
    sample("y", laws.Normal(mu + tau * sample("z", laws.Normal(np.zeros(8), 1)), e), obs=y)


def seeds(y: Any, n: Any, x: Any) -> None:
    a, tau = sample("a", laws.Normal(np.zeros(4), 1000)), sample("tau", laws.Gamma(0.001, 0.001))
    b = sample("z", laws.Normal(np.zeros(21), 1)) * tau**-0.5
    sample("y", laws.Binomial(n, logits=x @ a + b), obs=y)


def rats(y: Any, day: Any) -> None:
    m = sample("m", laws.Normal(np.zeros(2), 1000))
    s = sample("p", laws.Gamma(np.full(3, 0.001), 0.001)) ** -0.5
    lines = sample("lines", laws.Normal(m, s[:2]).expand((30, 2)))
    sample("y", laws.Normal(lines[:, :1] + lines[:, 1:] * day, s[2]), obs=y)


def radon(y: Any, c: Any, f: Any, u: Any) -> None:
    g, s = sample("g", laws.Normal(np.zeros(3), 10)), sample("s", laws.HalfNormal(np.ones(2)))
    a = g[0] + g[1] * u + s[0] * sample("z", laws.Normal(np.zeros(85), 1))
    sample("y", laws.Normal(a[c] + g[2] * f, s[1]), obs=y)


def pumps(y: Any, h: Any) -> None:
    a, b = sample("a", laws.Exponential(1)), sample("b", laws.Gamma(0.1, 1))
    sample("y", laws.Poisson(sample("t", laws.Gamma(a, b).expand((10,))) * h), obs=y)


def logistic(x: Any, y: Any) -> None:
    a, b = sample("a", laws.Normal(0, 5)), sample("b", laws.Normal(np.zeros(25), 1))
    sample("y", laws.Bernoulli(logits=a + x @ b), obs=1 * y)


def _chain(model: Any, data: Any, draws: int, key: jax.Array) -> dict[str, jax.Array]:
    chain = infer.MCMC(infer.NUTS(model), num_warmup=500, num_samples=draws, progress_bar=False)
    chain.run(key, **data)
    return chain.get_samples()


def warm_logistic(data: dict[str, np.ndarray], chains: int) -> tuple[float, np.ndarray]:
    """Seconds without compiling, and draws as [element, chain, draw]."""
    enable_x64()
    keys = [jax.random.key(seed) for seed in range(chains)]
    compiled = jax.jit(lambda key: _chain(logistic, data, 2500, key)).lower(keys[0]).compile()
    start = time.process_time()
    found = [jax.device_get(compiled(key)) for key in keys]
    seconds = time.process_time() - start
    return seconds, np.array([np.column_stack([c["a"], c["b"]]).T for c in found]).swapaxes(0, 1)


if __name__ == "__main__":
    # One chain of 1,000 draws favours it: most of these models need more for that effective size.
    enable_x64()
    name, path = sys.argv[1:]
    jax.block_until_ready(_chain(globals()[name], dict(np.load(path)), 1000, jax.random.key(0)))
