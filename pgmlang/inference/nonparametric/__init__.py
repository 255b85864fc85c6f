"""Non-parametric belief propagation: messages that are sets of particles."""

from pgmlang.inference.algorithm import Algorithm, Option, Records, lazily

APPROXIMATE: Records = (
    Algorithm(
        "nbp",
        "Hybrid",
        "continuous numbers and short vectors, linked a few at a time",
        "sampled: keeps several modes; on a graph with loops, also biased as bp is",
        frozenset({"marginal"}),
        lazily(f"{__name__}.step", "propose"),
        (
            Option("particles", int, 1000, "for each variable", 50, 100_000),
            Option("iterations", int, 12, "sweeps; the later half make the answer", 4),
        ),
        reads="graph",
    ),
)
