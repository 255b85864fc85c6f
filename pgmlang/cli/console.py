"""Standard output and error: results, messages and progress."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from pgmlang.base.errors import Error
from pgmlang.base.kernel import policy
from pgmlang.report.text import counted, in_ascii, printable

ANSWERED, FAULT, NOT_CONVERGED, INTERRUPTED, PIPE_CLOSED = 0, 2, 3, 130, 141

_QUIET_SECONDS = 0.7  # before progress shows, so that quick work never loads its library
_MOST_ERRORS = 100


class OutputClosed(Exception):
    """Whoever was reading standard output has gone."""


def write(contents: bytes, flush: bool = False) -> None:
    try:
        rest = memoryview(contents)
        while rest:  # under PYTHONUNBUFFERED, a write that meets a full disk just takes less
            rest = rest[sys.stdout.buffer.write(rest) :]
        if flush:
            sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise OutputClosed from None


def show(lines: Iterable[str]) -> None:
    """Print lines for people, in whatever the terminal can encode."""
    text = "".join(f"{printable(line)}\n" for line in lines)
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = in_ascii(text)
    write(text.encode(encoding, "backslashreplace"))
    if sys.stdout.isatty():
        sys.stdout.flush()


def notify(message: str, heading: str = "") -> None:
    """Say something on standard error, where failing to is no reason to stop."""
    start = click.style(f"{heading}: ", fg="red", bold=True) if heading else ""
    with suppress(OSError):
        click.echo(start + printable(message, keep="\n"), sys.stderr)


def report(error: Error) -> None:
    errors = error.errors
    for each in errors[:_MOST_ERRORS]:
        notify(f"{each}\n" if len(errors) > 1 else str(each), "error")
    if len(errors) > 1:
        cut = f"; these are the first {_MOST_ERRORS}" if len(errors) > _MOST_ERRORS else ""
        notify(counted(len(errors), "error") + cut)


def announce_compiling() -> None:
    """Have the first compilation of a kernel explain the wait."""

    def announce() -> None:
        policy.on_compile = None
        notify("compiling kernels; they are kept, so later runs start sooner")

    policy.on_compile = announce


class Progress:
    """What is under way, shown on a terminal once it has lasted a while."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.done: float | None = None
        self._display: Any = None

    def __call__(self, done: float | None) -> None:
        self.done = done

    def _start(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("line")

        def render() -> Spinner:
            share = "" if self.done is None else f"  {self.done:.0%}"
            spinner.update(text=Text(printable(self.label[:60]) + share))
            return spinner

        console = Console(stderr=True)
        self._display = Live(
            console=console, get_renderable=render, transient=True, redirect_stdout=False
        )
        self._display.start()


@contextmanager
def progress(label: str, wanted: bool = True) -> Iterator[Progress]:
    shown = Progress(label)
    if not (wanted and sys.stderr.isatty()):
        yield shown
        return
    timer = threading.Timer(_QUIET_SECONDS, shown._start)
    timer.start()
    try:
        yield shown
    finally:
        timer.cancel()
        timer.join()
        if shown._display:
            shown._display.stop()
