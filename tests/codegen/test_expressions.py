import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgmlang.base.errors import NotApplicable
from pgmlang.codegen.writer import Writer
from pgmlang.distributions.definition import total
from pgmlang.distributions.multivariate import outer_square
from pgmlang.expr.build import (
    apply,
    build,
    check,
    constant,
    gather,
    reduce,
    replacing,
    select,
    stack,
    switch,
)
from pgmlang.expr.derivatives import derivative
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Data, Guard, Loop, Symbol
from pgmlang.expr.operations import OPERATIONS
from tests.codegen.functions import differences, differentiated, evaluated, vector

X = vector(4)
A, B, C, D = (gather(X, [constant(k)]) for k in range(4))
POINT = [0.6, 1.7, 0.3, -0.8]
SQUARE = stack([stack([A, B]), stack([C, D])])
SPREAD = outer_square(SQUARE)
WEIGHTS = constant([[1.0, -2.0], [0.5, 3.0]])
TALL = Data("", np.random.default_rng(0).normal(size=(40, 4)))
PAIRS = "add mul min max and or eq ne lt le gt ge div floordiv mod pow atan2 times"
PAIRS += " lower_gamma upper_gamma student_cdf von_mises_cdf"


def weighed(matrix):
    return total(total(matrix * WEIGHTS))


ARRAYS = {
    "softmax": weighed(apply("softmax", SQUARE)),
    "logsumexp": total(apply("logsumexp", SQUARE) ** 2),
    "matmul": weighed(apply("matmul", SQUARE, SQUARE))
    + total(apply("sin", apply("matmul", TALL, X)))
    + apply("matmul", X, X),
    "inverse": weighed(apply("inverse", SQUARE)),
    "logdet": apply("logdet", SQUARE),
    "cholesky": weighed(apply("cholesky", SPREAD)),
    "definite": apply("definite", SPREAD) + 2.0 * apply("definite", SQUARE),
    "semidefinite": apply("semidefinite", SPREAD) + 2.0 * apply("semidefinite", -SPREAD),
    "normal_log_density": apply("normal_log_density", stack([A, D]), SPREAD),
}
ONLY_IN_DENSITIES = ("cholesky", "logdet", "normal_log_density")


def example(name):
    if name == "lower_beta":
        return apply(name, A, B, C)
    return ARRAYS.get(name) or 1.0 * apply(
        name, *((B, A) if name in PAIRS.split() else (D if name == "log1mexp" else A,))
    )


EXAMPLES = [example(name) for name in OPERATIONS]


@pytest.fixture(scope="module")
def every_operation():
    return differentiated(X, EXAMPLES)


@pytest.mark.parametrize("index", range(len(OPERATIONS)), ids=list(OPERATIONS))
def test_each_operation_has_its_value_and_gradient(every_operation, index, mode):
    value, gradient = every_operation(index, POINT)
    assert value == pytest.approx(evaluated(X, EXAMPLES[index], POINT), rel=1e-12)
    slopes = differences(lambda point: evaluated(X, EXAMPLES[index], point), POINT)
    assert gradient == pytest.approx(slopes, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "softplus", "logistic"])
def test_our_own_exp_and_log_are_accurate_at_every_size(every_operation, name, compiled):
    index, rng = list(OPERATIONS).index(name), np.random.default_rng(1)
    sizes = [0, 5e-324, 1e-310, 1, 709.7, 710, 745, 800, np.inf, np.nan]
    sizes += [*10 ** rng.uniform(-300, 300, 40), *rng.uniform(0, 3, 40), *rng.uniform(0, 700, 40)]
    for x in (sign * size for size in sizes for sign in (1, -1)):
        truth = evaluated(X, EXAMPLES[index], [x, 0, 0, 0])
        found = every_operation(index, [x, 0, 0, 0])[0]
        assert found == pytest.approx(truth, rel=2e-15, abs=1e-322), x


def symbolic_gradient(expression, point):
    symbols = [Symbol("", kind="real") for _ in point]
    expression = replacing({X: stack(symbols)})(expression)
    rows = Rows({symbol: np.array([x], float) for symbol, x in zip(symbols, point, strict=True)})
    slopes = (derivative(expression, symbol) for symbol in symbols)
    return [rows.value(slope)[0] if slope else 0.0 for slope in slopes]


@pytest.mark.parametrize("name", [name for name in OPERATIONS if name not in ONLY_IN_DENSITIES])
def test_each_symbolic_derivative(name):
    slopes = differences(lambda point: evaluated(X, example(name), point), POINT)
    assert symbolic_gradient(example(name), POINT) == pytest.approx(slopes, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("reduction", ["sum", "prod", "min", "max"])
@pytest.mark.parametrize("point", [POINT, [0.0, 1.7, 0.3, -0.8]])
def test_symbolic_derivatives_of_reductions(reduction, point):
    k = Symbol("")
    expression = reduce(reduction, (Loop(k, constant(0), constant(3)),), gather(X, [k]) * B)
    slopes = differences(lambda point: evaluated(X, expression, point), point)
    assert symbolic_gradient(expression, point) == pytest.approx(slopes, abs=1e-8)


GAPPY = Data("d", np.array([0.5, -1.0, 2.0, 0.0]), np.array([False, False, True, False]))


def random_expression(rng, depth, symbols=()):
    """Loops, branches and indices at random, with a fault here and there."""

    def part(*more):
        return random_expression(rng, depth - 1, symbols + more)

    def position():
        if symbols and rng.random() < 0.8:
            return symbols[rng.integers(len(symbols))] + int(rng.choice([0, 0, 0, 1]))
        if depth > 0 and rng.random() < 0.3:
            return apply("floor", 2.0 + part() / 1.77)
        return constant(rng.integers(4))

    k = Symbol("")
    match rng.integers(11) if depth > 0 else rng.choice([0, 0, 0, 0, 1]):
        case 0:
            return gather(X, [position()])
        case 1:
            return gather(GAPPY, [position()]) + 0.37
        case 2 | 3:
            return apply(rng.choice(["add", "mul"]), part(), part())
        case 4:
            return apply(rng.choice(["sin", "tanh", "sqrt", "softplus"]), part())
        case 5:
            inner = part()
            return select(inner > 0.01, apply("log", inner), part())
        case 6:
            test = apply(rng.choice(["and", "or"]), position() > 0, part() > 0.11)
            return switch(test + (part() < 0.23), [part(), part(), part()])
        case 7 | 8:
            plate = (Loop(k, constant(0), symbols[-1] + 1 if symbols else constant(3)),)
            plate += (Guard(apply("ne", k, 1)),) * int(rng.integers(2))
            return reduce(rng.choice(["sum", "sum", "max", "prod"]), plate, part(k))
        case 9:
            return check(part(), part() > -1.21, "")
    return gather(apply("softmax", build(4, part)), [position()])


@settings(max_examples=250, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_random_expressions_agree_with_the_evaluator_faults_and_all(seed):
    rng = np.random.default_rng(seed)
    expression, point = random_expression(rng, 4), rng.normal(0.5, 1, 4)
    value, gradient = differentiated(X, [expression])(0, point)
    assert value == pytest.approx(evaluated(X, expression, point), rel=1e-9)
    if value > -np.inf:
        slopes = differences(lambda point: evaluated(X, expression, point), point)
        assert gradient == pytest.approx(slopes, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("stray", [0.0, 0.1])
def test_a_singular_normal_has_its_density_on_its_subspace(stray):
    along = stack([A, B, C])
    covariance = build(3, lambda i: gather(along, [i]) * along)
    expression = apply("normal_log_density", D * along + constant([0, stray, 0]), covariance)
    assert differentiated(X, [expression])(0, POINT)[0] == pytest.approx(
        evaluated(X, expression, POINT)
    )


def test_a_guarded_fault_spoils_only_its_own_row():
    writer, k = Writer(), Symbol("")
    x, out = writer.window("given", 0, (3,)), writer.window("result", 0, (3,))
    with writer.rows((Loop(k, constant(0), constant(3)),)):
        logs = check(apply("log", gather(x, [k])), gather(x, [k]) < 5, "")
        writer.assign(gather(out, [k]), writer.guarded(logs))
    result = np.empty(3)
    assert writer.finish()(np.zeros(0), np.array([-1.0, 1.0, 7.0]), result) == 0
    assert result.tolist() == [-np.inf, 0, -np.inf]


def test_conditions_nested_past_the_limit_are_refused():
    expression = A
    for level in range(120):
        expression = select(level < B, expression, C)
    with pytest.raises(NotApplicable, match="nest too deeply"):
        differentiated(X, [expression])
