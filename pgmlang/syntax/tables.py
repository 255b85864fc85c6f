"""The LALR tables that Lark makes from the grammar, kept between runs.

They are kept as JSON, not as Lark's own pickle: a warm start then imports no Lark, and a cache
folder that others can write to cannot make us run their code.
"""

import json
import zlib
from functools import cache
from typing import Any, NamedTuple

from pgmlang.base.files import cache_folder, read_checked, shipped, write_checked

STARTS = ("file", "query", "algorithm", "expression")
SPLICE = "splice"  # the action of a rule whose parts join those of the rule around it
_LAYOUT = b"1"  # changes with the meaning of `Tables`


class Tables(NamedTuple):
    # For each state and symbol, the next state, or ~r to reduce by rule r.
    moves: list[dict[str, int]]
    # For each rule: its symbol, its length, its action ("" for none), the parts that the action
    # takes, and which of those are spliced.
    rules: list[tuple[str, int, str, list[int], list[int]]]
    first_states: dict[str, int]
    last_states: dict[str, int]


@cache
def tables() -> Tables:
    grammar = (shipped("grammar") / "pgm.lark").read_bytes()
    seed = zlib.crc32(grammar + _LAYOUT)
    path = cache_folder() / f"grammar-{seed:08x}.json"
    if kept := read_checked(path, seed):
        return Tables(*json.loads(kept))
    made = _make_tables(grammar.decode())
    write_checked(path, seed, json.dumps(made, separators=(",", ":")).encode())
    return made


def _make_tables(grammar: str) -> Tables:
    from lark import Lark

    lark = Lark(grammar, parser="lalr", lexer="basic", start=list(STARTS))
    made = lark.parse_interactive("", "file").parser_state.parse_conf.parse_table
    spelling = {terminal.name: terminal.pattern.value for terminal in lark.terminals}
    numbers = {rule: number for number, rule in enumerate(lark.rules)}

    def key(symbol: str) -> str:
        is_rule = symbol != symbol.upper()
        return f"<{symbol}>" if is_rule else spelling.get(symbol, symbol)

    def describe(rule: Any) -> tuple[str, int, str, list[int], list[int]]:
        parts = rule.expansion
        taken = [
            position
            for position, part in enumerate(parts)
            if rule.options.keep_all_tokens or not (part.is_term and part.filter_out)
        ]
        spliced = [at for at in taken if not parts[at].is_term and parts[at].name.startswith("_")]
        action = SPLICE if rule.origin.name.startswith("_") else str(rule.alias or "")
        return key(rule.origin.name), len(parts), action, taken, spliced

    moves = [
        {
            key(symbol): target if isinstance(target, int) else ~numbers[target]
            for symbol, (_, target) in made.states[state].items()
        }
        for state in range(len(made.states))
    ]
    return Tables(moves, list(map(describe, lark.rules)), made.start_states, made.end_states)
