"""How far a sampled answer is from the truth, in units of the error that it states."""

import pgmlang

CHAINS = "hmc", "gibbs", "metropolis", "collapsed_gibbs", "variational_mcmc", "data_driven_mcmc"
WEIGHTED = "importance", "likelihood_weighting"
PARTICLES = "particle_filter", "rbpf", "unscented_particle_filter"


def scores(program, using, seed):
    """For each target and the log evidence: the gap over its stated error, beyond the truth's own.

    An exact answer states none, and nor does a bound once it is on the wrong side.
    """
    model = pgmlang.loads(program.text)
    targets = sorted(program.truth.keys() - {"log_evidence"})
    questions = [f"marginal({target})" for target in targets]
    for question in questions + ["evidence()"] * (not targets and using not in CHAINS):
        answer = model.query(
            f"{question} {getattr(program, 'clauses', '')}", using=using, seed=seed
        )
        found = {name: marginal.mean for name, marginal in (answer.marginals or {}).items()}
        if answer.log_evidence is not None and question == [*questions, question][0]:
            found["log_evidence"] = answer.log_evidence
        for name, value in found.items():
            true, sd, slack = program.truth[name]
            if (error := _stated_error(answer, name, sd, value > true)) is not None:
                yield name, answer, (value - true) / (error**2 + slack**2 + (1e-9 * sd) ** 2) ** 0.5


def _stated_error(answer, name, sd, above):
    if answer.quality == "approximate":
        return 0.0 if name == "log_evidence" and answer.bounds and above else None
    if answer.quality == "exact":
        return 0.0
    stated = answer.diagnostics
    if name == "log_evidence":
        return stated["log_evidence_error"]
    if "mcse" in stated and answer[name].probs is None:
        return stated["mcse"]
    return sd / stated.get("ess", stated.get("ess_bulk")) ** 0.5
