"""Learning the values of params."""

from pgmlang.inference.algorithm import Algorithm, Option, Records, lazily

OPTIONS = (
    Option("iterations", int, 10_000, "the most E-steps from one start", 1),
    Option("tolerance", float, 1e-11, "stop when the objective gains less than this share", 0),
    Option("restarts", int, None, "random starts beyond the first; by default 9 or none", 0, 1e5),
    Option(
        "acceleration",
        str,
        "auto",
        "auto extrapolates, and follows gradients if that is slow",
        choices=("auto", "none", "extrapolation", "conjugate_gradient"),
    ),
    Option("annealing", int, 0, "stages in which the posterior is softened at first", 0, 1e4),
    Option("resampling", int, 0, "tries at leaving an optimum by reweighting the data", 0, 1e5),
    Option(
        "updates",
        str,
        "batch",
        "incremental and online take an M-step after each of the batches",
        choices=("batch", "incremental", "online"),
    ),
    Option("batches", int, 10, "how many parts the cases are dealt into", 2, 1e4),
    Option(
        "assignments",
        str,
        "soft",
        "hard takes the likeliest hidden states, as k-means does",
        choices=("soft", "hard"),
    ),
    Option("pseudo_counts", float, 0.0, "added to each entry of a network file's tables", 0, 1e100),
)

DEFAULTS: Records = (
    Algorithm(
        "em",
        "Learning",
        "params, when the hidden variables can be summed out exactly",
        "the objective never falls; it ends at a peak, which may be a local one",
        frozenset({"fit"}),
        lazily(f"{__name__}.step", "propose"),
        OPTIONS,
        reads="graph",
    ),
)
