"""Speed measured beside peers. Run `python -m benchmarks --help`."""
