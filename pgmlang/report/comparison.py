"""Several algorithms' answers to one question, side by side."""

import math
import textwrap
from dataclasses import dataclass, field
from typing import Any

from pgmlang.base.units import show_seconds
from pgmlang.graph.answers import Answer
from pgmlang.report.text import columns


@dataclass(eq=False)
class Entry:
    """One algorithm's answer, its time with planning, and how far it is from the reference."""

    algorithm: str
    answer: Answer
    seconds: float
    differences: dict[str, float] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        answer = self.answer
        totals = Answer(
            log_score=answer.log_score, log_evidence=answer.log_evidence, bounds=answer.bounds
        ).to_dict()
        return {
            "algorithm": self.algorithm,
            "algorithms": answer.algorithms,
            "quality": answer.quality,
            "converged": answer.converged,
            "seconds": self.seconds,
            **{k: totals[k] for k in ("log_score", "log_evidence", "bounds") if k in totals},
            "differences": {
                k: v if math.isfinite(v) else None for k, v in self.differences.items()
            },
        }


@dataclass(eq=False)
class Comparison:
    """`declined` says why each other algorithm gave no answer."""

    query: str
    reference: Entry
    entries: list[Entry]
    declined: dict[str, str]

    def __getitem__(self, algorithm: str) -> Entry:
        return {entry.algorithm: entry for entry in self.entries}[algorithm]

    def to_dict(self) -> dict[str, Any]:
        return {
            "query": self.query,
            "reference": self.reference.algorithm,
            "reference_is_exact": self.reference.answer.quality == "exact",
            "results": [entry.to_dict() for entry in self.entries],
            "declined": self.declined,
        }

    def __str__(self) -> str:
        quantities = list(dict.fromkeys(q for entry in self.entries for q in entry.differences))
        rows = [["algorithm", "quality", "time", *quantities]]
        for entry in self.entries:
            quality = entry.answer.quality + ", not converged" * (not entry.answer.converged)
            gaps = (
                f"{entry.differences[q]:.3g}" if q in entry.differences else "" for q in quantities
            )
            rows.append([entry.algorithm, quality, show_seconds(entry.seconds), *gaps])
        answer = self.reference.answer
        source = f"{self.reference.algorithm} ({', '.join(answer.algorithms)})"
        if answer.algorithms == [self.reference.algorithm]:
            source = self.reference.algorithm
        trust = "is exact" if answer.quality == "exact" else "may itself be wrong"
        notes = [f"differences are from the answer of {source}, which {trust}"]
        for why in dict.fromkeys(self.declined.values()):
            names = [name for name, reason in self.declined.items() if reason == why]
            notes.append(f"no answer from {', '.join(names)}: {why}")
        wrapped = (
            textwrap.wrap(n, 100, initial_indent="  ", subsequent_indent="    ") for n in notes
        )
        table = columns(rows, "<<" + ">" * (1 + len(quantities)))
        title = " ".join(self.query.split())
        return "\n".join([title, "", *table, "", *(line for note in wrapped for line in note)])

    __repr__ = __str__
