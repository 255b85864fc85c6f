"""The commands that explain and do not answer: `compile`, `explain`, `check` and `algorithms`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pgmlang.base.errors import Error, raise_all
from pgmlang.cli import console
from pgmlang.cli.job import Job, Options
from pgmlang.cli.output import output_file, output_suffix
from pgmlang.graph.queries import Using
from pgmlang.inference import registry
from pgmlang.lowering import parse_using
from pgmlang.planner.tables.viewing import whole_view
from pgmlang.report.files import json_bytes
from pgmlang.report.presented import Plan
from pgmlang.report.text import counted


def show_plans(options: Options) -> None:
    suffix = options.output and output_suffix(options.output, (".json", ".txt"))
    job = Job(options)
    names, expected = list(job.given), {"runs": 1}
    if options.batch:
        from pgmlang.cli.batching import rows_of

        rows = next(rows_of(job))
        names, expected = [*names, *rows.names], {"runs": max(1, len(rows.numbers))}
    with console.progress("planning"):
        plans = _fit_plans(job) if job.model.has_params else []
        plans += [job.program(query, names, **expected).plan for query in job.queries]
        document = json_bytes({"plans": [plan.to_dict() for plan in plans]}) + b"\n"
    text = "\n\n".join(map(str, plans))
    if options.plot:
        from pgmlang.report.pictures.diagrams import plan_diagram, save

        save(plan_diagram(plans), options.plot)
        console.notify(f"wrote {options.plot}")
    if options.output:
        with output_file(options.output, job.inputs) as write:
            write(document if suffix == ".json" else f"{text}\n".encode())
        console.notify(f"wrote {options.output}")
    if options.as_json:
        console.write(document)
    elif not options.output:
        console.show(text.split("\n"))


def explain(options: Options, target: str) -> None:
    job = Job(options)
    with console.progress(f"explaining {target}"):
        explanation = job.model.explain(target, job.given)
    if options.as_json:
        console.write(json_bytes(explanation.to_dict()) + b"\n")
    else:
        console.show(str(explanation).split("\n"))


def _fit_plans(job: Job) -> list[Plan]:
    """Leaves the job with its other queries, and typical values in place of the fit's."""
    from pgmlang.api.fitting import is_learner, provisional

    fits = [query for query in job.queries if query.question == "fit"]
    plans = [job.program(query).plan for query in fits or [job.model.fitting.query]]
    if others := [query for query in job.queries if query not in fits]:
        job.model = provisional(job.model)
        if job.options.using and is_learner(parse_using(job.options.using)):
            job.options = replace(job.options, using=None)
    job.queries = [job.model.restated(query)[1] for query in others]
    return plans


def check(options: Options) -> None:
    try:
        job = _checked_job(options)
    except Error as error:
        if options.as_json:
            console.write(json_bytes({"errors": list(map(_described, error.errors))}) + b"\n")
        raise
    if options.as_json:
        console.write(json_bytes({"errors": []}) + b"\n")
        return
    variables = [variable for variable in job.model.graph.variables if variable.top_level]
    size = counted(len(variables), "variable")
    if (elements := sum(variable.size for variable in variables)) != len(variables):
        size += f" of {counted(elements, 'element')}"
    console.show([f"{options.model}: no errors; {size}"])


def _checked_job(options: Options) -> Job:
    try:
        job = Job(options)
    except Error as error:
        if error.sound_part is not None:
            try:
                whole_view(error.sound_part)
            except Error as in_tables:
                raise_all([error, in_tables])
        raise
    errors = []
    try:
        job.model.check()
    except Error as error:
        errors.append(error)
    for using in filter(None, (query.using for query in job.queries)):
        try:
            for algorithm in registry.named(using):
                registry.options_of(algorithm, using)
        except Error as error:
            errors.append(error)
    raise_all(errors)
    return job


def _described(error: Error) -> dict[str, Any]:
    span = error.span
    place = {"file": span.source.name, "line": span.line, "column": span.column} if span else {}
    return {**place, "message": error.message, "hint": error.hint}


def show_algorithms(names: Sequence[str], as_json: bool, as_markdown: bool) -> None:
    from pgmlang.report.catalogue import entries, entry_lines, page_lines

    chosen = tuple(found for name in names for found in registry.named(Using(name)))
    listed = entries(chosen or registry.ALGORITHMS)
    if as_json:
        console.write(json_bytes({"algorithms": listed}) + b"\n")
    elif as_markdown:
        console.show(list(page_lines(listed)))
    else:
        console.show([line for entry in listed for line in ["", *entry_lines(entry)]][1:])
