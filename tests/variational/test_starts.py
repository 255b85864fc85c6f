"""A start must not decide what the data should."""

import numpy as np

import pgmlang

TOPICS = """
data word[D, L]: 0..<300
var topic[16, 300]: simplex ~ Dirichlet(0.1 * ones(300))
var mix[D, 16]: simplex ~ Dirichlet(0.1 * ones(16))
var z[D, L]: 0..<16
for d in 0..<D, n in 0..<L {
  z[d, n] ~ Categorical(mix[d])
  word[d, n] ~ Categorical(topic[z[d, n]])
}
"""


def test_one_start_finds_the_topics_that_made_the_words():
    generator = np.random.default_rng(0)
    topics = generator.dirichlet(np.full(300, 0.1), 16)
    shares = generator.dirichlet(np.full(16, 0.1), 600) @ topics
    words = [generator.choice(300, 60, p=row) for row in shares]
    model = pgmlang.loads(TOPICS, {"word": words})
    found = model.query("marginal(topic)", using="vmp(restarts = 0)", seed=1)["topic"].mean
    distances = np.abs(topics[:, None] - found).sum(axis=2) / 2
    assert distances.min(axis=1).mean() < 0.2
