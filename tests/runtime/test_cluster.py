"""A real Dask cluster of local processes gives the answers that threads give."""

import json
import os
import signal

import numpy as np
import pytest
from distributed import Client, LocalCluster

import pgmlang
from pgmlang.cli import main
from pgmlang.inference.context import Budget
from pgmlang.runtime.cluster import Cluster
from pgmlang.runtime.running import Run

GRID = """
var s[14, 14]: bool
for i in 0..<14, j in 0..<14 {
  energy sin(7 * i + 3 * j) * s[i, j]
  if i > 0 { energy cos(5 * i + j) * (s[i, j] != s[i-1, j]) }
  if j > 0 { energy cos(i + 2 * j) * (s[i, j] != s[i, j-1]) }
}
"""
SPREAD = "data y[N]: real = [1.2, -0.4, 2.5, 0.9]\nm ~ Cauchy(0, 1)\ny ~ StudentT(4, m, 1)"
MIXTURE = """
data y[N]: real
param mean[2]: real
for i in 0..<N {
  kind ~ Bernoulli(0.5)
  y[i] ~ Normal(mean[0 + kind], 1)
}
"""


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as it,
    ):
        yield it


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def results(answer):
    return {key: value for key, value in answer.to_dict().items() if key != "diagnostics"}


def batch(**options):
    rows = np.random.default_rng(0).choice([True, False, None], (60, 2))
    program = pgmlang.loads(GRID).compile("sample(s[7, 7], n = 2)", **options)
    return program.run_batch({"s[0, 0]": rows[:, 0], "s[7, 6]": rows[:, 1]})


def cases(**options):
    return pgmlang.loads(GRID).query("marginal(s)", using="conditioning", memory="400kB", **options)


def chains(**options):
    return pgmlang.loads(SPREAD).query("marginal(m)", using="hmc", **options)


def restarts(**options):
    y = np.random.default_rng(0).normal(np.arange(200) % 2 * 4, 1)
    return pgmlang.loads(MIXTURE, {"y": y}).query("fit()", using="em(restarts = 3)", **options)


@pytest.mark.parametrize("job", [batch, cases, chains, restarts])
def test_answers_equal_the_local_ones(client, job):
    before = tasks_done(client)
    assert results(job(seed=3, scheduler=client)) == results(job(seed=3))
    assert tasks_done(client) > before + 2


def test_a_worker_killed_midway_changes_nothing(client):
    victim, killed = min(client.run(os.getpid).values()), []

    def progress(done):
        if done and not killed:
            os.kill(victim, signal.SIGKILL)
            killed.append(done)

    assert results(batch(seed=3, scheduler=client, progress=progress)) == results(batch(seed=3))
    assert killed[0] < 0.5


def test_an_error_on_a_worker_comes_back(client):
    def work(_):
        raise pgmlang.ModelError("from afar")

    with pytest.raises(pgmlang.ModelError, match="from afar"):
        list(Run(Budget(1, cluster=Cluster(client)), None).spread(work, range(3)))


def test_an_address_on_the_command_line(client, tmp_path, capsys):
    (tmp_path / "spread.pgm").write_text(SPREAD)
    command = ["run", str(tmp_path / "spread.pgm"), "--json", "--seed", "3", "--using", "hmc"]
    assert main([*command, "--scheduler", client.scheduler.address]) == 0
    remote = json.loads(capsys.readouterr().out)["answers"][0]["marginals"]
    assert remote == results(chains(seed=3))["marginals"]
