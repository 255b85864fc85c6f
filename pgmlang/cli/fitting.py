"""`pgmlang fit`."""

from dataclasses import replace
from pathlib import Path

from pgmlang.api.fitting import FitProgram, cases_in, check_destination, save
from pgmlang.base.errors import NotConverged, OptionError, listing
from pgmlang.cli import console
from pgmlang.cli.job import Job, Options
from pgmlang.cli.output import picture_writer, refuse_overwriting
from pgmlang.report.files import answers_json
from pgmlang.report.terminal import answer_lines
from pgmlang.runtime.budgets import budget_of


def fit(options: Options, rows: Path | None) -> int:
    """Learn the params, and return the exit status."""
    if options.batch:
        raise OptionError("the rows of a --batch never refit", hint="give cases with --rows")
    draw, job = picture_writer(options.plot), Job(replace(options, ids=()))
    if options.queries and any(query.question != "fit" for query in job.queries):
        raise OptionError("`pgmlang fit` answers only fit()", hint="`pgmlang run` fits first")
    if job.given:
        console.notify(
            "--given and --evidence never change a fit; it learns from data, `observe` and --rows"
        )
    model, graph = job.model, job.model.graph
    if options.output:
        check_destination(graph, options.output)
        refuse_overwriting(options.output, job.inputs + ([rows] if rows else []))
    cases = cases_in(rows, model, tuple(options.ids)) if rows else None
    if cases and cases.skipped:
        console.notify(f"skipping columns that name no variable: {listing(cases.skipped)}")
    query = model.prepared(model.fitting.query, options.using)[1]
    budget = budget_of(options.memory, options.time, options.threads, options.scheduler)
    with console.progress(query.text) as progress:
        answer = FitProgram(model, query, budget, options.seed, progress, cases).fit()
    if options.output and answer.converged:
        save(graph, answer, options.output)
        console.notify(f"wrote {options.output}")
    if options.as_json:
        console.write(answers_json([answer]))
    else:
        console.show(answer_lines(answer, graph))
    draw([answer], graph)
    if not answer.converged:
        unwritten = f", so {options.output} was not written" if options.output else ""
        message = f"the fit has not converged{unwritten}; this is the best so far"
        raise NotConverged(message, hint=answer.diagnostics.get("advice"))
    return console.ANSWERED
