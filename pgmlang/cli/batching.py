"""`pgmlang run --batch`: rows are read, answered and written a run at a time."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile

import numpy as np

from pgmlang.api.given import ColumnTypes
from pgmlang.base.errors import listing
from pgmlang.cli import console
from pgmlang.cli.job import Job, Options
from pgmlang.cli.output import output_file, output_suffix
from pgmlang.formats.data import Rows, read_rows
from pgmlang.report.batches import (
    BatchWriter,
    CsvBatchWriter,
    JsonBatchWriter,
    JsonLinesBatchWriter,
    Write,
)
from pgmlang.report.text import counted
from pgmlang.runtime.batches import rows_at_once

_SPOOL_MEMORY = 8 << 20


def run(options: Options) -> int:
    """Answer the queries for each row, and return the exit status."""
    suffix = options.output and output_suffix(options.output, (".csv", ".json", ".jsonl"))
    job = Job(options)
    with ExitStack() as stack:

        def writer(suffix: str, write: Write) -> BatchWriter:
            if suffix == ".jsonl":
                return JsonLinesBatchWriter(write)
            spool = stack.enter_context(SpooledTemporaryFile(_SPOOL_MEMORY))
            if suffix == ".json":
                return JsonBatchWriter(write, spool)
            return CsvBatchWriter(write, spool, job.model.graph)

        writers = []
        if options.output and suffix:
            writers.append(
                writer(suffix, stack.enter_context(output_file(options.output, job.inputs)))
            )
        if options.as_json:
            writers.append(writer(".json", console.write))
        on_screen = not writers and sys.stdout.isatty()
        writers = writers or [writer(".csv", _show_csv if on_screen else console.write)]
        summary, converged = _answer_rows(job, writers, show_progress=not on_screen)
        for each in writers:
            each.finish()
    console.notify(f"{summary}; wrote {options.output}" if options.output else summary)
    return console.ANSWERED if converged else console.NOT_CONVERGED


def rows_of(job: Job) -> Iterator[Rows]:
    """The batch file, in runs small enough for every query."""
    graph = job.model.graph
    most = min(rows_at_once(graph, query, job.budget) for query in job.queries)
    types = ColumnTypes(graph, job.model.namespace)
    return read_rows(job.options.batch, types, job.options.ids, most)


def _answer_rows(job: Job, writers: Sequence[BatchWriter], show_progress: bool) -> tuple[str, bool]:
    count = impossible = 0
    converged = True
    with console.progress("answering rows", show_progress) as progress:
        # The file may be a pipe, so it is read once and each run of rows is offered to every query.
        answerers = [job.program(query).batch_answerer(job.given) for query in job.queries]
        for rows in rows_of(job):
            if rows.skipped and not count:
                console.notify(f"skipping columns that name no variable: {listing(rows.skipped)}")
            answers = [answer(rows) for answer in answerers]
            if any(answer.diagnostics.get("interrupted") for answer in answers):
                raise KeyboardInterrupt
            for writer in writers:
                writer.add(rows.ids, answers)
            count += len(rows.numbers)
            impossible += int((~np.array([a.possible for a in answers], bool)).any(axis=0).sum())
            converged &= all(answer.converged for answer in answers)
            progress.label = f"answered {counted(count, 'row')}"
    summary = counted(count, "row") + (f", {impossible:,} impossible" if impossible else "")
    return summary if converged else f"{summary}, NOT all converged", converged


def _show_csv(lines: bytes) -> None:
    console.show(lines.decode().splitlines())
