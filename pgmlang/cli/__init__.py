"""The `pgmlang` command."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

import click

from pgmlang.base.errors import Error, NotConverged
from pgmlang.cli import console
from pgmlang.cli.commands import commands


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if arguments is None:
        # The process is ours. Collecting cycles among modules, as they load and at exit, is waste.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if sys.stdout is None or sys.stderr is None:  # closed by the shell: `>&-`
        nowhere = open(os.devnull, "w")  # noqa: SIM115  (for as long as the process lasts)
        sys.stdout, sys.stderr = sys.stdout or nowhere, sys.stderr or nowhere
    try:
        status = commands.main(arguments, "pgmlang", standalone_mode=False)
        sys.stdout.flush()
        return int(status or console.ANSWERED)
    except click.ClickException as error:
        error.show(usage := io.StringIO())
        console.notify(usage.getvalue().rstrip())
        return error.exit_code
    except Error as error:
        console.report(error)
        return console.NOT_CONVERGED if isinstance(error, NotConverged) else console.FAULT
    except MemoryError:
        console.report(Error("the machine ran out of memory", hint="set a budget with --memory"))
    except (click.Abort, KeyboardInterrupt):
        console.notify("interrupted")
        return console.INTERRUPTED
    except (console.OutputClosed, BrokenPipeError):
        _discard_output()
        return console.PIPE_CLOSED
    except OSError as error:
        _discard_output()
        console.report(Error(f"cannot write the results: {(error.strerror or str(error)).lower()}"))
    return console.FAULT


def _discard_output() -> None:
    """Keep Python from trying the failed write again, with a traceback, as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
