"""A small model and question for each family of algorithms."""

LOOP = """data pull[N]: real = [0.1, -0.3, 0.5, 0.2]
var x[N]: bool
for i in 0..<N { energy pull[i] * x[i] + 0.4 * (x[i] != x[(i + 1) % N]) }
seen ~ Bernoulli(0.2 + 0.6 * x[0])"""
SERIES = """data y[T]: real = [0.5, -0.2, 1.1]
var on[T]: bool
var x[T]: real
on[0] ~ Bernoulli(0.5)
x[0] ~ Normal(0, 1)
for t in 1..<T {
  on[t] ~ Bernoulli(0.2 + 0.6 * on[t-1])
  x[t] ~ Normal(x[t-1] + on[t], 1)
}
y ~ Normal(x, 1)"""
LEVEL = SERIES.replace(" + on[t]", "").replace("on[0] ~", "on ~").replace("on[t] ~", "#")
REGIME = """data y[T]: real = [0.5, -0.2, 1.1]
var x[T]: bool
x[0] ~ Bernoulli(0.5)
for t in 1..<T { x[t] ~ Bernoulli(0.2 + 0.6 * x[t-1]) }
y ~ Normal(x, 1)"""
PROBIT = """x ~ Normal(0, 1)
z ~ Normal(x, 1)
seen ~ Bernoulli(normal_cdf(z))"""
SPREAD = """data y[3]: real = [0.5, -0.2, 1.1]
x ~ Normal(0, 1)
tau ~ Gamma(2, 2)
y ~ Normal(x, precision = tau)"""
MIXTURE = """data y[N]: real = [0.5, -0.2, 4.1, 3.8]
param x: real = 2
var z[N]: bool ~ Bernoulli(0.5)
y ~ Normal(x * z, 1)"""

_SEEN, _DRAWS = "marginal(x) given seen = true", "(draws = 40, warmup = 10, chains = 2)"
QUESTIONS = {
    "junction_tree": (LOOP, _SEEN),
    "conditioning": (LOOP, _SEEN),
    "bp": (LOOP, _SEEN),
    "mean_field": (LOOP, _SEEN),
    "trws": (LOOP, "map()"),
    "branch_and_bound": (LOOP, "map()"),
    "gibbs" + _DRAWS: (LOOP, _SEEN),
    "forward_backward": (REGIME, "marginal(x)"),
    "kalman": (LEVEL, "marginal(x)"),
    "gaussian": (LEVEL, "marginal(x)"),
    "ukf": (LEVEL, "filter(x)"),
    "moment_matching": (SERIES, "filter(x)"),
    "particle_filter(particles = 20)": (SERIES, "filter(x)"),
    "rbpf(particles = 20)": (SERIES, "filter(x)"),
    "collapsed_gibbs" + _DRAWS: (SERIES, "marginal(x)"),
    "ep": (PROBIT, _SEEN),
    "importance(draws = 50)": (PROBIT, _SEEN),
    "hmc" + _DRAWS: (SPREAD, "marginal(x)"),
    "vmp": (SPREAD, "marginal(x)"),
    "em": (MIXTURE, "fit()"),
}
