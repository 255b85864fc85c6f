"""Models with a statement for each element, which the planner reads as plates."""

import numpy as np
import pytest
from scipy import stats

import pgmlang

COUNT = 40
RNG = np.random.default_rng(0)
STAY = RNG.uniform(0.5, 0.95, COUNT).round(3)
SLOPES, SEEN = RNG.normal(size=(2, COUNT)).round(3)


def lines(template, first=1):
    return "".join(
        template.format(i=i, h=i - 1, p=STAY[i], w=SLOPES[i], y=SEEN[i]) + "\n"
        for i in range(first, COUNT)
    )


def is_rolled(model, query="marginal()"):
    return "statements are read as" in str(model.compile(query).plan)


CHAINS = {
    "x{}": "x0 ~ Bernoulli(0.3)\n" + lines("x{i} ~ Bernoulli(if x{h} then {p} else 0.2)"),
    "x[{}]": f"var x[{COUNT}]: bool\nx[0] ~ Bernoulli(0.3)\n"
    + lines("x[{i}] ~ Bernoulli(if x[{h}] then {p} else 0.2)"),
}
MOVES = np.array([[[0.8, 0.2], [1 - p, p]] for p in STAY[1:]])


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_of_coins_answers_every_question(name):
    model, last, middle = pgmlang.loads(CHAINS[name]), name.format(COUNT - 1), name.format(20)
    assert is_rolled(model)
    ahead = [0.7, 0.3] @ np.linalg.multi_dot(MOVES[:20])
    joint = ahead[:, None] * np.linalg.multi_dot(MOVES[20:])
    given = {last: True}
    answer = model.query(f"marginal({middle})", given)
    np.testing.assert_allclose(answer[middle].probs, joint[:, 1] / joint[:, 1].sum())
    assert answer.log_evidence == pytest.approx(np.log(joint[:, 1].sum()))
    np.testing.assert_allclose(model.query(f"joint({middle}, {last})").joint.probs, joint)
    assert model.query(f"expect({middle} and not {last})").value == pytest.approx(joint[1, 0])
    soft = model.query(f"evidence() given {last} ~ likelihood([2, 5])")
    assert soft.log_evidence == pytest.approx(np.log(joint.sum(axis=0) @ [2, 5]))
    forced = model.query(f"marginal({last}) do {middle} = true")[last].probs
    np.testing.assert_allclose(forced, joint[1] / ahead[1])
    best = np.array([0.7, 0.3])
    for move in MOVES:
        best = (best[:, None] * move).max(axis=0)
    assert model.query("map()", given).log_score == pytest.approx(np.log(best[1]))
    rows = model.compile(f"marginal({middle})").run_batch({last: [True, None]})
    np.testing.assert_allclose(rows[middle].probs, [answer[middle].probs, ahead])


def test_answers_and_plans_keep_the_names_as_written():
    model, names = pgmlang.loads(CHAINS["x{}"]), [f"x{i}" for i in range(COUNT)]
    assert list(model.query(given={"x0": True}).marginals) == names[1:]
    assert list(model.query("map()").assignment) == names
    assert model.query("sample(n = 5)").draws["x7"].shape == (5,)
    [step] = model.compile().plan.steps
    assert step.variables == names and set(step.order) < set(names)


def test_each_use_of_a_submodel_keeps_its_own_numbers():
    model = pgmlang.loads(
        "import noisy\nx0 ~ Bernoulli(0.3)\ncause ~ Bernoulli(0.5)\n"
        + lines("x{i} ~ noisy_or([x{h}, cause], [{p}, 0.05], 0.1)")
    )
    assert is_rolled(model)
    chance = 0.3
    for strength in STAY[1:]:
        chance = 1 - 0.9 * 0.95 * (1 - chance * strength)
    assert model.query(given={"cause": True})[f"x{COUNT - 1}"].probs[1] == pytest.approx(chance)


def test_a_gaussian_hierarchy_stays_exact():
    model = pgmlang.loads(
        "a ~ Normal(0, 2)\n"
        + lines("x{i} ~ Normal({w} * a, {p})\ny{i} ~ Normal(x{i}, 1)\nobserve y{i} = {y}", 0)
    )
    assert is_rolled(model)
    prior = 4 * np.outer(SLOPES, SLOPES) + np.diag(STAY**2)
    answer, spread = model.query(), prior + np.eye(COUNT)
    assert answer.quality == "exact"
    means = [answer[f"x{i}"].mean for i in range(COUNT)]
    np.testing.assert_allclose(means, prior @ np.linalg.solve(spread, SEEN), atol=1e-10)
    assert answer.log_evidence == pytest.approx(stats.multivariate_normal.logpdf(SEEN, cov=spread))


def test_a_sampler_reads_the_observations_as_one_plate():
    model = pgmlang.loads(
        "rate ~ Gamma(2, 1)\n" + lines("y{i} ~ Exponential({p} * rate)\nobserve y{i} = {i}")
    )
    assert is_rolled(model)
    truth = stats.gamma(1 + COUNT, scale=1 / (1 + STAY @ np.arange(COUNT)))
    assert model.query(seed=1)["rate"].mean == pytest.approx(truth.mean(), abs=truth.std() / 6)


def test_a_fault_names_its_own_line():
    text = "x0 ~ Bernoulli(0.3)\n" + lines("x{i} ~ Bernoulli({p} * x{h} + 0.01)")
    with pytest.raises(pgmlang.Error, match="x19 = true") as raised:
        pgmlang.loads(text.replace(f"({STAY[20]} * x19", "(1.5 * x19")).query()
    assert "<model>:21:" in str(raised.value)


def test_a_fit_reads_the_observations_as_one_plate():
    model = pgmlang.loads(
        "param centre: real = 0\nparam spread: positive = 1\n"
        + lines("y{i} ~ Normal(centre, spread)\nobserve y{i} = {y}", 0)
    )
    assert is_rolled(model, "fit()")
    fitted = model.query("fit()")
    assert (fitted["centre"], fitted["spread"]) == pytest.approx((SEEN.mean(), SEEN.std()))
