"""dynamax's filters, compiled by JAX beforehand. Each function gives a result and its seconds."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.harness import best_seconds


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    import jax

    compiled = jax.jit(function)

    def run() -> Any:
        return jax.block_until_ready(compiled(*arguments))

    return run(), best_seconds(run)


def _numpy() -> Any:
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax.numpy


def _hidden_markov(data: dict[str, Any]) -> tuple[Any, Any, Any, Any]:
    """The model, its params, their properties and the readings."""
    array = _numpy().asarray
    from dynamax.hidden_markov_model import CategoricalHMM, DiagonalGaussianHMM

    states = len(data["start"])
    chain = {"initial_probs": array(data["start"]), "transition_matrix": array(data["move"])}
    flat = {"initial_probs_concentration": 1.0, "transition_matrix_concentration": 1.0}
    if "emit" in data:
        emit = array(data["emit"])[:, None]
        model = CategoricalHMM(states, 1, emit.shape[2], emission_prior_concentration=1.0, **flat)
        start = model.initialize(**chain, emission_probs=emit)
    else:
        model = DiagonalGaussianHMM(states, 1, **flat)
        mean, sd = array(data["mean"])[:, None], array(data["sd"])[:, None]
        start = model.initialize(**chain, emission_means=mean, emission_scale_diags=sd)
    return model, *start, array(data["y"])[:, None]


def smoothed(data: dict[str, Any]) -> tuple[np.ndarray, float]:
    model, params, _, readings = _hidden_markov(data)
    return _timed(lambda *given: model.smoother(*given).smoothed_probs, params, readings)


def transitions_after_one_step(data: dict[str, Any]) -> tuple[np.ndarray, float]:
    import jax

    model, params, properties, readings = _hidden_markov(data)
    state = model.initialize_m_step_state(params, properties)

    def step(params: Any, readings: Any) -> Any:
        sums, _ = jax.vmap(lambda own: model.e_step(params, own))(readings[None])
        return model.m_step(params, properties, sums, state)[0]

    learnt, seconds = _timed(step, params, readings)
    return learnt.transitions.transition_matrix, seconds


def radar_means(name: str, data: dict[str, np.ndarray]) -> tuple[np.ndarray, float]:
    jnp = _numpy()
    from dynamax import nonlinear_gaussian_ssm as filters

    def polar(state: Any) -> Any:
        east, north = state[:2] + 100
        return jnp.array([jnp.hypot(east, north), jnp.arctan2(north, east)])

    motion, shake, blur, echoes = (jnp.asarray(data[key]) for key in ("A", "Q", "R", "echo"))
    params = filters.ParamsNLGSSM(jnp.zeros(4), jnp.eye(4), motion.__matmul__, shake, polar, blur)

    def run(echoes: Any) -> Any:
        if name == "ekf":
            found = filters.extended_kalman_filter(params, echoes)
        else:
            found = filters.unscented_kalman_filter(params, echoes, filters.UKFHyperParams())
        return found.filtered_means, found.filtered_covariances

    (means, _), seconds = _timed(run, echoes)
    return means, seconds


def switching_means(data: dict[str, np.ndarray], particles: int) -> tuple[np.ndarray, float]:
    """Only the loop over time is timed, since the start is drawn one particle at a time."""
    jnp = _numpy()
    from dynamax.slds import inference
    from jax import lax

    move = jnp.array([[0.9, 0.1], [0.2, 0.8]])
    modes = inference.DiscreteParamsSLDS(move[0], move, move)
    start, motion = (
        (jnp.array([0.0, 0, 2, 0]), jnp.eye(4)),
        map(jnp.asarray, (data["A"], data["Q"])),
    )
    reading = jnp.eye(2, 4), 0.25 * jnp.eye(2)
    linear = inference.LGParamsSLDS(*start, *motion, None, None, *reading, None, None)
    params = inference.ParamsSLDS(modes, linear).initialize(2, 4, 2)
    with patch.object(lax, "scan", lambda *loop: (None, loop)):
        step, cloud, times = inference.rbpfilter(particles, params, jnp.asarray(data["y"]))
    found, seconds = _timed(lambda cloud: lax.scan(step, cloud, times)[1], cloud)
    return np.einsum("tp,tpd->td", found["weights"], found["means"]), seconds
