"""`pgmlang run`, for one set of evidence."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pgmlang.base.errors import NotConverged
from pgmlang.base.files import format_suffix
from pgmlang.cli import console
from pgmlang.cli.job import Job, Options
from pgmlang.cli.output import output_file, output_suffix, picture_writer
from pgmlang.graph.answers import Answer
from pgmlang.report.files import UAI_QUESTIONS, answers_csv, answers_json, check_uai, uai_result
from pgmlang.report.terminal import answer_lines


def run(options: Options) -> int:
    """Answer the queries, and return the exit status."""
    answers: list[Answer] = []
    draw = picture_writer(options.plot)
    if options.output:
        job, status = _answer_to_file(options, options.output, answers)
    else:
        job = Job(options)

        def show(answer: Answer) -> None:
            if not options.as_json and answer.algorithms:
                console.show([""] * bool(answers) + answer_lines(answer, job.model.graph))
            answers.append(answer)

        status = _answer_each(job, show)
    if options.as_json:
        console.write(answers_json(answers))
    draw([answer for answer in answers if answer.algorithms], job.model.graph)
    return status


def _answer_to_file(options: Options, path: Path, answers: list[Answer]) -> tuple[Job, int]:
    suffix = output_suffix(path, (".json", ".csv", *UAI_QUESTIONS))
    if suffix in UAI_QUESTIONS and not options.queries and format_suffix(options.model) != ".pgm":
        options = replace(options, queries=[f"{UAI_QUESTIONS[suffix]}()"])
    job = Job(options)
    graph, first = job.model.graph, job.queries[0]
    if suffix in UAI_QUESTIONS:
        check_uai(suffix, job.queries, graph)
    with output_file(path, job.inputs) as write:
        status = _answer_each(job, answers.append)
        if status == console.INTERRUPTED:
            raise KeyboardInterrupt
        if not any(answer.algorithms for answer in answers):
            raise NotConverged(f"there is no answer, so {path} was not written")
        if suffix == ".json":
            write(answers_json(answers))
        elif suffix == ".csv":
            for piece in answers_csv(answers, graph):
                write(piece)
        else:
            write(uai_result(first, answers[0], graph, job.observed(first)))
    console.notify(f"wrote {path}")
    return job, status


def _answer_each(job: Job, take: Callable[[Answer], None]) -> int:
    """Hand over each query's answer, or the best so far; with none, one that is empty."""
    status = console.ANSWERED
    for query in job.queries:
        answer: Answer
        try:
            with console.progress(query.text) as progress:
                answer = job.program(query, runs=1, progress=progress).run(job.given)
        except NotConverged as error:
            console.notify(str(error))
            status = console.NOT_CONVERGED
            answer = error.answer or Answer("approximate", False, name=query.name, query=query.text)
        except KeyboardInterrupt:
            if query is job.queries[0]:
                raise
            console.notify(f"interrupted before {query.text} had an answer")
            return console.INTERRUPTED
        take(answer)
        if answer.diagnostics.get("interrupted"):
            break
    return status
