"""Effective samples a second beside JAGS, Stan and NumPyro, and the time of the whole process."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.special import expit

import pgmlang
from benchmarks.harness import Row, check_agreement, children_seconds, mean_row
from benchmarks.inputs import Inputs
from benchmarks.peers import figure_of, stan
from pgmlang.inference.sampling.diagnostics import diagnose

_WORK = "1,000 effective samples, warm-up counted"
_CHAINS, _PEER_WARMUP, _PEER_DRAWS = 4, 1000, 5000


@dataclass(frozen=True)
class Case:
    text: str
    targets: str
    data: dict[str, np.ndarray]
    bugs: str  # the same model for JAGS
    stated: tuple[str, float]  # a peer, and its effective samples a second on data of this shape


def _cases() -> dict[str, Case]:
    random = np.random.default_rng(1)
    error, hours = random.uniform(9, 18, 8), random.uniform(1, 120, 10)
    design, sown = random.integers(0, 2, (21, 2)), random.integers(5, 80, 21)
    design = np.column_stack([np.ones(21), design, design.prod(axis=1)])
    odds = design @ [-0.5, 0.1, 1.3, -0.8] + random.normal(0, 0.3, 21)
    day = np.arange(-14.0, 15, 7)
    lines = random.normal(240, 14, (30, 1)) + random.normal(6, 0.5, (30, 1)) * day
    county = random.choice(85, 919, p=random.dirichlet(np.ones(85)))
    floor, soil = 1.0 * (random.random(919) < 0.17), random.normal(0, 0.37, 85)
    level = (1.5 + 0.7 * soil + random.normal(0, 0.16, 85))[county] - 0.7 * floor
    x = random.normal(size=(1000, 25)) + 0.7 * random.normal(size=(1000, 1))
    return {
        "schools": Case(
            """data y[J]: real; data e[J]: positive; mu ~ Normal(0, 5); tau ~ HalfCauchy(5)
            var t[J]: real ~ Normal(mu, tau); y ~ Normal(t, e)""",
            "mu, tau, t",
            {"y": random.normal(8, error), "e": error},
            """mu ~ dnorm(0, 0.04); tau ~ dt(0, 0.04, 1) T(0,)
            for (j in 1:8) { z[j] ~ dnorm(0, 1); t[j] <- mu + tau * z[j]
            y[j] ~ dnorm(t[j], 1 / e[j]^2) }""",
            ("JAGS", 6600),
        ),
        "seeds": Case(
            """data y[N]: int; data n[N]: int; data x[N, 4]: real; var a[4]: real ~ Normal(0, 1000)
            tau ~ Gamma(0.001, 0.001); s = 1 / sqrt(tau); var b[N]: real ~ Normal(0, s)
            y ~ Binomial(n, logit = x @ a + b)""",
            "a, s",
            {"y": random.binomial(sown, expit(odds)), "n": sown, "x": design},
            """for (k in 1:4) { a[k] ~ dnorm(0, 1e-6) }; tau ~ dgamma(0.001, 0.001); s <- tau^-0.5
            for (i in 1:21) { b[i] ~ dnorm(0, tau)
            y[i] ~ dbin(ilogit(inprod(x[i,], a) + b[i]), n[i]) }""",
            ("JAGS", 1300),
        ),
        "rats": Case(
            """data y[N, 5]: real; data day[5]: real; var m[2]: real ~ Normal(0, 1000)
            var p[3]: positive ~ Gamma(0.001, 0.001); s = 1 / sqrt(p[2])
            var a[N]: real ~ Normal(m[0], precision = p[0])
            var b[N]: real ~ Normal(m[1], precision = p[1])
            for i in 0..<N { y[i] ~ Normal(a[i] + b[i] * day, precision = p[2]) }""",
            "m, s, a, b",
            {"y": random.normal(lines, 6), "day": day},
            """for (k in 1:2) { m[k] ~ dnorm(0, 1e-6) }; s <- p[3]^-0.5
            for (k in 1:3) { p[k] ~ dgamma(0.001, 0.001) }
            for (i in 1:30) { a[i] ~ dnorm(m[1], p[1]); b[i] ~ dnorm(m[2], p[2])
            for (j in 1:5) { y[i, j] ~ dnorm(a[i] + b[i] * day[j], p[3]) } }""",
            ("JAGS", 32000),
        ),
        "radon": Case(
            """data y[N]: real; data c[N]: int; data f[N]: real; data u[85]: real
            var g[3]: real ~ Normal(0, 10); var s[2]: positive ~ HalfNormal(1)
            var a[85]: real ~ Normal(g[0] + g[1] * u, s[0])
            for i in 0..<N { y[i] ~ Normal(a[c[i]] + g[2] * f[i], s[1]) }""",
            "g, s, a",
            {"y": random.normal(level, 0.76), "c": county, "f": floor, "u": soil},
            """for (k in 1:3) { g[k] ~ dnorm(0, 0.01) }; for (k in 1:2) { s[k] ~ dnorm(0, 1) T(0,) }
            for (j in 1:85) { a[j] ~ dnorm(g[1] + g[2] * u[j], s[1]^-2) }
            for (i in 1:919) { y[i] ~ dnorm(a[c[i] + 1] + g[3] * f[i], s[2]^-2) }""",
            ("JAGS", 119),
        ),
        "pumps": Case(
            """data y[N]: int; data h[N]: positive; a ~ Exponential(1); b ~ Gamma(0.1, 1)
            var t[N]: positive ~ Gamma(a, b); y ~ Poisson(t * h)""",
            "a, b, t",
            {"y": random.poisson(random.gamma(0.7, 1, 10) * hours), "h": hours},
            "",
            ("Stan", 37000),
        ),
        "logistic": Case(
            """data x[N, D]: real; data y[N]: bool; a ~ Normal(0, 5); var b[D]: real ~ Normal(0, 1)
            y ~ Bernoulli(logit = a + x @ b)""",
            "a, b",
            {"x": x, "y": random.random(1000) < expit(x @ random.normal(0, 0.5, 25))},
            "",
            ("NumPyro", 5500),
        ),
    }


def _source(case: Case) -> str:
    return case.text.replace(";", "\n")


def _ours(case: Case, seed: int) -> tuple[float, np.ndarray]:
    """Seconds to an effective sample, planning included, and draws as [element, chain, draw]."""
    model, start = pgmlang.loads(_source(case), data=case.data), time.process_time()
    answer = model.query(f"sample({case.targets}, n = 10000)", seed=seed, threads=1)
    seconds = time.process_time() - start
    draws = np.hstack([array.reshape(len(array), -1) for array in answer.draws.values()])
    return seconds / answer.diagnostics["ess_bulk"], draws.T.reshape(-1, _CHAINS, 2500)


def _seconds_of(command: list[str], folder: Path, **environment: str) -> float:
    before = children_seconds()
    subprocess.run(
        command, cwd=folder, check=True, capture_output=True, env=os.environ | environment
    )
    return children_seconds() - before


def _jags(case: Case, folder: Path) -> tuple[float, np.ndarray]:
    """The time is that of a second run, which writes nothing out."""
    (folder / "model.bug").write_text(f"model {{ {case.bugs.replace('; ', chr(10))} }}")
    lines = (
        f'"{name}" <- structure(c({",".join(map(str, array.ravel("F")))}), '
        f".Dim=c({','.join(map(str, array.shape))}))\n"
        for name, array in case.data.items()
    )
    (folder / "data.R").write_text("".join(lines))
    script = ["model in model.bug", "data in data.R", f"compile, nchains({_CHAINS})", "initialize"]
    script += [f"update {_PEER_WARMUP}", *(f"monitor {name}" for name in case.targets.split(", "))]
    for ending in (["coda *"], []):
        (folder / "run.cmd").write_text("\n".join([*script, f"update {_PEER_DRAWS}", *ending, ""]))
        seconds = _seconds_of(["jags", "run.cmd"], folder)
    chains = [np.loadtxt(folder / f"CODAchain{k + 1}.txt")[:, 1] for k in range(_CHAINS)]
    return seconds, np.reshape(chains, (_CHAINS, -1, _PEER_DRAWS)).swapaxes(0, 1)


def effective_samples(inputs: Inputs) -> Iterator[Row]:
    rows = []
    for name, case in _cases().items():
        runs = [_ours(case, seed) for seed in range(4)][1:]
        (peer, rate), measured = case.stated, None
        if case.bugs and shutil.which("jags"):
            measured = _jags(case, inputs.scratch)
        elif peer == "NumPyro" and find_spec("numpyro"):
            from benchmarks.peers.numpyro import warm_logistic

            measured = warm_logistic(case.data, _CHAINS)
        elif peer == "Stan" and find_spec("cmdstanpy") and "CMDSTAN" in os.environ:
            measured = stan.pumps(case.data, inputs.scratch, _CHAINS, _PEER_WARMUP, _PEER_DRAWS)
        if measured:
            ours, theirs = runs[0][1], measured[1]
            own, found = diagnose(ours), diagnose(theirs)
            gaps = (ours.mean((1, 2)) - theirs.mean((1, 2))) / np.hypot(own.mcse, found.mcse)
            check_agreement(f"{name}, in Monte Carlo errors", gaps, 0, 5)
            rate = found.ess_bulk.min() / measured[0]
        seconds = 1000 * float(np.median([each for each, _ in runs]))
        label = peer if measured else f"{peer} (stated)"
        rows.append(Row(_WORK, f"like {name}", seconds, label, 1000 / rate, 2))
        yield rows[-1]
    yield replace(mean_row(rows, 5), peer="those peers")


def whole_process(inputs: Inputs) -> Iterator[Row]:
    """The product's own kernels are compiled already; the model's are not, at first."""
    work, folder = "The whole process to an effective size of 1,000", inputs.scratch
    command = [sys.executable, "-m", "pgmlang", "run", "model.pgm", "--data", "data.npz"]
    for name, case in _cases().items():
        (folder / "model.pgm").write_text(f"{_source(case)}\nquery marginal({case.targets})\n")
        np.savez(folder / "data.npz", **case.data)
        _seconds_of(command, folder)
        cache = str(folder / f"cache of {name}")
        first, second = (_seconds_of(command, folder, PGMLANG_CACHE=cache) for _ in range(2))
        theirs = [sys.executable, "-m", "benchmarks.peers.numpyro", name, str(folder / "data.npz")]
        peer = figure_of("NumPyro", partial(_seconds_of, theirs, Path.cwd()), 5)
        yield Row(work, f"like {name}, new", first, *peer, 2)
        yield Row(work, f"like {name}, again", second, "the limit", 1.5, 1)


BENCHMARKS = {"effective_samples": effective_samples, "sampling_process": whole_process}
