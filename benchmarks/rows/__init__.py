"""Each module here has `BENCHMARKS`: a name, and a function from `Inputs` to its rows."""
