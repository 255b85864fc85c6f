"""Runs a range of seeds, or shows one: `python -m tests.finite --help`."""

import argparse
import json
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

from tests.finite.checks import Fault
from tests.finite.trials import Trial

SEEDS_A_LINE = 100
MOST_SECONDS = 120  # of CPU for one trial, compiling included


def give_up(*_):
    raise Fault("too slow")


def attempt(seed):
    """The way that was tried, and the counts. A fault is printed, be it the generator's own."""
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
    trial = None
    try:
        trial = Trial(seed)
        trial.run()
    except Exception as error:
        kind = error.args[0] if isinstance(error, Fault) else type(error).__name__
        fault = f"{trial.stage if trial else 'generator'}: {kind}"
        print(json.dumps({"seed": seed, "fault": fault, "why": str(error)[:200]}), flush=True)
        return "faults", Counter([f"fault: {fault}"])
    return trial.way, trial.counts


def run(seeds):
    """Prints a line of JSON for each fault, and one of counts for every hundred seeds."""
    signal.signal(signal.SIGVTALRM, give_up)
    for start in seeds[::SEEDS_A_LINE]:
        counts, spent = Counter(), Counter()
        stop = min(start + SEEDS_A_LINE, seeds.stop)
        for seed in range(start, stop):
            began = time.process_time()
            way, found = attempt(seed)
            counts += found + Counter(programs=1)
            spent[way] += round(1000 * (time.process_time() - began))
        print(json.dumps({"seeds": [start, stop], "counts": counts, "ms": spent}), flush=True)


def show(seed):
    trial = Trial(seed)
    try:
        trial.run()
    except Exception:
        trial.log.append(traceback.format_exc(limit=-4))
    print(*trial.log, sep="\n")


def add_up(logs):
    counts = Counter()
    for log in logs:
        for line in log.read_text().splitlines():
            counts += json.loads(line).get("counts", {})
    for name, count in sorted(counts.items()):
        print(f"{count:8.0f} {name}")


def main():
    parser = argparse.ArgumentParser(description="Random finite programs against brute force.")
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--seeds", nargs=2, type=int, metavar=("FIRST", "STOP"), help="run these")
    choice.add_argument("--show", type=int, metavar="SEED", help="print one trial in full")
    choice.add_argument("--totals", nargs="+", type=Path, metavar="LOG", help="add up the counts")
    options = parser.parse_args()
    warnings.simplefilter("error", RuntimeWarning)
    if options.seeds:
        run(range(*options.seeds))
    elif options.totals:
        add_up(options.totals)
    else:
        show(options.show)


if __name__ == "__main__":
    sys.exit(main())
