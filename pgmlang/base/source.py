"""Places in a user's text."""

from dataclasses import dataclass

_SHOWN_WIDTH = 100


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """A text and the name that messages call it by."""

    name: str
    text: str


@dataclass(frozen=True, slots=True)
class Span:
    """The characters `start` to `end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}"

    def brief(self) -> str:
        """The text on one short line, with its place, to quote inside a sentence."""
        words = " ".join(self.text[:200].split())
        return f"`{words if len(words) <= 60 else words[:57] + '...'}` ({self})"

    def excerpt(self) -> str:
        """The source line with carets under the span. A long line is cut to what is near."""
        text = self.source.text
        line_start = self.start - self.column + 1
        line_end = text.find("\n", self.start)
        left = max(line_start, self.start - _SHOWN_WIDTH * 2 // 3)
        right = min(len(text) if line_end < 0 else line_end, left + _SHOWN_WIDTH)
        shown = "".join(char if char.isprintable() else " " for char in text[left:right])
        carets = "^" * max(1, min(self.end, right) - self.start)
        number = str(self.line)
        return (
            f"  {number} | {shown.rstrip()}\n"
            f"  {' ' * len(number)} | {' ' * (self.start - left)}{carets}"
        )
