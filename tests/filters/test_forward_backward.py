from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import norm

import pgmlang
from pgmlang.inference.algorithm import Request
from pgmlang.inference.context import Budget, Context
from pgmlang.inference.filters.forward_backward import propose
from tests.filters.models import BOUNDED, ENDLESS, HEAD, HMM, SEEN, START, STEP, data_for, ring

EVERY = ENDLESS | BOUNDED
OURS, THEIRS = {"using": "forward_backward"}, {"using": "junction_tree"}


def loaded(text, steps=6):
    return pgmlang.loads(text, data_for(text, steps))


def hidden(model):
    return ", ".join(v.name for v in model.graph.variables if v.top_level and v.role != "data")


def assert_same_marginals(model, query, given=None):
    ours, theirs = model.query(query, given, **OURS), model.query(query, given, **THEIRS)
    assert ours.log_evidence == pytest.approx(theirs.log_evidence)
    assert list(ours.marginals) == list(theirs.marginals)
    for name in theirs.marginals:
        assert_allclose(ours[name].probs, theirs[name].probs, atol=1e-10)


@pytest.mark.parametrize("name", EVERY)
def test_smoothing_agrees_with_the_junction_tree(name):
    model = loaded(EVERY[name])
    assert_same_marginals(model, f"marginal({hidden(model)})")


@pytest.mark.parametrize(
    "name", sorted(EVERY.keys() - {"locals and definitions", "a finite autoregression with gaps"})
)
def test_the_best_path_has_the_best_score(name):
    model = loaded(EVERY[name])
    best = model.query("map()", **OURS)
    assert best.log_score == pytest.approx(model.query("map()", **THEIRS).log_score)
    assert model.query("evidence()", best.assignment, **THEIRS).log_evidence == pytest.approx(
        best.log_score
    )


@pytest.mark.parametrize("using", ["forward_backward", "beam"])
@pytest.mark.parametrize("name", ENDLESS)
def test_filtering_is_smoothing_of_the_steps_so_far(name, using):
    filtered = loaded(ENDLESS[name], 5).query("filter(x)", using=using)
    for steps in 2, 4, 5:
        truth = loaded(ENDLESS[name], steps).query("marginal(x)", **THEIRS)
        assert_allclose(filtered["x"].probs[steps - 1], truth["x"].probs[-1], atol=1e-10)
    assert filtered.log_evidence == pytest.approx(truth.log_evidence)


@st.composite
def dynamic_networks(draw):
    """For each variable its statement at time t, and the lag from which that applies."""
    names, rules = "abc"[: draw(st.integers(1, 3))], []
    for number, name in enumerate(names):
        options = [(other, lag) for other in names for lag in (1, 2)]
        options += [(other, 0) for other in names[:number]] + [("s", None)]
        parents = draw(st.lists(st.sampled_from(options), min_size=1, max_size=3, unique=True))
        weights = [draw(st.integers(-3, 3)) for _ in parents]
        rules.append((name, parents, weights, draw(st.booleans())))
    seen = draw(st.lists(st.sampled_from([True, False, None]), min_size=3, max_size=4))
    return rules, seen


def statement(rule, spell):
    name, parents, weights, _ = rule
    terms = (f"({w}) * {spell(*parent)}" for w, parent in zip(weights, parents, strict=True))
    return f"{spell(name, 0)} ~ Bernoulli(logit = 0.3 + {' + '.join(terms)})"


def longest_lag(rule):
    return max(lag or 0 for _, lag in rule[1])


def unrolled(rules, seen):
    lines = ["s ~ Bernoulli(0.4)"]
    for t, value in enumerate(seen):
        for rule in rules:
            later = statement(
                rule, lambda name, lag, t=t: name if lag is None else f"{name}{t - lag}"
            )
            lines.append(later if t >= longest_lag(rule) else f"{rule[0]}{t} ~ Bernoulli(0.7)")
        if value is not None:
            lines += [f"y{t} ~ Bernoulli(0.2 + 0.7 * {rules[-1][0]}{t})"]
            lines += [f"observe y{t} = {str(value).lower()}"]
    return pgmlang.loads("\n".join(lines))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(dynamic_networks())
def test_a_dynamic_model_agrees_with_its_unrolling(network):
    rules, seen = network
    lines = ["data y[T]: bool", "s ~ Bernoulli(0.4)", f"y ~ Bernoulli(0.2 + 0.7 * {rules[-1][0]})"]
    for rule in rules:
        name, first, ahead = rule[0], longest_lag(rule), int(rule[3])
        body = statement(
            rule, lambda v, lag, a=ahead: v if lag is None else f"{v}[t + {a} - {lag}]"
        )
        lines += [f"var {name}[T]: bool", f"for t in 0..<{first} {{ {name}[t] ~ Bernoulli(0.7) }}"]
        lines += [f"for t in {first - ahead}..<T-{ahead} {{ {body} }}"]
    model = pgmlang.loads("\n".join(lines), {"y": seen})
    filtered = model.query("filter(a, s)")
    for t in range(len(seen)):
        truth = unrolled(rules, seen[: t + 1]).query("marginal()", **THEIRS)
        assert_allclose(filtered["a"].probs[t], truth[f"a{t}"].probs, atol=1e-10)
        assert_allclose(filtered["s"].probs[t], truth["s"].probs, atol=1e-10)
    assert filtered.log_evidence == pytest.approx(truth.log_evidence, abs=1e-10)


@pytest.mark.parametrize(
    "query",
    [
        "marginal(x[2], x[3:5])",
        "marginal(x) given x[3] = 2",
        "marginal(x) given x[1] != 0, x[4] ~ likelihood([1, 2, 0.5])",
        "marginal(x) given y[2] = 0.4",
        "marginal(x) do x[2] = 1",
    ],
)
def test_parts_evidence_and_interventions(query):
    assert_same_marginals(loaded(HMM), query)


def test_evidence_may_come_at_run_time_and_in_batches():
    text = HMM.replace("data y[T]: real", "T = 4\nvar y[T]: real")
    model, rows = pgmlang.loads(text), [[0.1, 2, 1, 0.5], [1, None, 0, 2]]
    names = [f"y[{t}]" for t in range(4)]
    program = model.compile("filter(x)", given=["y"])
    batch = model.program("filter(x)").run_batch([dict(zip(names, r, strict=True)) for r in rows])
    for number, row in enumerate(rows):
        truth = pgmlang.loads(HMM, {"y": row}).query("filter(x)")["x"].probs
        assert_allclose(program.run({"y": row})["x"].probs, truth)
        assert_allclose(batch["x"].probs[number], truth)


@pytest.mark.parametrize("name", ["plain", "locals and definitions", "a class for each sequence"])
def test_sampled_paths_follow_the_posterior(name):
    model = loaded(EVERY[name])
    draws = model.query("sample(x, n = 600)", seed=1, **OURS).draws["x"].reshape(600, -1)
    first, second = ("x[2]", "x[3]") if len(draws[0]) == 6 else ("x[0, 2]", "x[0, 3]")
    counts = np.bincount(3 * draws[:, 2] + draws[:, 3], minlength=9).reshape(3, 3)
    truth = model.query(f"joint({first}, {second})", **THEIRS).joint.probs
    assert (np.abs(counts / 600 - truth) <= 4 * np.sqrt(truth * (1 - truth) / 600)).all()


@pytest.mark.parametrize("size", [2, 11])
@pytest.mark.parametrize("spread", [1, 0.02])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_plain_chain_agrees_with_a_recursion_in_logs(size, spread, sparse):
    random = np.random.default_rng(size)
    move = random.dirichlet(np.ones(size), size)
    move = np.triu(move) / np.triu(move).sum(1, keepdims=True) if sparse else move
    y = random.uniform(0, size - 1, 40)
    text = f"""data y[T]: real\ndata move[K, K]: real\nvar x[T]: 0..<K\nx[0] ~ Categorical(move[0])
        {STEP}y ~ Normal(x, {spread})"""
    with np.errstate(divide="ignore"):
        steps, seen = np.log(move), norm.logpdf(y[:, None], np.arange(size), spread)
    ahead, behind, best = [steps[0] + seen[0]], [np.zeros(size)], steps[0] + seen[0]
    for early, late in zip(seen[1:], seen[:0:-1], strict=True):
        ahead.append(logsumexp(ahead[-1][:, None] + steps, axis=0) + early)
        behind.insert(0, logsumexp(steps + late + behind[0], axis=1))
        best = (best[:, None] + steps).max(axis=0) + early
    model = pgmlang.loads(text, {"y": y, "move": move})
    answer, total = model.query("marginal(x)", **OURS), logsumexp(ahead[-1])
    assert answer.log_evidence == pytest.approx(total, rel=1e-12)
    assert_allclose(answer["x"].probs, np.exp(np.add(ahead, behind) - total), atol=1e-8)
    assert model.query("map()", **OURS).log_score == pytest.approx(best.max(), rel=1e-12)


def test_a_state_too_faint_for_a_double_can_still_win():
    text = """data y[T]: bool\nvar x[T]: bool\nx[0] ~ Bernoulli(0.5)
        for t in 1..<T { x[t] = x[t-1] }\ny ~ Bernoulli(if x then 0.9 else 0.1)"""
    answer = pgmlang.loads(text, {"y": [False] * 400 + [True] * 401}).query("filter(x)")
    assert_allclose(answer["x"].probs[-1], [0.1, 0.9])


def test_coupled_chains_need_no_joint_transition_matrix():
    model = pgmlang.loads(ring(16), {"gauge": np.zeros((3, 16))})
    assert model.compile("filter(x)", memory="1GB").plan.algorithm == "forward_backward"
    assert model.compile("filter(x)").plan.steps[0].width <= 19


def test_the_planner_takes_a_long_chain_as_one():
    plan = pgmlang.loads(HMM, {"y": np.zeros(100_000)}).compile("marginal(x)").plan
    assert plan.algorithm == "forward_backward"


def test_a_count_with_no_finite_type_is_filtered_exactly():
    text = HMM + "var n[T]: int\nn[0] = 0\nfor t in 1..<T { n[t] = n[t-1] + (x[t] != x[t-1]) }"
    answer = loaded(text).query("filter(n)")
    assert answer.quality == "exact"
    assert answer["n"].mean[-1] == pytest.approx(loaded(text).query("expect(n[5])").value)


@pytest.mark.parametrize("read", ["x[0]", "x[t // 2]", "sum([x[k] for k in 0..<t]) % 3"])
def test_an_unbounded_lag_is_an_error_for_filter_alone(read):
    model = loaded(HEAD + STEP.replace("x[t-1]", read) + SEEN, 8)
    with pytest.raises(pgmlang.NotApplicable, match="lag is unbounded"):
        model.query("filter(x)")
    assert model.query("marginal(x)").quality == "exact"


def test_impossible_evidence_and_faults_are_reported():
    with pytest.raises(pgmlang.ImpossibleEvidence):
        loaded(HMM + "require x[2] > 5").query("filter(x)")
    for using in "forward_backward", "beam":
        with pytest.raises(pgmlang.ModelError, match="sd of Normal"):
            loaded(HEAD + STEP + "y ~ Normal(0, x)").query("filter(x)", using=using)
        with pytest.raises(pgmlang.ModelError, match="outside its type"):
            text = START + "for t in 1..<T { x[t] = x[t-1] + 1 }\n" + SEEN
            loaded(text).query("filter(x)", using=using)


def test_a_fault_in_a_state_with_no_weight_is_none():
    model = loaded(HEAD + STEP + "y ~ Normal(0, x)\nfor t in 0..<T { require x[t] > 0 }")
    assert_same_marginals(model, "marginal(x)")


@pytest.mark.parametrize("using", ["forward_backward", "beam"])
def test_part_of_a_normal_vector_may_be_missing(using):
    pair = [[0.3, None], [1, 2], [None, -1], [None, None]]
    text = HEAD.replace("y[T]", "pair[T, 2]") + STEP + "for t in 0..<T { pair[t] ~ LAW }"
    laws = "MvNormal([x[t], -x[t]], diag([1, 4]))", "Normal([x[t], -x[t]], [1, 2])"
    whole, apart = (pgmlang.loads(text.replace("LAW", law), {"pair": pair}) for law in laws)
    ours, truth = whole.query("filter(x)", using=using), apart.query("filter(x)")
    assert_allclose(ours["x"].probs, truth["x"].probs)
    assert ours.log_evidence == pytest.approx(truth.log_evidence)


def test_pruned_elements_and_missing_data_with_no_distribution_add_no_weight():
    text = HMM + "data sign[T]: bool\nfor t in 2..<T { sign[t] ~ Bernoulli(0.2 + 0.3 * x[t]) }"
    model = loaded(text, 7)
    truth = model.query("evidence()", **THEIRS).log_evidence
    assert model.query("filter(x, sign)").log_evidence == pytest.approx(truth)
    problem = loaded(HMM, 7).compile("evidence()").plan.problem
    step = propose(replace(problem, graph=problem.core[0]), Request(Budget(1 << 30), {}))
    found = step.run(np.zeros(0), Context(Budget(1 << 30))).log_evidence
    assert found == pytest.approx(loaded(HMM, 6).query("evidence()", **THEIRS).log_evidence)


def test_map_declines_to_sum_out():
    with pytest.raises(pgmlang.NotApplicable, match="slip must be summed out"):
        loaded(ENDLESS["locals and definitions"]).query("map()", **OURS)
