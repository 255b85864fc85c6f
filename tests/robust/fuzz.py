"""Feeds damaged files to the command line, which must answer or refuse them clearly.

    python -m tests.robust.fuzz FOLDER [TARGET...] [--seconds 600] [--first 0]

The first input of each distinct failure stays in FOLDER; the command that replays it is printed.
"""

import argparse
import contextlib
import gzip
import io
import itertools
import random
import re
import resource
import signal
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

from pgmlang.base.kernel import policy
from pgmlang.cli import main
from tests.robust.mutation import bytes_changed
from tests.robust.targets import TARGETS, prepare

ALARM_SECONDS = 5  # of CPU, for one command
ADDRESS_SPACE = 2 << 30
RUNS_BELOW = 300  # elements; a larger model is only checked
LONGEST_LINE = 1000
NOT_A_NUMBER = re.compile(r"\bnan\b", re.IGNORECASE)


class Hang(BaseException):
    """Not an Exception, so that nothing on the way up swallows it."""


class Failure(Exception):
    pass


def _ring(*_):
    raise Hang


def outcome(arguments, contents):
    """A command's status and output. Anything but an answer or a clear refusal raises."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    signal.signal(signal.SIGPROF, _ring)
    signal.setitimer(signal.ITIMER_PROF, ALARM_SECONDS)
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = main(arguments)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    out.seek(0)
    printed, said = out.read(), err.getvalue()
    faults = {
        f"status {status}": status not in (0, 2, 3),
        "no message": status == 2 and not re.search(r"^error: \S", said, re.MULTILINE),
        "out of memory": "ran out of memory" in said,
        "a long message": any(len(line) > LONGEST_LINE for line in said.split("\n")),
        "NaN": NOT_A_NUMBER.search(printed) and b"nan" not in contents.lower(),
    }
    for fault in filter(faults.get, faults):
        raise Failure(fault)
    return status, printed


def mutant(target, number):
    """A file's ending, its text, what is saved, and the commands to try until one refuses it."""
    rng, kind = random.Random(f"{target} {number}"), TARGETS[target]
    ending, contents, command = rng.choice(kind.seeds)
    saved = contents = kind.change(contents, rng, rng.choice(kind.seeds)[1])
    if rng.random() < 0.1:
        ending, saved = f"{ending}.gz", gzip.compress(contents, mtime=0)
    if rng.random() < (0.3 if ending.endswith(".gz") else 0.03):
        saved = bytes_changed(saved, rng)
    command += rng.choice(["", " --json"])
    command += "" if command.startswith("convert") else " --time 0.1s --threads 1 --seed 1"
    return ending, contents, saved, ["check {}", command] if target == "pgm" else [command]


def attempt(target, number):
    """Try one mutant in the current folder. Returns its last status, or what failed and how."""
    ending, contents, saved, commands = mutant(target, number)
    path = Path(f"{target}-{number}{ending}")
    path.write_bytes(saved)
    for command in commands:
        arguments = command.format(path).split()
        try:
            status, printed = outcome(arguments, contents)
        except (Exception, Hang) as error:
            return _kind_of(error), path, f"pgmlang {' '.join(arguments)}"
        size = re.search(r"no errors; .*?([\d,]+) \w+$", printed)
        if status or (size and int(size[1].replace(",", "")) > RUNS_BELOW):
            break
    return status, path, None


def _kind_of(error):
    if isinstance(error, Failure):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if "/pgmlang/" in frame.filename][-1]
    return f"{type(error).__name__} in {last.filename.rpartition('/pgmlang/')[2]}, {last.name}"


def campaign(target, numbers):
    """Counts of each status and each kind of failure."""
    counts = Counter()
    for number in numbers:
        result, path, replay = attempt(target, number)
        counts[result] += 1
        if replay and counts[result] == 1:
            print(f"{result}\n    {replay}", flush=True)
        else:
            path.unlink()
    return counts


def _numbers_for(seconds, first):
    end = time.monotonic() + seconds
    return itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(first))


def _from_command_line():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("targets", nargs="*", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=600, help="for each target")
    parser.add_argument("--first", type=int, default=0, help="the number of the first mutant")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    warnings.simplefilter("error", RuntimeWarning)
    policy.mode = "interpreted"  # an alarm cannot stop compiled code
    prepare(options.folder)
    failures = 0
    with contextlib.chdir(options.folder):
        for target in options.targets or TARGETS:
            start = time.process_time()
            counts = campaign(target, _numbers_for(options.seconds, options.first))
            kinds = sum(isinstance(result, str) for result in counts)
            failures += kinds
            print(
                f"== {target}: {counts.total():,} inputs, {counts[0] + counts[3]:,} answered, "
                f"{time.process_time() - start:.0f} s of CPU, {kinds} kinds of failure",
                flush=True,
            )
    return bool(failures)


if __name__ == "__main__":
    raise SystemExit(_from_command_line())
