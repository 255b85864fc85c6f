"""Why a target's posterior is what it is, and what to observe next."""

from dataclasses import asdict, dataclass
from typing import Any

from pgmlang.graph.domain import State, spell
from pgmlang.report.text import bar, columns, probability

_MOST_SHOWN = 15


@dataclass(frozen=True)
class Influence:
    """`shift` is the total variation between the posterior and the one `without` this."""

    variable: str
    value: State
    shift: float
    without: list[float]


@dataclass(frozen=True)
class Information:
    """The mutual information of an unobserved variable and the target, given the evidence."""

    variable: str
    bits: float


@dataclass(frozen=True)
class Explanation:
    """Both lists have the largest first."""

    target: str
    states: list[State]
    probs: list[float]
    entropy_bits: float
    observations: list[Influence]
    candidates: list[Information]
    quality: str
    converged: bool

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _tables(self) -> list[tuple[str, list[list[Any]]]]:
        likeliest = max(range(len(self.probs)), key=self.probs.__getitem__)
        state = spell(self.states[likeliest])
        posterior = [
            [spell(s), probability(p), p] for s, p in zip(self.states, self.probs, strict=True)
        ]
        moved = [
            [
                f"{seen.variable} = {spell(seen.value)}",
                f"{probability(seen.without[likeliest])} to {probability(self.probs[likeliest])}",
                seen.shift,
            ]
            for seen in self.observations
        ]
        telling = [
            [each.variable, f"{each.bits:.4f}", min(1.0, each.bits / (self.entropy_bits or 1))]
            for each in self.candidates
        ]
        quality = self.quality if self.converged else "NOT CONVERGED"
        tables = [
            (f"{self.target} ({quality})", posterior),
            (f"How adding each observation last moves P({self.target} = {state})", moved),
            (f"What observing each would tell, of the {self.entropy_bits:.4f} bits left", telling),
        ]
        return [(title, _cut(rows)) for title, rows in tables if rows]

    def __str__(self) -> str:
        blocks = (
            "\n".join([title, "", *columns([[a, b, bar(share)] for a, b, share in rows], "<><")])
            for title, rows in self._tables()
        )
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        from pgmlang.report.notebook import table

        return "".join(table(title, rows) for title, rows in self._tables())


def _cut(rows: list[list[Any]]) -> list[list[Any]]:
    more = len(rows) - _MOST_SHOWN
    return rows[:_MOST_SHOWN] + [[f"... and {more:,} more", "", 0.0]] * (more > 0)
