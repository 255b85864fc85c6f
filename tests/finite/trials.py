"""One seed's trial: a program, a question for the default plan, and one more way to ask it."""

import contextlib
import random
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

import pgmlang
from pgmlang.base.errors import FixedValue
from pgmlang.base.kernel import policy
from pgmlang.inference import registry
from tests.finite import checks, shapes, statements
from tests.finite.checks import Judge, equal, insist
from tests.finite.statements import Style
from tests.finite.world import COMPUTED

SUMS = ["marginal", "marginal", "joint", "expect", "evidence"]
ALL = [*SUMS, "map", "map", "map", "sample"]
DRAWS = ["expect", "expect", "expect", "marginal", "joint", "sample"]
WEIGHTED = [*DRAWS, "evidence", "evidence"]
FILTERS = ["filter", "filter", "evidence"]
ANY = ["mixed", "mixed", "mixed", "network", "field", "sequence"] * 3 + ["large"]
FIELDS = ["field", "field", "field", "mixed", "large", "large"]
LOOPY = ANY + FIELDS * 2 + ["large"] * 8
SEQUENCES = ["sequence"]

# For each way: its share of the trials, the shapes of program, the questions and its options.
ALGORITHMS = {
    "enumeration": (3, ANY, ALL, []),
    "elimination": (3, ANY, ALL, []),
    "junction_tree": (3, ANY, ALL, []),
    "conditioning": (4, LOOPY, ALL, []),
    "forward_backward": (5, SEQUENCES, ["filter", "marginal", "map", "sample", "evidence"], []),
    "branch_and_bound": (3, LOOPY, ["map"], []),
    "bp": (
        3,
        LOOPY,
        [*SUMS, "map"],
        ["damping = 0.3", "schedule = residual", "schedule = parallel"],
    ),
    "gbp": (2, LOOPY, [*SUMS, "map"], ["regions = loops", "regions = buckets, size = 16"]),
    "double_loop": (1, LOOPY, SUMS, ["regions = loops"]),
    "tree_ep": (1, LOOPY, SUMS, ["iterations = 5"]),
    "mini_bucket": (4, LOOPY, [*SUMS, "map", "map"], ["size = 4", "size = 16"]),
    "mean_field": (2, LOOPY, SUMS, ["restarts = 2"]),
    "structured_mean_field": (2, LOOPY, SUMS, ["size = 4"]),
    "icm": (1, ANY, ["map"], ["restarts = 2"]),
    "annealing": (1, ANY, ["map"], ["iterations = 20"]),
    "trws": (3, LOOPY, ["map"], ["iterations = 2"]),
    "graph_cut": (2, FIELDS, ["map"], []),
    "alpha_expansion": (2, FIELDS, ["map"], []),
    "alpha_beta_swap": (1, FIELDS, ["map"], []),
    "beam": (2, SEQUENCES, FILTERS, ["width = 2"]),
    "boyen_koller": (2, SEQUENCES, FILTERS, []),
}
SAMPLERS = {
    "gibbs": (1.5, LOOPY, DRAWS, []),
    "metropolis": (0.7, LOOPY, DRAWS, []),
    "collapsed_gibbs": (0.5, LOOPY, DRAWS, []),
    "swendsen_wang": (0.7, FIELDS, DRAWS, []),
    "forward": (0.5, ["network"], WEIGHTED, []),
    "likelihood_weighting": (0.7, LOOPY, WEIGHTED, ["reversal = 0"]),
    "importance": (0.7, LOOPY, WEIGHTED, ["reversal = 0"]),
    "particle_filter": (0.3, SEQUENCES, FILTERS, []),
    "rbpf": (0.2, SEQUENCES, FILTERS, []),
}
OTHER_WAYS = {
    "reordered": (5, ANY, ALL, []),
    "renamed": (4, ANY, ALL, []),
    "unrolled": (5, ANY, ALL, []),
    "barren": (3, ANY, ALL, []),
    "converted": (5, ["network", "network", "weighted"], ALL, []),
    "compiled": (4, ANY, ALL, []),
    "batch": (6, ANY, ALL, []),
    "stream": (4, SEQUENCES, ["filter"], []),
    "little_memory": (4, LOOPY, ALL, []),
    "approximated": (3, LOOPY, [*SUMS, "map", "map"], []),
}
WAYS = ALGORITHMS | SAMPLERS | OTHER_WAYS
BUDGETED = "little_memory", "approximated"
FORMATS = ".bif", ".xmlbif", ".net", ".xdsl", ".uai"


class Trial:
    """`counts` gathers what was checked, and `log` what was asked, to show after a fault."""

    def __init__(self, seed, ways=WAYS):
        self.seed, self.random = seed, random.Random(seed)
        self.counts, self.log = Counter(), []
        self.way = self.random.choices(list(ways), [way[0] for way in ways.values()])[0]
        _, forms, questions, self.options = ways[self.way]
        self.shape, name = self.random.choice(forms), self.random.choice(questions)
        while True:
            self.program = program = shapes.generate(self.random, self.shape)
            self.prior = program.world().posterior()
            has_unknown = any(variable.role == "drawn" for variable in program.variables)
            has_unknown &= self.shape != "sequence" or bool(program.series)
            if has_unknown and (self.prior.possible or self.random.random() < 0.1):
                break
        # Unrolling renames the variables of a plate.
        self.variables = [v for v in program.variables if not v.hidden or self.way != "unrolled"]
        self.evidence = checks.Evidence()
        if self.way not in ("converted", "stream"):
            is_filter = name == "filter"
            self.evidence = checks.random_evidence(program, self.prior, self.variables, is_filter)
        self.question = checks.random_question(program, name, self.variables)
        self.posterior = self.evidence.world(program).posterior()
        self.style = Style()

    def run(self):
        self.stage = "default"
        self.model = self.load()
        self.ask()
        self.stage = self.way
        if self.way in OTHER_WAYS:
            getattr(self, self.way)()
            return
        options = self.random.choice(["", *self.options])
        if self.way in ("bp", "gbp", "double_loop", "tree_ep") and "iterations" not in options:
            options += ", " * bool(options) + "iterations = 50"  # they may never settle
        if has_particles := self.way in ("particle_filter", "rbpf"):
            options = "particles = 1000"  # left to grow, they take minutes to interpret
        with interpreting(has_particles):
            self.ask(using=f"{self.way}({options})")

    @property
    def query(self):
        return self.style.finish(self.question.text + self.evidence.clauses)

    def load(self, more=""):
        lines = [f"observe {text}" for text in self.evidence.observes]
        lines += [more, f"query {self.question.text}{self.evidence.clauses}"]
        text, data = self.program.source(self.style, "\n".join(lines))
        text += self.style.finish("\n" + "\n".join(lines))
        self.log += [text, f"# data: { ({name: table.tolist() for name, table in data.items()}) }"]
        return pgmlang.loads(text, data)

    def ask(self, **options):
        self.log.append(f"# asked with {options}")
        query = self.model.queries[0]
        self.hold(lambda: self.model.query(query, seed=self.seed, threads=1, **options), options)

    def hold(self, answer_it, options=(), settings=()):
        """With no options, the answer must be exact."""
        posterior = self.posterior.given(settings) if settings else self.posterior
        try:
            answer = answer_it()
        except pgmlang.ImpossibleEvidence:
            insist(not posterior.possible, "called impossible")
            self.count("impossible")
            return
        except pgmlang.NotApplicable as error:
            insist(options, "refused", error)
            self.log.append(f"# {error}")
            self.count("declined")
            return
        except pgmlang.NotConverged as error:
            insist(options, "not converged", error)
            self.count("not converged")
            if (answer := error.answer) is None:
                return
        else:
            self.count(answer.quality)
        insist(options or answer.quality == "exact", "not exact")
        self.judge(answer.to_dict(), posterior, settings)

    def count(self, outcome):
        self.counts[f"{self.stage}: {outcome}"] += 1

    def judge(self, answer, posterior, settings=()):
        self.log.append(f"# {str(answer)[:1500]}")
        self.counts[f"question: {self.question.name}"] += 1
        fixed = self.evidence.settings | dict(settings)
        is_trusted = answer["quality"] == "sampled" or self.stage in BUDGETED
        is_trusted &= answer["converged"]
        insist(posterior.possible or not is_trusted, "impossible, yet converged")
        tolerance = 1e-9 if answer["quality"] == "exact" else None
        if is_trusted and tolerance is None:
            tolerance = checks.FAR * (1 if answer["quality"] == "sampled" else 2)
        Judge(self.question, posterior, self.style, fixed)(answer, tolerance)
        if answer["quality"] == "sampled" and answer["converged"]:
            self.calibrate(answer, posterior)

    def calibrate(self, answer, posterior):
        stated, cases = answer["diagnostics"], {}
        if self.question.name == "expect" and stated.get("mcse"):
            truth = posterior.mean(self.question.term(posterior.world) * 1.0)
            cases["mean"] = answer["value"] - truth, stated["mcse"]
        if stated.get("log_evidence_error") and "log_evidence" in answer:
            gap = answer["log_evidence"] - posterior.log_total
            cases["log evidence"] = gap, stated["log_evidence_error"]
        for name, (gap, error) in cases.items():
            if error > 1e-6:
                side = "within" if abs(gap) <= 2 * error else "beyond"
                self.counts[f"calibration of {self.stage}, {name}: sum of squared errors"] += min(
                    (gap / error) ** 2, 25
                )
                self.counts[f"calibration of {self.stage}, {name}: {side} two errors"] += 1
                insist(abs(gap) < 8 * error + 0.01, f"the error of the {name}", gap, error)

    def rewritten(self, style, more=""):
        self.style = style
        self.model = self.load(more)
        self.ask()

    def reordered(self):
        self.rewritten(Style(order=self.random))

    def renamed(self):
        labels = statements.NUMERALS, statements.SORTED_NUMERALS, statements.ODD_LABELS
        self.rewritten(Style(self.random.choice(labels)))

    def unrolled(self):
        self.question = self.question.explicit()
        self.rewritten(Style(unrolled=True))

    def barren(self):
        self.question = self.question.explicit()
        parent = self.program.scope.integer()
        law = self.random.choice(["Normal({}, 1)", "Poisson(1 + abs({}))", "Bernoulli(logit = {})"])
        self.rewritten(self.style, f"barren ~ {law.format(parent)}")

    def ask_within(self, memory):
        """A search with no room for a proof would go on for seconds."""
        self.ask(memory=memory, time=0.2 if self.question.name == "map" else None)

    def little_memory(self):
        self.ask_within(self.random.choice([2e3, 5e3, 1e4, 2e4, 5e4, 2e5]))

    def approximated(self):
        """Conditioning stays exact in any memory, so the exact algorithms are taken away."""
        with mock.patch.object(registry, "EXACT", ()):
            self.ask_within(self.random.choice([2e4, 5e4, 1e5, 1e8]))

    def rows(self, count):
        """Elements to observe, and settings of them with some left out."""
        taken = self.evidence.settings | self.evidence.forced
        variables = [v for v in self.variables if v.role != "data" and v.kind != COMPUTED]
        columns = [t for t in checks.some_elements(self.random, variables, 3) if t.key not in taken]
        columns = [t for t in columns if self.is_variable(t)]
        rows = []
        for _ in range(count):
            value = checks.a_likely_value(self.random, self.posterior)
            rows.append({t.key: value(t) for t in columns if self.random.random() < 0.85})
        return columns, rows

    def is_variable(self, term):
        """A formula that reads nothing random is a fixed value, which cannot be observed."""
        try:
            return bool(self.model.namespace.target(self.style.finish(term.text)))
        except FixedValue:
            return False

    def cell(self, kind, number):
        if number is None or kind.form == "int":
            return number
        return self.style.label(kind.text, number) if kind.form == "label" else bool(number)

    def record(self, columns, row):
        found = {
            self.style.finish(t.text): self.cell(t.variable.kind, row.get(t.key)) for t in columns
        }
        self.log.append(f"# given {found}")
        return found

    def compiled(self):
        columns, rows = self.rows(3)
        if self.posterior.possible:
            program = self.model.compile(self.query, self.record(columns, {}), seed=1, threads=1)
            for row in rows:
                self.hold(lambda row=row: program.run(self.record(columns, row)), settings=row)

    def batch(self):
        columns, rows = self.rows(self.random.choice([1, 3, 6]))
        if not columns or not self.posterior.possible:
            return
        records = [self.record(columns, row) for row in rows]
        program = self.model.compile(self.query, records[0], seed=1, threads=1)
        whole = program.run_batch(records).to_dict()
        for number, row in enumerate(rows):
            posterior = self.posterior.given(row)
            insist(whole["possible"][number] == posterior.possible, "possible", number)
            self.count(whole["quality"] if posterior.possible else "impossible")
            if posterior.possible:
                self.judge(row_of(whole, number), posterior, row)

    def stream(self):
        if not self.posterior.possible:
            return
        stream, world = self.model.stream(self.query), self.posterior.world
        judge = Judge(self.question, self.posterior, self.style, {})
        for time in self.program.series[0].axes[0].values:
            seen = {
                series.name: self.cell(series.kind, world.observed.get((series.name, time)))
                for series in self.program.series
            }
            answer, posterior = stream.update(**seen), world.posterior(time)
            for target in self.question.targets:
                found = answer[target.text]
                numbers = judge.numbers(target.variable.kind, found.states)
                keys = [key for key in target.keys if key[1:2] in ((), (time,))]
                expected = [posterior.marginal(key, numbers) for key in keys]
                equal(found.probs.reshape(len(keys), -1), expected, "filter")
        equal(stream.log_evidence, self.posterior.log_total, "log evidence")
        self.count("exact")

    def converted(self):
        text, data = self.program.source(self.style)
        first = self.random.choice(FORMATS) if self.shape == "network" else ".uai"
        others = FORMATS[:-1] if self.shape == "network" else ()
        second = self.random.choice([".pgm", self.random.choice([*others, ".uai"])])
        suffixes = [first, second][: self.random.randint(1, 2)]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.pgm")
            path.write_text(text, encoding="utf-8")
            for number, suffix in enumerate(suffixes):
                try:
                    pgmlang.convert(path, path := Path(folder, f"{number}{suffix}"), data)
                except pgmlang.ModelError as error:
                    insist("too small" in str(error) and self.program.is_extreme, "refused", error)
                    self.count("declined")
                    return
                data = None
                self.log.append(f"# as {suffix}\n{path.read_text(encoding='utf-8')[:3000]}")
            self.judge_network(pgmlang.load(path), has_names=".uai" not in suffixes)
        self.counts.update(f"converted: through {suffix}" for suffix in suffixes)

    def judge_network(self, network, has_names):
        try:
            answer = network.query("marginal()", threads=1)
        except pgmlang.ImpossibleEvidence:
            insist(not self.posterior.possible, "called impossible")
            return
        equal(answer.log_evidence, self.posterior.log_total, "log evidence")
        marginals = [marginal.probs for marginal in answer.marginals.values()]
        for variable in self.variables:
            for key in variable.keys if variable.role == "drawn" and not variable.hidden else ():
                expected = self.posterior.marginal(key, variable.kind.values)
                if has_names and all(np.array(key[1:]) >= 0):
                    indices = [a.spell(k) for a, k in zip(variable.axes, key[1:], strict=True)]
                    name = self.style.finish("_".join([variable.name, *indices]))
                    if name in answer.marginals or (len(expected) > 1 and expected.max() < 1):
                        equal(answer[name].probs, expected, "marginal")
                elif expected.max() < 1 - 1e-9:
                    alike = [m for m in marginals if m.shape == expected.shape]
                    insist(any(np.allclose(m, expected, 0, 1e-9) for m in alike), "marginal", key)


def row_of(batch, number):
    """The answer to one row of a batch."""
    row = dict(batch)
    for key in batch.keys() & {"value", "log_score", "log_evidence", "bounds"}:
        row[key] = batch[key][number]
    for key in batch.keys() & {"assignment", "draws"}:
        row[key] = {name: rows[number] for name, rows in batch[key].items()}
    if "joint" in batch:
        row["joint"] = batch["joint"] | {"probs": batch["joint"]["probs"][number]}
    if "marginals" in batch:
        row["marginals"] = {
            name: own | {key: own[key][number] for key in own.keys() & {"probs", "mean", "sd"}}
            for name, own in batch["marginals"].items()
        }
    return row


@contextlib.contextmanager
def interpreting(wanted=True):
    """Code written for one small program costs more to compile than to interpret."""
    with mock.patch.object(policy, "mode", "interpreted") if wanted else contextlib.nullcontext():
        yield
