"""Random Bayesian networks with awkward names."""

import numpy as np
from hypothesis import strategies as st

from pgmlang.formats.networks.network import Network
from pgmlang.graph.domain import Domain

AWKWARD = [
    *["if", "match", "true", "false", "_", "pi", "min", "Categorical", "leak", "var", "type"],
    *["query", "factor", "given", "do", "YesNo", "yes", "no", "property", "table", "default"],
    *["node", "potential", "decision", "0", "1", "1.0", "-1", "1e3", "<5", "12+", "a/b", "a//b"],
    *["é", "größe", "名前", "ﬁ", "x²", "a.b", "a[0]", "x0", "a&b", "]]>", "#", "a\\", "`", "NA"],
]
SPACED = [
    "Age > 65",
    "a, b",
    "(x)",
    "{y}",
    "a;b",
    "a|b",
    '"q"',
    "50%",
    "/* c */",
    "a\xa0b",
    "k=v",
    "&amp;",
]


def labels(spaced):
    letters = "ab1_.-+<é" + (" \"\\`,;(){}|%#/*&'" if spaced else "")
    made_up = st.text(letters, min_size=1, max_size=5).filter(lambda text: text == text.strip())
    return st.sampled_from(AWKWARD + SPACED * spaced) | made_up


@st.composite
def networks(draw, spaced_names):
    """Zeros and repeated rows are common, and parents may come after their children."""
    names = draw(st.lists(labels(spaced_names), min_size=1, max_size=5, unique=True))
    states = st.lists(labels(True), min_size=1, max_size=3, unique=True) | st.just(["yes", "no"])
    domains = [Domain("labels", tuple(draw(states))) for _ in names]
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    order, scopes, tables = rng.permutation(len(names)).tolist(), [], []
    for child, domain in enumerate(domains):
        earlier, size = order[: order.index(child)], len(domain.states)
        parents = rng.permutation(earlier)[: rng.integers(4)].tolist()
        shape = [len(domains[parent].states) for parent in parents]
        choices = np.vstack([np.eye(size), rng.dirichlet(np.full(size, 0.3), 6)])
        few = [choices[:size], choices[-2:], choices][rng.integers(3)]
        scopes.append([*parents, child])
        tables.append(few[rng.integers(len(few), size=shape)])
    return Network.of("random", "bayesian", names, domains, scopes, tables)


def by_name(network):
    """Each variable's states, its parents' names and its rows."""
    return {
        name: (
            network.labels(variable),
            [network.names[parent] for parent in network.parents(variable)],
            network.rows(variable).tolist(),
        )
        for variable, name in enumerate(network.names)
    }
