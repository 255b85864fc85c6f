"""Conjugate programs over the vector and matrix distributions, with their truth in closed form."""

import numpy as np
from scipy import special, stats

from tests.continuous.terms import literal


def _log_beta(alpha):
    return special.gammaln(alpha).sum() - special.gammaln(alpha.sum())


def _shares(generator, logits):
    alpha, counts = generator.uniform(0.4, 3, 3), generator.multinomial(9, [0.2, 0.3, 0.5])
    law = f"Multinomial(9, {'logits = log(p)' if logits else 'p'})"
    text = (
        f"p ~ Dirichlet({literal(alpha.tolist())})\ndata y[3]: int = {counts.tolist()}\ny ~ {law}"
    )
    orders = special.gammaln(10) - special.gammaln(counts + 1).sum()
    posterior = stats.dirichlet(alpha + counts)
    evidence = orders + _log_beta(alpha + counts) - _log_beta(alpha)
    return text, "p[0]", posterior.mean()[0], posterior.var()[0], evidence


def _partly_known_shares(generator, _):
    alpha, counts = generator.uniform(0.8, 3, 4), generator.multinomial(9, [0.25] * 4)
    text = f"p ~ Dirichlet({literal(alpha.tolist())})\ndata y[4]: int = {counts.tolist()}"
    text += "\ny ~ Multinomial(9, p)\nobserve p[1] = 0.3"
    after, rest = alpha + counts, [0, 2, 3]
    posterior = stats.dirichlet(after[rest])
    evidence = special.gammaln(10) - special.gammaln(counts + 1).sum() + _log_beta(after)
    evidence += stats.beta(after[1], after[rest].sum()).logpdf(0.3) - _log_beta(alpha)
    return text, "p[0]", 0.7 * posterior.mean()[0], 0.49 * posterior.var()[0], evidence


def _spread(generator, inverse):
    scale, df = np.array([[2, 0.6], [0.6, 1]]), float(generator.uniform(7, 10))
    rows = generator.normal(size=(5, 2))
    stated = literal((scale if inverse else np.linalg.inv(scale)).tolist())
    text = f"S ~ {'Inverse' * inverse}Wishart({df}, {stated})\ndata y[5, 2]: real = {rows.tolist()}"
    text += f"\nfor i in 0..<5 {{ y[i] ~ MvNormal(zeros(2), {'precision = ' * (not inverse)}S) }}"
    after = scale + rows.T @ rows
    posterior = (
        stats.invwishart(df + 5, after) if inverse else stats.wishart(df + 5, np.linalg.inv(after))
    )
    evidence = special.multigammaln((df + 5) / 2, 2) - special.multigammaln(df / 2, 2)
    evidence += (df * np.log(np.linalg.det(scale)) - (df + 5) * np.log(np.linalg.det(after))) / 2
    return (
        text,
        "S[0, 1]",
        posterior.mean()[0, 1],
        posterior.var()[0, 1],
        evidence - 5 * np.log(np.pi),
    )


def _mean_and_precision(generator, far):
    """With `far`, the data are a million from zero and a thousandth apart."""
    centre, unit = (1e6, 1e-3) if far else (0.0, 1.0)
    values = centre + unit * generator.normal(1, 1, 6)
    text = f"tau ~ Gamma(3, {2 * unit**2})\nmu ~ Normal({centre}, precision = tau / 2)"
    text += f"\ndata y[6]: real = {values.tolist()}\ny ~ Normal(mu, precision = tau)"
    gaps = values - centre
    rate = 2 * unit**2 + (gaps @ gaps - gaps.sum() ** 2 / 6.5) / 2
    evidence = stats.multivariate_t(shape=2 * unit**2 / 3 * (np.eye(6) + 2), df=6).logpdf(gaps)
    return text, "mu", centre + gaps.sum() / 6.5, rate / 5 / 6.5, evidence


def _rates(generator, rare):
    shape, exposure = (0.2, 1e-3) if rare else (2.0, 1e4)
    counts = generator.poisson(exposure * generator.uniform(0.5, 2), 4)
    text = (
        f"r ~ Gamma({shape}, 1.5)\ndata y[4]: int = {counts.tolist()}\ny ~ Poisson({exposure} * r)"
    )
    after, rate = shape + counts.sum(), 1.5 + 4 * exposure
    evidence = (counts * np.log(exposure) - special.gammaln(counts + 1)).sum() + shape * np.log(1.5)
    evidence += special.gammaln(after) - special.gammaln(shape) - after * np.log(rate)
    return text, "r", after / rate, after / rate**2, evidence


FORMS = _shares, _spread, _mean_and_precision, _rates, _partly_known_shares


class Program:
    """`sample` changes only the numbers."""

    def __init__(self, seed, sample=0):
        form, variant = FORMS[seed % len(FORMS)], seed // len(FORMS) % 2
        made = form(np.random.default_rng([seed, sample]), variant)
        self.text, target, mean, variance, evidence = made
        self.truth = {target: (mean, variance**0.5, 0.0), "log_evidence": (evidence, 1.0, 0.0)}
