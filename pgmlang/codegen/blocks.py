"""The text of one generated function: its blocks of statements, and the tables that it reads."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from pgmlang.base.arrays import Array
from pgmlang.base.errors import NotApplicable
from pgmlang.codegen.forms import KERNELS
from pgmlang.codegen.function import NAME, Function
from pgmlang.codegen.modules import load

_MOST_LINES = 20_000
_MOST_INDENTS = 90  # Python's own limits are 100 and 20
_MOST_LOOPS = 18
_NAMES = re.compile(r"[a-z_]\w*")
_OPENING = f"""\
@kernel_with(no_cpython_wrapper=True, _nrt=False, fastmath={{"reassoc", "contract", "nsz"}})
def {NAME}(state, given, result, work, stream, index, reals, ints):
"""


class Line(NamedTuple):
    text: str
    defines: str = ""  # a name, if the line is of no use unless another reads that
    indent: int = 0


@dataclass(eq=False)
class Block:
    """Statements under a loop, under a branch, or merely kept together."""

    parent: "Block | None" = None
    repeats: float | None = None  # for a loop, about how often
    lines: list[Line] = field(default_factory=list)
    last_child: int = 0  # the line at which the block that closed last begins
    shared: dict[Any, Any] = field(default_factory=dict)  # what is computed here, by its meaning
    tape: list[Callable[[], None]] = field(default_factory=list)  # each writes a reverse step

    def __post_init__(self) -> None:
        self.chain: tuple[Block, ...] = (*self.parent.chain, self) if self.parent else (self,)
        self.runs: float = (self.parent.runs if self.parent else 1) * (self.repeats or 1)
        self.loops: int = (self.parent.loops if self.parent else 0) + (self.repeats is not None)


class Pool:
    """Numbers that stay out of the source. Scalars come first, so that their places are fixed."""

    def __init__(self, dtype: type) -> None:
        self.dtype = dtype
        self.scalars: list[float] = []
        self.arrays: list[Array] = []
        self.starts: list[int] = []  # for each array, the integer scalar that holds its offset

    def packed(self, offsets: list[float]) -> Array:
        at = len(self.scalars)
        for slot, array in zip(self.starts, self.arrays, strict=True):
            offsets[slot], at = at, at + array.size
        parts = [np.array(self.scalars, self.dtype), *map(np.ravel, self.arrays)]
        return np.concatenate(parts, dtype=self.dtype)


class Blocks:
    """A block's lines join its parent's when it closes. Until then a line can go before it."""

    def __init__(self) -> None:
        self.root = self.block = Block()
        self.pools = {"reals": Pool(np.float64), "ints": Pool(np.int64)}
        self._names = count()
        self._steps = 0.0

    def fresh(self, prefix: str = "v") -> str:
        number = next(self._names)
        if number > _MOST_LINES:
            raise NotApplicable(f"the model would take over {_MOST_LINES:,} lines of code")
        return f"{prefix}{number}"

    def emit(
        self, text: str, defines: str = "", block: Block | None = None, steps: int = 1
    ) -> None:
        block = block or self.block
        block.lines.append(Line(text, defines))
        self._steps += block.runs * steps

    @contextmanager
    def opened(self, header: str, block: Block) -> Iterator[None]:
        """Write in a child of the current block, which may have been open before."""
        if len(block.chain) > _MOST_INDENTS or block.loops > _MOST_LOOPS:
            raise NotApplicable("the model's conditions or loops nest too deeply to be compiled")
        outer, self.block, block.lines = self.block, block, []
        # An `if` waits for its `else`, so that no line comes between them.
        waiting = outer.lines[outer.last_child :] if header == "else" else []
        del outer.lines[len(outer.lines) - len(waiting) :]
        yield
        self.block, outer.last_child = outer, len(outer.lines)
        outer.lines += waiting
        if header:
            outer.lines.append(Line(f"{header}:"))
        deeper = bool(header)
        outer.lines += [Line(text, name, indent + deeper) for text, name, indent in block.lines]

    def home(self, *blocks: Block) -> Block:
        """Where to compute from what these hold: outside every loop that it can be, else late."""
        chain = self.block.chain
        depth = max((len(block.chain) for block in blocks), default=1)
        while depth < len(chain) and chain[depth].repeats is None:
            depth += 1
        return chain[depth - 1]

    def recall(self, meaning: Any) -> Any:
        """What was kept under this meaning in a block that is still open, or None."""
        for block in self.block.chain:
            if meaning in block.shared:
                return block.shared[meaning]
        return None

    def unwind(self) -> None:
        """Write the reverse steps of all that the current block has computed."""
        while self.block.tape:
            self.block.tape.pop()()

    def packaged(self, work_size: int) -> Function:
        offsets = self.pools["ints"].scalars
        reals, ints = (pool.packed(offsets) for pool in self.pools.values())
        module = load(_OPENING + _printed(self.root.lines), KERNELS)
        return Function(module, reals, ints, work_size, self._steps)


def _printed(lines: list[Line]) -> str:
    """The lines, less those whose results nothing reads."""
    kept: list[Line] = []
    read: set[str] = set()
    for line in reversed(lines):
        if line.defines and line.defines not in read:
            continue
        if line.text.endswith(":") and not (kept and kept[-1].indent > line.indent):
            if not (kept and kept[-1] == Line("else:", "", line.indent)):
                continue
            kept.append(Line("pass", "", line.indent + 1))
        kept.append(line)
        read.update(_NAMES.findall(line.text))
    return "".join(f"{'    ' * (line.indent + 1)}{line.text}\n" for line in reversed(kept))
