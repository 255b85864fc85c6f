import numpy as np
import pytest

import pgmlang
from tests.nonlinear.truth import filter_and_smooth, linearised, unscented

PENDULUM = """
data y[T, 2]: real
data push[T]: real
var x[T, 2]: real
x[0] ~ MvNormal([1, 0], [[0.2, 0.05], [0.05, 0.1]])
for t in 1..<T {
  torque = push[t] - sin(x[t-1, 0]) * cos(t)
  x[t] ~ Normal([x[t-1, 0] + 0.3 * x[t-1, 1], x[t-1, 1] + 0.3 * torque], 0.1 + x[t-1, 1]^2 / 9)
}
for t in 0..<T { y[t] ~ MvNormal([sin(x[t, 0]), x[t, 0] * x[t, 1]], [[0.1, 0.02], [0.02, 0.2]]) }
"""
RNG = np.random.default_rng(0)
READINGS, PUSH = RNG.normal(0.4, 0.4, (9, 2)), RNG.normal(size=9)
READINGS[3] = READINGS[5, 0] = np.nan
TRANSFORMS = {
    "ekf": linearised,
    "ukf": unscented(1, 0, 1),
    "ukf(alpha = 0.5, beta = 2, kappa = 0)": unscented(0.5, 2, 0),
}
both = pytest.mark.parametrize("using", ["ekf", "ukf"])


def pendulum_truth(using, readings=READINGS):
    return filter_and_smooth(
        TRANSFORMS[using],
        np.array([1.0, 0]),
        np.array([[0.2, 0.05], [0.05, 0.1]]),
        lambda x, t: x + 0.3 * np.array([x[1], PUSH[t] - np.sin(x[0]) * np.cos(t)]),
        lambda x: (0.1 + x[1] ** 2 / 9) ** 2 * np.eye(2),
        lambda x: np.array([np.sin(x[0]), x[0] * x[1]]),
        np.array([[0.1, 0.02], [0.02, 0.2]]),
        readings,
    )


@pytest.mark.parametrize("using", TRANSFORMS)
def test_against_the_textbook_with_gaps_inputs_and_changing_noise(using, mode):
    model = pgmlang.loads(PENDULUM, {"y": READINGS, "push": PUSH})
    filtered, smoothed, evidence = pendulum_truth(using)
    for question, truth in (("filter(x)", filtered), ("marginal(x)", smoothed)):
        answer = model.query(question, using=using)
        means, covariances = map(np.array, zip(*truth, strict=True))
        assert answer.marginals["x"].mean == pytest.approx(means, abs=1e-8)
        assert answer.marginals["x"].covariance == pytest.approx(covariances, abs=1e-8)
        assert answer.quality == "approximate"
    assert model.query("evidence()", using=using).log_evidence == pytest.approx(evidence)


def test_a_sensor_that_reads_one_of_many_states(mode):
    text = """
    data y[T, 2]: real
    data A[4, 4]: real
    var x[T, 4]: real
    x[0] ~ Normal(0, 1)
    for t in 1..<T { x[t] ~ Normal(A @ x[t-1], 0.5) }
    for t in 0..<T { y[t] ~ Normal([sin(x[t, 0]), x[t, 0]^2], 0.5) }
    """
    motion = np.random.default_rng(1).normal(0, 0.4, (4, 4))
    # Only the first pair of sigma points moves x[0], and this kappa puts them as far out as ours.
    filtered, smoothed, _ = filter_and_smooth(
        unscented(1, 0, -1),
        np.zeros(4),
        np.eye(4),
        lambda x, _: motion @ x,
        lambda _: np.eye(4) / 4,
        lambda x: np.array([np.sin(x[0]), x[0] ** 2]),
        np.eye(2) / 4,
        READINGS,
    )
    model = pgmlang.loads(text, {"y": READINGS, "A": motion})
    for question, truth in (("filter(x)", filtered), ("marginal(x)", smoothed)):
        found = model.query(question, using="ukf").marginals["x"]
        means, covariances = map(np.array, zip(*truth, strict=True))
        assert found.mean == pytest.approx(means, abs=1e-8)
        assert found.covariance == pytest.approx(covariances, abs=1e-8)


@both
def test_a_stream_gives_the_same_numbers(using):
    stream = pgmlang.loads(PENDULUM, {"y": READINGS, "push": PUSH}).stream("filter(x)", using=using)
    for reading, push, (mean, _) in zip(READINGS, PUSH, pendulum_truth(using)[0], strict=True):
        assert stream.update(y=reading, push=push).marginals["x"].mean == pytest.approx(
            mean, abs=1e-8
        )


LINEAR = {
    "lags, a static and a deterministic state": """
        data y[T, 2]: real
        drift ~ Normal(0, 1)
        var x[T]: real
        var change[T]: real
        for t in 0..<2 { x[t] ~ Normal(drift, 2) }
        for t in 2..<T { x[t] ~ Normal(drift + 0.5 * x[t-1] - 0.2 * x[t-2], 0.3) }
        change[0] = 0
        for t in 1..<T { change[t] = x[t] - x[t-1] }
        for t in 0..<T { y[t] ~ Normal([x[t], change[t]], 0.4) }
    """,
    "observations that are read again": """
        data y[T, 2]: real
        var x[T]: real
        x[0] ~ Normal(0, 1)
        for t in 1..<T { x[t] ~ Normal(x[t-1] - y[t-1, 0] / 2, 0.3) }
        for t in 0..<T { y[t] ~ Normal(x[t], 0.4) }
    """,
    "independent sequences": """
        data y[T, 2]: real
        var x[T, 2]: real
        x[0] ~ Normal(0, 1)
        for t in 1..<T { x[t] ~ Normal(0.9 * x[t-1], if t % 2 == 0 then 0.3 else 1) }
        y ~ Normal(x, 0.4)
    """,
}


@both
@pytest.mark.parametrize("question", ["filter", "marginal"])
@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_model_is_answered_exactly(name, question, using):
    model = pgmlang.loads(LINEAR[name], {"y": READINGS})
    exact = "kalman" if question == "filter" else "gaussian"
    found, truth = (model.query(f"{question}()", using=way) for way in (using, exact))
    assert found.log_evidence == pytest.approx(truth.log_evidence)
    assert found.marginals.keys() == truth.marginals.keys()
    for key, marginal in truth.marginals.items():
        assert found.marginals[key].mean == pytest.approx(marginal.mean, abs=1e-9)
        assert found.marginals[key].sd == pytest.approx(marginal.sd, abs=1e-7)


BEARINGS = """
data bearing[T]: real
data side: real
var x[T, 2]: real
x[0] ~ Normal(side * [10, 1], 1)
for t in 1..<T { x[t] ~ Normal(x[t-1] - side * [0, 0.3], 0.2) }
for t in 0..<T {
  angle = atan2(x[t, 1], x[t, 0])
  bearing[t] ~ VonMises(angle, 400)
}
"""


@both
@pytest.mark.parametrize("question", ["filter(x)", "filter(x, bearing)", "marginal(x)"])
def test_an_angle_wraps(using, question):
    """Turned half a circle, a track that crosses the angle 0 crosses the cut at pi."""
    angles = np.linspace(0.1, -0.12, 8)
    angles[2] = np.nan
    turned = np.angle(-np.exp(1j * angles))
    front, back = (
        pgmlang.loads(BEARINGS, {"bearing": seen, "side": side}).query(question, using=using)
        for seen, side in ((angles, 1), (turned, -1))
    )
    assert back.marginals["x"].mean == pytest.approx(-front.marginals["x"].mean)
    assert back.log_evidence == pytest.approx(front.log_evidence)


WALK = """
data y[T]: real = [0.5, 0.1, 0.2]
var x[T]: real
x[0] ~ Normal(1, 2)
for t in 1..<T {{ x[t] ~ Normal({}, 1) }}
for t in 0..<T {{ {} }}
"""


@pytest.mark.parametrize(("move", "mean"), [("x[t-1]^2", 5), ("1.0 * (x[t-1] > 4)", 1 / 6)])
def test_sigma_points_see_what_a_derivative_cannot(move, mean):
    answer = pgmlang.loads(WALK.format(move, "y[t] ~ Normal(0, 1)")).query("filter(x)", using="ukf")
    assert answer.marginals["x"].mean[1] == pytest.approx(mean)


def test_a_term_that_reads_no_state_counts_in_the_evidence():
    model = pgmlang.loads(WALK.format("sin(x[t-1])", "y[t] ~ Exponential(2)"))
    assert model.query("filter(x)", using="ekf").log_evidence == pytest.approx(3 * np.log(2) - 1.6)


@pytest.mark.parametrize(
    ("using", "observation", "message"),
    [
        ("ekf", "y[t] ~ Cauchy(x[t], 1)", "not Normal, MvNormal or VonMises"),
        ("ekf", "energy (y[t] - x[t])^4", "a factor or a condition"),
        ("ekf", "y[t] ~ Normal(x[t], x[t] - 3)", "step 0: the sd of Normal must be above 0"),
        ("ekf", "y[t] ~ Normal(sqrt(x[t] - 1), 1)", "its derivative or a spread is not finite"),
        ("ukf", "y[t] ~ Normal(log(x[t]), 1)", r"step 0: log\(-2.4641\) has no value"),
    ],
)
def test_what_cannot_be_filtered_is_explained(using, observation, message):
    with pytest.raises(pgmlang.Error, match=message):
        pgmlang.loads(WALK.format("x[t-1]", observation)).query("filter(x)", using=using)
