"""Words a syntax error."""

from collections.abc import Sequence
from typing import Any

from pgmlang.base.errors import ModelError, near_miss
from pgmlang.base.source import Span
from pgmlang.syntax.lexer import END, END_OF_TEXT, MAX_NESTING, RESERVED
from pgmlang.syntax.tables import tables
from pgmlang.syntax.tree import Comparison, Name

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in")
_STATEMENT_WORDS = (
    *("data", "var", "param", "factor", "energy", "require", "observe", "type", "def", "model"),
    *("return", "import", "query", "for", "given", "using"),
)
_PUNCTUATION = ("then", "else", "=>", ":", ",", ")", "]", "}", "~", "=", "{", "(", "in")
_CHARACTER_HINTS = {
    "'": 'strings go in double quotes: "text"',
    ";": "a line end separates statements",
    "&": "write 'and'",
    "|": "write 'or'",
    "!": "write 'not'",
}


def complaint(
    kind: str, span: Span, states: list[int], stack: Sequence[tuple[Any, int]]
) -> ModelError:
    """The error for a token that cannot follow the parts in `stack`."""
    if kind.startswith("BAD_"):
        return _bad_token(kind, span)
    opening = _open_bracket(span, stack)
    if kind == END_OF_TEXT and opening:
        return ModelError(f"this '{opening.text}' is never closed", opening)
    found = {END: "the end of the line", END_OF_TEXT: "the end of the text"}.get(kind)
    found = found or f"'{span.text[:40]}'"
    wanted = _wanted(states)
    message = f"expected {wanted}, but found {found}" if wanted else f"{found} cannot stand here"
    hint = _hint(kind, span, stack)
    if not hint and opening and opening.text != "{" and opening.line < span.line:
        hint = f"the '{opening.text}' on line {opening.line} is still open"
    return ModelError(message, span, hint)


def _bad_token(kind: str, span: Span) -> ModelError:
    if kind == "BAD_NESTING":
        return ModelError(f"this is nested too deeply: the limit is {MAX_NESTING} levels", span)
    if kind == "BAD_QUOTE":
        return ModelError(f"this {span.text[0]} is not closed on its line", span)
    if kind == "BAD_NAME":
        hint = "operators and quotes are plain ASCII; an unusual name goes in `backticks`"
        return ModelError(f"{span.text[:40]!r} is not a name, a number or an operator", span, hint)
    message = f"the character {span.text!r} has no meaning here"
    return ModelError(message, span, _CHARACTER_HINTS.get(span.text))


def _open_bracket(span: Span, stack: Sequence[tuple[Any, int]]) -> Span | None:
    for value, start in reversed(stack):
        if isinstance(value, str) and value in _CLOSERS:
            return Span(span.source, start, start + 1)
    return None


def _wanted(states: list[int]) -> str:
    if _accepts(states, "query"):
        return "a statement"
    if _accepts(states, "NUMBER"):
        return "a value"
    words = {"NAME": "a name", "STRING": "a string", **{p: f"'{p}'" for p in _PUNCTUATION}}
    if _accepts(states, "+"):  # a whole value came before, which need not go on
        del words["("], words["in"]
    wanted = [word for kind, word in words.items() if _accepts(states, kind)][:3]
    return " or ".join(wanted + ["the end of the line"] * _accepts(states, END))


def _accepts(states: list[int], kind: str) -> bool:
    """Whether the token would be read in the end: LALR may reduce before it finds a fault."""
    moves, rules, _, _ = tables()
    states = states.copy()
    while (move := moves[states[-1]].get(kind)) is not None and move < 0:
        symbol, length = rules[~move][:2]
        del states[len(states) - length :]
        states.append(moves[states[-1]][symbol])
    return move is not None


def _hint(kind: str, span: Span, stack: Sequence[tuple[Any, int]]) -> str | None:
    *_, before, last = None, None, *(value for value, _ in stack[-2:])
    if kind in _COMPARISONS and (before in _COMPARISONS or isinstance(last, Comparison)):
        return "comparisons do not chain: write 'a < b and b < c'"
    if kind == "*" and last == "*":
        return "a power is written a ^ b"
    if kind == "if":
        return "write 'if c then a else b', in parentheses when it is an operand"
    if kind == "not":
        return "write 'not x in {a, b}'"
    if kind in RESERVED:
        return f"'{kind}' is reserved: as a name write `{kind}`, and as a state \"{kind}\""
    if kind == "=":
        return "a comparison is written '=='"
    if kind == "==":
        return "a definition or an observation is written with one '='"
    word = last.text if isinstance(last, Name) else last
    starts_line = stack and span.source.text[: stack[-1][1]].rstrip(" \t")[-1:] in ("", "\n")
    if starts_line and isinstance(word, str) and word not in _STATEMENT_WORDS:
        return near_miss(word, _STATEMENT_WORDS)
    return None
