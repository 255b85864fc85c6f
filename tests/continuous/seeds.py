"""Which seeds to run: a quick share, or any range with PGMLANG_SEEDS=2000:5000."""

import os


def seeds(quick):
    return range(*map(int, os.environ.get("PGMLANG_SEEDS", f"0:{quick}").split(":")))
