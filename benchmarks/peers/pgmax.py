"""PGMax's belief propagation on a grid, in its own float32."""

from functools import partial

import numpy as np

from benchmarks.harness import best_seconds


def grid_beliefs(
    cost: np.ndarray, pair: np.ndarray, temperature: float, sweeps: int
) -> tuple[np.ndarray, float]:
    """The beliefs after some sweeps, and the seconds of one. A temperature of 0 maximises."""
    import jax
    from jax.extend import backend
    from pgmax import fgraph, fgroup, infer, vgroup

    jax.config.update("jax_enable_x64", False)
    jax.lib.xla_bridge = backend  # where PGMax looks for it
    height, width, labels = cost.shape
    pixels = vgroup.NDVarArray(num_states=labels, shape=(height, width))
    places = list(np.ndindex(height, width))
    edges = [[pixels[i, j], pixels[i - 1, j]] for i, j in places if i]
    edges += [[pixels[i, j], pixels[i, j - 1]] for i, j in places if j]
    graph = fgraph.FactorGraph(pixels)
    graph.add_factors(fgroup.PairwiseFactorGroup(edges, log_potential_matrix=-pair))
    engine = infer.build_inferer(graph.bp_state, backend="bp")
    start = engine.init(evidence_updates={pixels: -cost})
    run = jax.jit(partial(engine.run, num_iters=sweeps, temperature=temperature))
    beliefs = infer.get_marginals(engine.get_beliefs(run(start)))[pixels]
    return np.asarray(beliefs), best_seconds(lambda: jax.block_until_ready(run(start))) / sweeps
