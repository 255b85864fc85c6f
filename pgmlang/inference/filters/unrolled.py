"""The kernels of `dense`, written out for a few states so that the belief stays in registers."""

import re
from functools import cache

from pgmlang.codegen.modules import Module, load

MOST_STATES = 8

# A line that holds `#` is repeated for each state, and `SUM(...)` adds its term over each `@`.
_TEMPLATE = """
@kernel_with(fastmath={"reassoc", "contract"})
def forwards(matrices, kinds, emissions, rows, row_stride, stride, floor, faint, belief, beliefs):
    old# = belief[#]
    log_weight, total = 0.0, 1.0
    for step in range(len(kinds)):
        kind, at = np.uint64(kinds[step]), rows[step] * row_stride
        new# = SUM(old@ * matrices[kind, @, #]) * emissions[np.uint64(at + # * stride)]
        total = SUM(new@)
        if not total >= floor or (faint > 0 and SUM(int(0 < new@ < faint))):
            return np.nan
        scale = 1 / total
        beliefs[step, #] = new# * scale
        old# = new#
        if not 1e-30 < total < 1e30:
            log_weight, total = log_weight + np.log(total), 1.0
            old# *= scale
    belief[#] = old# / total
    return log_weight + np.log(total)

@kernel_with(fastmath={"reassoc", "contract"})
def backwards(matrices, kinds, beliefs):
    later# = beliefs[len(kinds) - 1, #]
    for done in range(1, len(kinds)):
        step, kind = np.uint64(len(kinds) - 1 - done), np.uint64(kinds[len(kinds) - done])
        filtered# = beliefs[step, #]
        ratio# = later# / max(SUM(filtered@ * matrices[kind, @, #]), 1e-300)
        later# = filtered# * SUM(matrices[kind, #, @] * ratio@)
        beliefs[step, #] = later#

@kernel
def best_sources(matrices, kinds, emissions, rows, row_stride, stride, scores, sources):
    old# = scores[#]
    for step in range(len(kinds)):
        kind, at = np.uint64(kinds[step]), rows[step] * row_stride
        best#, source# = old0 + matrices[kind, 0, #], 0
RIVALS
        old# = best# + emissions[np.uint64(at + # * stride)]
        sources[step, #] = source#
    scores[#] = old#
"""
_RIVAL = """\
        value# = old@ + matrices[kind, @, #]
        best#, source# = max(best#, value#), max(source#, @ * (value# > best#))
"""


@cache
def unrolled(size: int) -> Module:
    states = [str(state) for state in range(size)]

    def summed(match: re.Match[str]) -> str:
        return f"({' + '.join(match[1].replace('@', state) for state in states)})"

    rivals = "".join(_RIVAL.replace("@", state) for state in states[1:])
    text = re.sub(r"SUM\(((?:[^()]|\([^()]*\))*)\)", summed, _TEMPLATE.replace("RIVALS\n", rivals))
    lines = (
        line.replace("#", state)
        for line in text.splitlines(keepends=True)
        for state in (states if "#" in line else [""])
    )
    return load("".join(lines))
