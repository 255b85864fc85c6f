"""Every method against enumeration, on small random fields."""

import itertools

import numpy as np
import pytest

import pgmlang

MODEL = """
data own[N, L]: real
data table[E, L, L]: real
data ends[E, 2]: 0..<N
var x[N]: 0..<L
for i in 0..<N { factor own[i, x[i]] }
for e in 0..<E { factor table[e, x[ends[e, 0]], x[ends[e, 1]]] }
"""


class Case:
    def __init__(self, seed, kind, nodes=6, states=3, zeros=0.0):
        random = np.random.default_rng(seed)
        pairs = np.array(list(itertools.permutations(range(nodes), 2)))
        self.ends = pairs[random.choice(len(pairs), 2 * nodes, replace=False)]
        self.own = np.where(random.random((nodes, states)) < zeros, np.inf, 0)
        self.own += random.normal(size=(nodes, states))
        self.tables = np.array([kind(random, states) for _ in self.ends])
        self.all = np.array(list(itertools.product(range(states), repeat=nodes)))

    def energy(self, x):
        own = self.own[np.arange(len(self.own)), x].sum(-1)
        ones, twos = x[..., self.ends[:, 0]], x[..., self.ends[:, 1]]
        return own + self.tables[np.arange(len(self.ends)), ones, twos].sum(-1)

    def ask(self, using, given=None):
        data = {"own": np.exp(-self.own), "table": np.exp(-self.tables), "ends": self.ends}
        answer = pgmlang.loads(MODEL, data).query("map()", given, using=using, seed=0)
        assert answer.log_score == pytest.approx(-self.energy(answer["x"]))
        return answer

    def least(self, allowed=True):
        return np.where(allowed, self.energy(self.all), np.inf).min()


def distances(states):
    return np.abs(np.subtract.outer(range(states), range(states)))


def tilted(random, table):
    return table + random.normal(size=len(table)) + random.normal(size=(len(table), 1))


def convex(random, states):
    return tilted(random, random.random() * distances(states) ** random.choice([1, 2]))


def implication(random, states):
    table = convex(random, states)
    table[tuple(random.permutation(2))] += np.inf if random.random() < 0.3 else 0
    return table


def metric(random, states):
    return tilted(random, random.random() * np.minimum(distances(states), random.integers(1, 3)))


def semi_metric(random, states):
    return random.random() * np.minimum(distances(states) ** 2, 5)


def anything(random, states):
    return np.where(
        random.random((states, states)) < 0.05, np.inf, random.normal(size=(states,) * 2)
    )


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("kind", "nodes", "states"), [(implication, 10, 2), (convex, 5, 4)])
def test_a_cut_is_exact_in_any_order_of_states(seed, kind, nodes, states):
    case = Case(seed, kind, nodes, states, zeros=0.1)
    for node in range(0, nodes, 3):
        first, second = (case.ends == node).T
        case.tables[first], case.tables[second] = (
            case.tables[first, ::-1],
            case.tables[second, :, ::-1],
        )
    least = case.least(case.all[:, 1] == 1)
    if least == np.inf:
        with pytest.raises(pgmlang.ImpossibleEvidence):
            case.ask("graph_cut", {"x[1]": 1})
    else:
        answer = case.ask("graph_cut", {"x[1]": 1})
        assert (answer.quality, answer.log_score) == ("exact", pytest.approx(-least))


@pytest.mark.parametrize("seed", range(12))
def test_no_expansion_improves_an_expansion_and_its_bound_holds(seed):
    case = Case(seed, metric, states=4)
    answer = case.ask("alpha_expansion")
    for alpha in range(4):
        moves = ((case.all == answer["x"]) | (case.all == alpha)).all(axis=1)
        assert case.least(moves) == pytest.approx(-answer.log_score)
    assert -case.least() <= answer.bounds[1] + 1e-9 < np.inf


@pytest.mark.parametrize("seed", range(12))
def test_no_swap_improves_a_swap(seed):
    case = Case(seed, semi_metric, states=4)
    answer = case.ask("alpha_beta_swap")
    for pair in itertools.combinations(range(4), 2):
        swapped = np.isin(case.all, pair) & np.isin(answer["x"], pair)
        moves = ((case.all == answer["x"]) | swapped).all(axis=1)
        assert case.least(moves) == pytest.approx(-answer.log_score)


@pytest.mark.parametrize("seed", range(12))
def test_the_dual_bounds_the_best_score(seed):
    case = Case(seed, anything)
    answer = case.ask("trws")
    assert answer.bounds[0] - 1e-9 <= -case.least() <= answer.bounds[1] + 1e-9
    assert (answer.quality == "exact") == (answer.bounds[0] == answer.bounds[1])


@pytest.mark.parametrize("seed", range(6))
def test_no_single_change_improves_icm_and_annealing_is_no_worse(seed):
    case = Case(seed, lambda random, states: random.normal(size=(states, states)))
    answer = case.ask("icm")
    near = (case.all != answer["x"]).sum(axis=1) <= 1
    assert case.least(near) == pytest.approx(-answer.log_score)
    assert case.ask("annealing(iterations = 100)").log_score >= answer.log_score - 1e-9


@pytest.mark.parametrize("seed", range(30))
def test_a_pair_that_forbids_whole_rows_or_columns(seed):
    random = np.random.default_rng(seed)
    own, pair = random.normal(0, 2, (3, 2)), random.normal(0, 3, (2, 2))
    allowed = np.outer(*np.array([[1, 0], [0, 1], [1, 1]])[[seed % 2, seed % 3]])
    allowed = allowed.T if seed % 5 < 2 else allowed
    text = """
    data own[3, 2]: real
    data weight[2, 2]: real
    var x[3]: 0..1
    for i in 0..<3 { energy own[i, x[i]] }
    factor weight[x[0], x[1]]
    energy 1.5 * (x[1] != x[2])
    """
    model = pgmlang.loads(text, {"own": own, "weight": allowed * np.exp(-pair)})
    least = min(
        own[range(3), x].sum() + pair[x[:2]] + 1.5 * (x[1] != x[2])
        for x in np.ndindex(2, 2, 2)
        if allowed[x[:2]]
    )
    assert model.query("map()", using="graph_cut").log_score == pytest.approx(-least)
