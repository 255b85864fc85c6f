"""Each module here has `BENCHMARKS`: a name, and a function from `Inputs` to its rows."""

SECTIONS = {
    "Exact, finite": ("marginals", "search", "limits"),
    "Approximate, finite": ("messages", "gibbs", "cuts"),
    "Sequences and Gaussians": ("chains", "gaussian", "nonlinear", "streams"),
    "Sampling": ("sampling", "particles", "collapsed"),
    "Learning": ("learning", "variational", "expectation"),
    "The planner's choice": ("planner",),
    "Growth and the first run": ("growth",),
}
