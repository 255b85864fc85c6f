"""The commands and their options. Each loads what it needs only when it runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import click

from pgmlang import __version__

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]

_FILE = click.Path(path_type=Path, readable=False)  # whoever opens it reports what is wrong


def _algorithm_names(_context: click.Context, _option: click.Parameter, start: str) -> list[str]:
    """For shell completion."""
    from pgmlang.inference.registry import ALGORITHMS

    return sorted({record.name for record in ALGORITHMS if record.name.startswith(start)})


def _all_of(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _repeatable(*names: str, metavar: str, help: str) -> Decorator:
    kind = _FILE if metavar == "FILE" else str
    return click.option(*names, type=kind, metavar=metavar, multiple=True, help=f"{help} Repeats.")


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  pgmlang {line}" for line in lines)


_model = click.argument("model", type=_FILE)
_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
_inputs = _all_of(
    _repeatable("--data", metavar="FILE", help="Inputs from .csv, .json or .npz."),
    _repeatable("--set", "settings", metavar="NAME=VALUE", help="One input, as a literal."),
)
_evidence = _all_of(
    _repeatable("--given", metavar="NAME=VALUE", help="One observation."),
    _repeatable("--evidence", metavar="FILE", help="A JSON object, or UAI evidence."),
)
_questions = _all_of(
    _evidence,
    _repeatable("--query", "queries", metavar="TEXT", help="Replaces the file's queries."),
)
_execution = _all_of(
    click.option(
        "--using",
        metavar="TEXT",
        shell_complete=_algorithm_names,
        help="An algorithm, with its options in brackets.",
    ),
    click.option("--memory", metavar="2GB", help="What inference may allocate."),
    click.option("--time", metavar="20s", help="How long each query may take."),
    click.option("--threads", type=int, metavar="N", help="Default: one for each core."),
    click.option("--seed", type=int, metavar="N", help="Makes random draws repeatable."),
    click.option("--scheduler", metavar="ADDRESS", help="Share the work over a Dask cluster."),
    click.option("--batch", type=_FILE, metavar="ROWS.csv", help="A set of evidence in each row."),
    _repeatable("--id", "ids", metavar="COLUMN", help="A batch column to pass through."),
    click.option("--output", "-o", type=_FILE, metavar="FILE", help="Write the results here."),
    click.option("--plot", type=_FILE, metavar="FILE", help="Draw them here: .png, .svg or .pdf."),
)


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=_examples("run asia.bif --given xray=yes", "check model.pgm --data plots.csv"),
)
@click.version_option(__version__, message="pgmlang %(version)s")
def commands() -> None:
    """Answer questions about probabilistic graphical models.

    A MODEL is a .pgm, .bif, .xmlbif, .net, .xdsl or .uai file, gzipped or not.
    """


@commands.command(
    epilog=_examples(
        "run asia.bif --given xray=yes --query 'marginal(lung)'",
        "run model.pgm --data plots.csv --set rate=0.3 --json",
        "run asia.bif --batch patients.csv --id patient --output risks.csv",
        "run grid.uai --evidence grid.evid --output grid.MAR",
    )
)
@_all_of(_model, _inputs, _questions, _execution, _json)
def run(**arguments: Any) -> int:
    """Answer the model's queries.

    --output takes .json, .csv, or a UAI result (.PR, .MAR, .MPE, .MMAP); with --batch, .csv, .json
    or .jsonl. The exit status is 0 if answered, 2 for a fault, and 3 if the budget ran out first.
    """
    from pgmlang.cli.job import Options

    if arguments["batch"]:
        from pgmlang.cli import batching

        return batching.run(Options(**arguments))
    from pgmlang.cli import answering

    return answering.run(Options(**arguments))


@commands.command(
    epilog=_examples("stream tracker.pgm < fixes.csv", "stream level.pgm --forecast 12")
)
@_all_of(_model, _inputs)
@_repeatable("--given", metavar="NAME=VALUE", help="An observation that has no time.")
@click.option("--query", "queries", metavar="TEXT", multiple=True, help="A filter(...).")
@click.option("--using", metavar="TEXT", help="A filter, with its options in brackets.")
@click.option("--memory", metavar="2GB", help="What inference may allocate.")
@click.option("--seed", type=int, metavar="N", help="Makes random draws repeatable.")
@click.option("--forecast", type=click.IntRange(1), metavar="N", help="End with N steps ahead.")
def stream(forecast: int | None, **arguments: Any) -> int:
    """Filter CSV rows from standard input, as they arrive.

    The first row names the columns. Each later row is one step, and yields one line of JSON.
    """
    from pgmlang.cli import streaming
    from pgmlang.cli.job import Options

    return streaming.run(Options(**arguments), forecast)


@commands.command(
    epilog=_examples(
        "fit mixture.pgm --data points.csv -o mixture.json",
        "fit asia.bif --rows patients.csv -o learnt.bif",
        "fit asia.bif --rows patients.csv --using 'em(pseudo_counts = 1)' -o learnt.bif",
    )
)
@_all_of(_model, _inputs, _questions, _execution, _json)
@click.option("--rows", type=_FILE, metavar="CASES.csv", help="One case in each row.")
def fit(rows: Path | None, **arguments: Any) -> int:
    """Learn the model's params, or a network's tables.

    --output saves params as .json, which --data reads back, and a network in any format.
    """
    from pgmlang.cli import fitting
    from pgmlang.cli.job import Options

    return fitting.fit(Options(**arguments), rows)


@commands.command("compile", epilog=_examples("compile link.bif --query 'map()' --memory 50MB"))
@_all_of(_model, _inputs, _questions, _execution, _json)
def show_plans(**arguments: Any) -> None:
    """Print the plan and its predicted cost; run nothing."""
    from pgmlang.cli import explaining
    from pgmlang.cli.job import Options

    explaining.show_plans(Options(**arguments))


@commands.command(epilog=_examples("compare grid.uai --query 'map()' --time 2s"))
@_all_of(_model, _inputs, _questions, _execution, _json)
def compare(**arguments: Any) -> None:
    """Run every algorithm that applies; tabulate time and disagreement.

    Each gets --time, which is 10s by default. With --using, only that one meets the default.
    """
    from pgmlang.cli import comparing
    from pgmlang.cli.job import Options

    comparing.compare(Options(**arguments))


@commands.command(epilog=_examples("explain asia.bif lung --given xray=yes --given smoke=no"))
@_model
@click.argument("target")
@_all_of(_inputs, _evidence, _json)
def explain(target: str, **arguments: Any) -> None:
    """Show what moved a finite TARGET, and what to observe next."""
    from pgmlang.cli import explaining
    from pgmlang.cli.job import Options

    explaining.explain(Options(**arguments), target)


@commands.command(epilog=_examples("draw model.pgm model.svg", "draw asia.bif asia.dot"))
@_model
@click.argument("plot", type=_FILE, metavar="OUT")
@_inputs
def draw(**arguments: Any) -> None:
    """Draw the model and its plates, as .png, .svg, .pdf or .dot."""
    from pgmlang.cli import console
    from pgmlang.cli.job import Job, Options

    Job(Options(**arguments)).model.plot(arguments["plot"])
    console.notify(f"wrote {arguments['plot']}")


@commands.command(epilog=_examples("check model.pgm --data plots.csv"))
@_all_of(_model, _inputs, _questions, _json)
def check(**arguments: Any) -> None:
    """Report every error in the model and its data."""
    from pgmlang.cli import explaining
    from pgmlang.cli.job import Options

    explaining.check(Options(**arguments))


@commands.command(epilog=_examples("convert asia.bif asia.pgm", "convert model.pgm model.xdsl"))
@click.argument("source", type=_FILE, metavar="IN")
@click.argument("destination", type=_FILE, metavar="OUT")
@_all_of(_inputs, _json)
def convert(
    source: Path,
    destination: Path,
    data: tuple[Path, ...],
    settings: tuple[str, ...],
    as_json: bool,
) -> None:
    """Rewrite a model in the format that OUT's ending names."""
    from pgmlang.api.convert import convert
    from pgmlang.cli import console
    from pgmlang.cli.job import sources_of
    from pgmlang.cli.output import refuse_overwriting
    from pgmlang.report.files import json_bytes

    refuse_overwriting(destination, [source])
    with console.progress(f"converting {source.name}"):
        convert(source, destination, sources_of(data, settings))
    console.notify(f"wrote {destination}")
    if as_json:
        console.write(json_bytes({"output": str(destination)}) + b"\n")


@commands.command(epilog=_examples("algorithms", "algorithms junction_tree"))
@click.argument("names", nargs=-1, shell_complete=_algorithm_names)
@_json
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a reference page.")
def algorithms(names: tuple[str, ...], as_json: bool, as_markdown: bool) -> None:
    """List the algorithms, their uses and their options."""
    from pgmlang.cli import explaining

    explaining.show_algorithms(names, as_json, as_markdown)
