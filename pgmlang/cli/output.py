"""The files that `--output` and `--plot` name."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pgmlang.base.errors import OptionError
from pgmlang.base.extras import optional
from pgmlang.base.files import atomic_output, format_suffix
from pgmlang.cli import console
from pgmlang.graph.answers import Answer
from pgmlang.graph.factor_graph import FactorGraph


def output_suffix(path: Path, known: Collection[str]) -> str:
    suffix = format_suffix(path)
    if suffix not in known:
        hint = f"end it in one of {', '.join(known)}"
        raise OptionError(f"the name of {path} does not say which format to write", hint=hint)
    return suffix


def refuse_overwriting(path: Path, inputs: Sequence[Path]) -> None:
    if path.is_file() and any(other.exists() and path.samefile(other) for other in inputs):
        raise OptionError(f"{path} is also an input", hint="give the output another name")


@contextmanager
def output_file(path: Path, inputs: Sequence[Path]) -> Iterator[Callable[[bytes], object]]:
    """A function that writes to `path`, which changes only if the block ends without error."""
    refuse_overwriting(path, inputs)
    with atomic_output(path) as file:
        if path.suffix.lower() != ".gz":
            yield file.write
            return
        import gzip

        with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
            yield packed.write


def picture_writer(path: Path | None) -> Callable[[Sequence[Answer], FactorGraph], None]:
    """A function that draws answers to `path`, if there is one. What would stop it stops now."""
    if path is None:
        return lambda answers, graph: None
    from pgmlang.report.pictures.figures import check_picture, plot

    check_picture(path)
    optional("matplotlib", "plotting")

    def draw(answers: Sequence[Answer], graph: FactorGraph) -> None:
        if answers:
            plot(answers, graph, path)
            console.notify(f"wrote {path}")

    return draw
