"""What a query returns."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats
from pgmlang.base.errors import Error, near_miss
from pgmlang.base.extras import optional
from pgmlang.graph.domain import State
from pgmlang.graph.queries import Target
from pgmlang.graph.variables import Axis

Quality: TypeAlias = Literal["exact", "approximate", "sampled"]
QUANTILES = 0.025, 0.5, 0.975


class Marginal:
    """One target's posterior, in its shape: `probs` has a last axis over `states`.

    In the answer to a batch, every array has a leading axis over rows.
    """

    __slots__ = ("_mean", "_sd", "axes", "covariance", "draws", "probs", "quantiles", "states")

    def __init__(
        self,
        axes: tuple[Axis, ...],
        states: Sequence[State] | None = None,
        probs: Floats | None = None,
        mean: Any = None,
        sd: Any = None,
        draws: Array | None = None,
        covariance: Floats | None = None,
        quantiles: Mapping[str, Any] | None = None,
    ) -> None:
        self.covariance = covariance  # over the last axis, for a vector state
        self.quantiles = quantiles  # by each of `QUANTILES`, as text
        self.axes = axes
        self.states = None if states is None else list(states)
        self.probs = probs
        self.draws = draws
        self._mean = mean
        self._sd = sd

    def _numeric_states(self) -> Floats | None:
        numeric = self.states and not isinstance(self.states[0], str)
        return np.array(self.states, np.float64) if numeric else None

    @property
    def mean(self) -> Any:
        """None if the states are labels."""
        numbers = self._numeric_states() if self._mean is None else None
        return self._mean if numbers is None or self.probs is None else self.probs @ numbers

    @property
    def sd(self) -> Any:
        numbers = self._numeric_states() if self._sd is None else None
        if numbers is None or self.probs is None:
            return self._sd
        return np.sqrt((self.probs * (numbers - np.expand_dims(self.mean, -1)) ** 2).sum(axis=-1))

    @property
    def labels(self) -> list[list[State] | None]:
        """For each axis, the states that index it, or None if it is counted from 0."""
        return [list(axis.labels.states) if axis.labels else None for axis in self.axes]

    def arrays(self) -> dict[str, Any]:
        """The values that were computed, by their names in `to_dict`."""
        found = {"probs": self.probs, "mean": self._mean, "sd": self._sd, "draws": self.draws}
        return _present(found | {"covariance": self.covariance, "quantiles": self.quantiles})

    def to_frame(self) -> Any:
        """A pandas frame with a row for each element, and a column for each state or moment."""
        pd = optional("pandas", "to_frame()")
        table = np.stack([self.mean, self.sd], -1) if self.probs is None else self.probs
        columns = ["mean", "sd"] if self.probs is None else self.states
        batch = [range(rows) for rows in table.shape[: -1 - len(self.axes)]]
        levels = batch + [a.labels.states if a.labels else range(a.size) for a in self.axes]
        index = pd.MultiIndex.from_product(levels) if levels[1:] else next(iter(levels), None)
        return pd.DataFrame(table.reshape(-1, table.shape[-1]), index=index, columns=columns)

    def __repr__(self) -> str:
        states = {} if self.states is None else {"states": self.states}
        return f"Marginal({', '.join(f'{k}={v}' for k, v in (states | self.arrays()).items())})"


class Marginals(Mapping[str, Marginal]):
    """Marginals that are cut from the results only when someone asks for them."""

    def __init__(
        self, targets: Callable[[], Mapping[str, Target]], read: Callable[[Target], Marginal]
    ) -> None:
        self._find_targets = targets
        self._read = read

    @cached_property
    def _targets(self) -> Mapping[str, Target]:
        return self._find_targets()

    def __getitem__(self, name: str) -> Marginal:
        return self._read(self._targets[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._targets)

    def __len__(self) -> int:
        return len(self._targets)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@dataclass
class Joint:
    """`probs`, with an axis over the `states` of each of `variables`; or else two moments."""

    variables: list[str]
    states: list[list[State]] | None = None
    probs: Floats | None = None
    mean: Floats | None = None
    covariance: Floats | None = None

    def arrays(self) -> dict[str, Any]:
        return _present({"probs": self.probs, "mean": self.mean, "covariance": self.covariance})


def _present(named: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in named.items() if value is not None}


class UnknownName(Error, KeyError):
    """An answer was asked for a name that it does not hold."""


@dataclass(repr=False)
class Answer:
    """The answer to one query. Whatever the question does not yield is None.

    For a batch, `possible` has a flag for each row, and every value gains a leading row axis. An
    impossible row holds NaN, or None among labels, and `null` in `to_dict`.
    """

    quality: Quality = "exact"
    converged: bool = True
    marginals: Mapping[str, Marginal] | None = None
    joint: Joint | None = None
    value: Any = None
    assignment: dict[str, Any] | None = None
    log_score: Any = None
    draws: dict[str, Array] | None = None
    parameters: dict[str, Any] | None = None
    log_evidence: Any = None
    bounds: Any = None
    possible: Bools | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
    name: str | None = None
    query: str = ""
    algorithms: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> Any:
        """A target's `Marginal`, or for `map` and `fit` its value."""
        held = self.marginals or self.assignment or self.parameters or {}
        try:
            return held[name]
        except KeyError:
            hint = near_miss(name, held) or "what is wholly observed is left out unless named"
            raise UnknownName(f"the answer holds no '{name}'", hint=hint) from None

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, numbers and text, with None for whatever is not finite."""

        def plain(value: Any) -> Any:
            return _plain_rows(value, self.possible)

        def block(part: Marginal | Joint) -> dict[str, Any]:
            return {key: plain(value) for key, value in part.arrays().items() if key != "draws"}

        found: dict[str, Any] = {
            key: getattr(self, key)
            for key in ("name", "query", "algorithms", "quality", "converged")
        }
        if self.possible is not None:
            found["possible"] = self.possible.tolist()
        if self.marginals is not None and self.draws is None:
            found["marginals"] = {
                name: ({} if marginal.states is None else {"states": _plain(marginal.states)})
                | block(marginal)
                | ({"axes": marginal.labels} if marginal.axes else {})
                for name, marginal in self.marginals.items()
            }
        if joint := self.joint:
            found["joint"] = _present(
                {"variables": joint.variables, "states": _plain(joint.states)}
            )
            found["joint"] |= block(joint)
        for key in ("assignment", "draws", "parameters"):
            if (named := getattr(self, key)) is not None:
                found[key] = {name: plain(value) for name, value in named.items()}
        for key in ("value", "log_score", "log_evidence", "bounds"):
            if getattr(self, key) is not None:
                found[key] = plain(getattr(self, key))
        return found | {"diagnostics": _plain(self.diagnostics)}

    def to_arviz(self) -> Any:
        """The targets' draws, chain by chain, as ArviZ holds a posterior."""
        arviz = optional("arviz", "to_arviz()")
        marginals = dict(self.marginals or {})
        kept = {name: m.draws for name, m in marginals.items() if m.draws is not None}
        if self.possible is not None or not kept or len(kept) < len(marginals):
            hint = "ask sample(...) for one set of evidence, which keeps every draw"
            raise Error(f"the answer to {self.query} holds no draws of some targets", hint=hint)
        chains = self.diagnostics.get("chains", 1)
        chains = 1 if len(next(iter(kept.values()))) % chains else chains
        posterior = {name: d.reshape(chains, -1, *d.shape[1:]) for name, d in kept.items()}
        dims = {name: [f"{name}_{k}" for k in range(d.ndim - 1)] for name, d in kept.items()}
        coords = {
            dim: labels
            for name in kept
            for dim, labels in zip(dims[name], marginals[name].labels, strict=True)
            if labels
        }
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=posterior, coords=coords, dims=dims)
        return arviz.from_dict({"posterior": posterior}, coords=coords, dims=dims)

    def __repr__(self) -> str:
        return f"<Answer to {self.query}: {self.quality}, by {', '.join(self.algorithms)}>"


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            value = np.where(np.isfinite(value), value.astype(object), np.array(None))
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _plain_rows(value: Any, possible: Bools | None) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain_rows(item, possible) for key, item in value.items()}
    rows = _plain(value)
    if possible is None or possible.all():
        return rows
    return [row if flag else None for row, flag in zip(rows, possible, strict=True)]


def combine_answers(answers: Sequence[Answer], merge: Callable[[list[Any]], Any]) -> Answer:
    """An answer like the first, in which each array is `merge` of that array in every one."""
    draws_axis = int(answers[0].possible is not None)

    def merged(parts: list[Any]) -> Any:
        first = parts[0]
        if isinstance(first, Marginal | Joint):
            arrays = merged(_thinned([part.arrays() for part in parts], draws_axis))
            if isinstance(first, Joint):
                return replace(first, **arrays)
            return Marginal(first.axes, first.states, **arrays)
        if isinstance(first, Mapping):
            # Different algorithms may have answered, and only some give quantiles.
            shared = (key for key in first if all(key in part for part in parts))
            return {key: merged([part[key] for part in parts]) for key in shared}
        return None if any(part is None for part in parts) else merge(parts)

    whole = ("quality", "converged", "diagnostics", "name", "query", "algorithms")
    arrays = (entry.name for entry in fields(Answer) if entry.name not in whole)
    return replace(
        answers[0],
        quality=worst_quality(answer.quality for answer in answers),
        converged=all(answer.converged for answer in answers),
        algorithms=list(dict.fromkeys(name for answer in answers for name in answer.algorithms)),
        **{key: merged([getattr(answer, key) for answer in answers]) for key in arrays},
    )


def _thinned(parts: list[dict[str, Any]], axis: int) -> list[dict[str, Any]]:
    """With as many draws each as the fewest, since some rows' chains run for longer."""
    if any(part.get("draws") is None for part in parts):
        return parts
    counts = [part["draws"].shape[axis] for part in parts]
    fewest = min(counts)
    kept = (np.arange(fewest) * count // max(fewest, 1) for count in counts)
    return [p | {"draws": p["draws"].take(at, axis)} for p, at in zip(parts, kept, strict=True)]


def worst_quality(qualities: Iterable[Quality]) -> Quality:
    return max(qualities, key=("exact", "approximate", "sampled").index)


def blank_rows(array: Array, possible: Bools) -> Array:
    """The array with nothing that looks like a result in the rows that are not possible."""
    if possible.all():
        return array
    blanked = array.astype(np.float64 if array.dtype.kind == "f" else object)
    blanked[~possible] = None
    return blanked


def stack_rows(answers: Sequence[Answer | None]) -> Answer:
    """The answer to a batch from those to its rows, with None for an impossible one."""
    possible = np.array([answer is not None for answer in answers], bool)
    found = [answer for answer in answers if answer is not None]
    if not found:
        return Answer(possible=possible)
    nearest = np.maximum(possible.cumsum() - 1, 0)

    def merge(parts: list[Any]) -> Array:
        rows = np.array(parts, object if isinstance(parts[0], str) else None)
        return blank_rows(rows[nearest], possible)

    return replace(combine_answers(found, merge), possible=possible)
