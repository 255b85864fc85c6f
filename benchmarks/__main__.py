"""Runs the chosen benchmarks and prints Markdown tables."""

import argparse
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path


def main() -> None:
    # Both sides get one thread, and this must be settled before NumPy loads.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    import pgmlang
    from benchmarks import rows
    from benchmarks.harness import HEADER, Disagreement
    from benchmarks.inputs import Inputs
    from pgmlang.base.kernel import policy

    known = {
        name: (section, benchmark)
        for section, modules in rows.SECTIONS.items()
        for module in modules
        for name, benchmark in import_module(f"{rows.__name__}.{module}").BENCHMARKS.items()
    }
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument(
        "--networks",
        type=Path,
        action="append",
        default=[],
        metavar="FOLDER",
        help="BIF and UAI files to use in place of seeded networks; repeats",
    )
    parser.add_argument(
        "--only", default="", metavar="A,B", help="the names of the networks to use"
    )
    parser.add_argument(
        "--updates", type=int, default=Inputs.updates, metavar="N", help="the length of a stream"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]}; there are {', '.join(known)}")
    if missing := [folder for folder in arguments.networks if not folder.is_dir()]:
        parser.error(f"{missing[0]} is not a folder")

    policy.mode = "compiled"  # as in any process that has done a second's work
    heading, failures = None, []
    with tempfile.TemporaryDirectory() as scratch:
        only = arguments.only.replace(",", " ").split()
        inputs = Inputs(arguments.networks, Path(scratch), only, arguments.updates)
        for name in arguments.rows or known:
            section, benchmark = known[name]
            if section != heading:
                print(f"\n## {section}\n\n{HEADER}")
            heading = section
            try:
                for row in benchmark(inputs):
                    print(row, flush=True)
            except ModuleNotFoundError as error:
                hint = "pip install -r benchmarks/requirements.txt"
                print(f"skipped {name}: it needs {error.name} ({hint})", file=sys.stderr)
            except (Disagreement, pgmlang.Error) as error:
                failures.append(f"{name} stopped: {error}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
