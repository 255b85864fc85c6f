"""Runs the grammar's tables over the tokens."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from pgmlang.base.errors import Error, ModelError, raise_all
from pgmlang.base.source import Source, Span
from pgmlang.syntax import tree
from pgmlang.syntax.builder import Builder
from pgmlang.syntax.complaints import complaint
from pgmlang.syntax.lexer import END, END_OF_TEXT, Token, tokens, unquote
from pgmlang.syntax.tables import SPLICE, tables

_MAX_ERRORS = 20
_MAX_STACK = 1000  # brackets meet their own limit first; this one is for `- - - x` and the like


def parse_file(source: Source) -> tree.File:
    """Parse a model. After a fault, go on from the next statement to report the others too."""
    parser = _Parser(source)
    errors: list[Error] = []
    while len(errors) < _MAX_ERRORS:
        try:
            statements = parser.run("file")
        except ModelError as error:
            errors.append(error)
            if parser.skip_statement():
                continue
        break
    raise_all(errors)
    builder = parser.builder
    return tree.File(statements, builder.names, builder.states, builder.bound)


def parse_query(source: Source) -> tree.Query:
    query: tree.Query = _Parser(source, is_query=True).run("query")
    return query


def parse_algorithm(source: Source) -> tree.Name | tree.Call:
    algorithm: tree.Name | tree.Call = _Parser(source).run("algorithm")
    return algorithm


def parse_expression(source: Source) -> tree.Node:
    expression: tree.Node = _Parser(source).run("expression")
    return expression


def names_in_text(text: str) -> set[str]:
    words = (text[start:end] for kind, start, end, _ in tokens(text) if kind in ("NAME", "WORD"))
    return {unquote(word) if word[0] == "`" else word for word in words}


def single_line(span: Span) -> str:
    """A statement's text without its comments and line ends."""
    text, pieces, read_to = span.text, [], 0
    for kind, start, end, _ in tokens(text, is_query=True):
        gap = text[read_to:start]
        piece = " ".join(text[start:end].split()) if kind == "NUMBERS" else text[start:end]
        pieces += [" " if "\n" in gap else gap, "," if kind == END else piece]
        read_to = start if kind == END else end
    return "".join(pieces)


@cache
def _promoted(below: int, symbol: str, following: str) -> int:
    """The state once a lone part has risen, as a name does through every level of precedence."""
    moves, rules, _, _ = tables()
    state = moves[below][symbol]
    if (move := moves[state].get(following, 0)) < 0:
        symbol, length, action, _, _ = rules[~move]
        if length == 1 and not action:
            return _promoted(below, symbol, following)
    return state


class _Parser:
    def __init__(self, source: Source, is_query: bool = False) -> None:
        self.source = source
        self.builder = Builder()
        self.tokens: Iterator[Token] = tokens(source.text, is_query)
        self.token: Token = (END, 0, 0, 0)

    def skip_statement(self) -> bool:
        """Pass over the rest of a top-level statement, and say whether another follows."""
        while self.token[0] not in (END_OF_TEXT, "BAD_NESTING"):
            if self.token[0] == END and self.token[3] == 0:
                return True
            self.token = next(self.tokens)
        return False

    def run(self, start: str) -> Any:
        moves, rules, first_states, last_states = tables()
        text, last_state = self.source.text, last_states[start]
        states = [first_states[start]]
        stack: list[tuple[Any, int]] = []  # each part's value, and where it starts
        read_to = 0
        for token in self.tokens:
            kind, token_start, token_end, _ = self.token = token
            word = text[token_start:token_end]
            if kind == "WORD":
                kind = word if word in moves[states[-1]] else "NAME"
            while (move := moves[states[-1]].get(kind)) is not None and move < 0:
                symbol, length, action, taken, spliced = rules[~move]
                if length == 1 and not action:
                    states[-1] = _promoted(states[-2], symbol, kind)
                    continue
                bottom = len(stack) - length
                begin = stack[bottom][1] if length else token_start
                value = self._reduce(action, stack[bottom:], taken, spliced, begin, read_to)
                stack[bottom:] = [(value, begin)]
                states[bottom + 1 :] = [moves[states[bottom]][symbol]]
            if kind == END_OF_TEXT and states[-1] == last_state:
                break
            if move is None or len(stack) > _MAX_STACK:
                span = Span(self.source, token_start, token_end)
                raise complaint(kind if move is None else "BAD_NESTING", span, states, stack)
            states.append(move)
            stack.append((word, token_start))
            read_to = token_end
        return stack[0][0]

    def _reduce(
        self,
        action: str,
        parts: list[tuple[Any, int]],
        taken: list[int],
        spliced: list[int],
        start: int,
        end: int,
    ) -> Any:
        values: list[Any] = []
        for position in taken:
            value = parts[position][0]
            if position not in spliced:
                values.append(value)
            elif values:
                values += value
            else:
                values = value  # a list that grows to the left is never copied
        if action == SPLICE:
            return values
        if not action:
            return values[0] if values else None
        return getattr(self.builder, action)(Span(self.source, start, end), *values)
