"""Text to tokens, with only the line ends that separate something."""

import re
from collections.abc import Iterator
from typing import TypeAlias

MAX_NESTING = 50

# Kind, start, end and the number of open brackets. A keyword's or an operator's kind is its text.
# WORD is a name that the parser may take for a statement's keyword, and BAD_... is no token.
Token: TypeAlias = tuple[str, int, int, int]

END = "_END"
END_OF_TEXT = "$END"
RESERVED = frozenset(
    {"if", "then", "else", "for", "in", "match", "and", "or", "not", "true", "false"}
)
QUERY_WORDS = frozenset({"given", "do", "using"})
SOFT_KEYWORDS = QUERY_WORDS | {
    *("data", "var", "param", "factor", "energy", "require", "observe", "type", "def", "model"),
    *("return", "import", "query", "from", "by"),
}
_ENDS_A_LINE = frozenset({"NAME", "WORD", "NUMBER", "NUMBERS", "STRING", "true", "false", *")]}"})
_BEFORE_LITERAL = frozenset({"=", "[", ",", "(", "=>", ""})

_NUMBER = r"(?:[0-9]++(?:\.(?!\.)[0-9]*+)?+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?+"
_WIDE = r"[^\x00-\x7f\s]"
_TOKEN = re.compile(
    rf"""[^\S\n]*+(?:\#[^\n]*+)?+(?:
      (?P<NAME>(?:[A-Za-z_]|{_WIDE})(?:\w++|{_WIDE})*+)
    | (?P<NUMBER>{_NUMBER})
    | (?P<operator>\.\.<?|=>|[=!<>]=|//|[-+*/%@^<>=~:,.])
    | (?P<opening>[(\[{{]) | (?P<closing>[)\]}}])
    | (?P<line_end>\n)
    | (?P<STRING>"(?:[^"\\\n]++|\\.)*+") | (?P<quoted>`(?:[^`\\\n]++|\\.)++`)
    | (?P<BAD_QUOTE>["`][^\n]*+) | (?P<BAD_CHARACTER>.) | (?P<end_of_text>\Z))""",
    re.VERBOSE,
)
_NUMBERS = re.compile(rf"\[\s*+-?{_NUMBER}(?:\s*+,\s*+-?{_NUMBER})*+\s*+,?\s*+\]")
_MAKES_A_NAME = re.compile(r"\[|[^\S\n]*+(?:~|=(?![=>]))")


def tokens(text: str, is_query: bool = False) -> Iterator[Token]:
    """Every token of `text`, and then END_OF_TEXT. `is_query` is for a query without its word."""
    brackets: list[str] = []
    previous = ""
    line_end: Token | None = None  # held back until the next token shows whether it counts
    position = int(text.startswith("\ufeff"))
    while found := _TOKEN.match(text, position):
        kind = str(found.lastgroup)
        start, position = found.span(kind)
        depth = len(brackets)
        if kind == "line_end":
            if not line_end and previous in _ENDS_A_LINE and (not depth or brackets[-1] == "{"):
                line_end = (END, start, position, depth)
            continue
        if kind == "end_of_text":
            break
        word = text[start:position]
        if kind == "NAME":
            kind = _kind_of_word(word, text, position)
        elif kind == "operator":
            kind = word
        elif kind == "quoted":
            kind = "NAME"
        elif kind == "closing":
            kind = word
            del brackets[-1:]
        elif kind == "opening":
            if previous in _BEFORE_LITERAL and (run := _NUMBERS.match(text, start)):
                kind, position = "NUMBERS", run.end()
            else:
                kind = word if depth < MAX_NESTING else "BAD_NESTING"
                brackets.append(word)
        if line_end and (
            kind in ("then", "else", "}") or (is_query and kind == "WORD" and word in QUERY_WORDS)
        ):
            line_end = None
        if line_end:
            yield line_end
        if not depth and (line_end or not previous):
            is_query = (kind == "WORD" and word == "query") or (is_query and not previous)
        yield kind, start, position, depth
        previous, line_end = kind, None
    end = len(text.rstrip())
    yield END_OF_TEXT, end, end, len(brackets)


def _kind_of_word(word: str, text: str, end: int) -> str:
    if word in RESERVED:
        return word
    if word in SOFT_KEYWORDS and not _MAKES_A_NAME.match(text, end):
        return "WORD"
    return "NAME" if word.isidentifier() else "BAD_NAME"


def unquote(text: str) -> str:
    r"""The text between quotes or backticks. The escapes are \\, \", \`, \n, \r and \t."""
    controls = {"n": "\n", "r": "\r", "t": "\t"}
    if "\\" not in text:
        return text[1:-1]
    return re.sub(r'\\([\\"`nrt])', lambda escape: controls.get(escape[1], escape[1]), text[1:-1])
