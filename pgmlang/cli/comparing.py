"""`pgmlang compare`."""

from contextlib import ExitStack
from dataclasses import replace

from pgmlang.base.errors import OptionError
from pgmlang.cli import console
from pgmlang.cli.job import Job, Options
from pgmlang.cli.output import output_file, output_suffix, picture_writer
from pgmlang.report.files import json_bytes

_MOST_DRAWN = 6  # algorithms, for each query


def compare(options: Options) -> None:
    if options.batch:
        hint = "give it with --given or --evidence"
        raise OptionError("compare takes one set of evidence, not --batch", hint=hint)
    suffix = options.output and output_suffix(options.output, (".json", ".txt"))
    draw = picture_writer(options.plot)
    job, comparisons = Job(options), []
    shared = {
        n: getattr(options, n) for n in ("using", "memory", "time", "threads", "seed", "scheduler")
    }
    with ExitStack() as stack:
        write = options.output and stack.enter_context(output_file(options.output, job.inputs))
        for query in job.queries:
            with console.progress(f"comparing on {query.text}"):
                comparisons.append(job.model.compare(query, job.given, **shared))
            if not write and not options.as_json:
                console.show([""] * (len(comparisons) > 1) + str(comparisons[-1]).split("\n"))
        document = json_bytes({"comparisons": [each.to_dict() for each in comparisons]}) + b"\n"
        if write:
            text = "\n\n".join(map(str, comparisons))
            write(document if suffix == ".json" else f"{text}\n".encode())
    if options.output:
        console.notify(f"wrote {options.output}")
    if options.as_json:
        console.write(document)
    shown = [entry for each in comparisons for entry in each.entries[:_MOST_DRAWN]]
    draw(
        [replace(e.answer, query=f"{e.answer.query} by {e.algorithm}") for e in shown],
        job.model.graph,
    )
