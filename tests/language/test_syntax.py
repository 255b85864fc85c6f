import pytest

import pgmlang
from pgmlang.base.source import Source
from pgmlang.lowering import parse_literal, parse_using
from pgmlang.syntax import tables, tree
from pgmlang.syntax.parser import parse_expression, parse_file


def bracketed(node):
    match node:
        case tree.Chain():
            pairs = zip(node.operators, node.operands[1:], strict=True)
            rest = "".join(f" {operator} {bracketed(operand)}" for operator, operand in pairs)
            return f"({bracketed(node.operands[0])}{rest})"
        case tree.Comparison():
            return f"({bracketed(node.left)} {node.operator} {bracketed(node.right)})"
        case tree.Range():
            return f"({bracketed(node.low)} to {bracketed(node.high)})"
        case tree.Unary():
            return f"({node.operator} {bracketed(node.operand)})"
        case tree.Conditional():
            arms = "".join(f"{bracketed(c)} ? {bracketed(v)} : " for c, v in node.branches)
            return f"({arms}{bracketed(node.otherwise)})"
    return node.span.text


def statements(text):
    return [type(s).__name__ for s in parse_file(Source("t", text)).statements]


@pytest.mark.parametrize(
    ("text", "grouped"),
    [
        ("a or b and not c == d", "(a or (b and (not (c == d))))"),
        ("a in b..c + d * e", "(a in (b to (c + (d * e))))"),
        ("a - b + c", "(a - b + c)"),
        ("a * b // c % d @ e / f", "(a * b // c % d @ e / f)"),
        ("-a ^ b ^ -c * d", "((- (a ^ (b ^ (- c)))) * d)"),
        ("-2 ^ 2", "(- (2 ^ 2))"),
        ("a[0] ^ f(b)", "(a[0] ^ f(b))"),
        ("if a then b else c or d", "(a ? b : (c or d))"),
        ("if a then if b then c else d else if e then f else g", "(a ? (b ? c : d) : e ? f : g)"),
        ("1..2", "(1 to 2)"),
        ("1. + .5..<2e1", "((1. + .5) to 2e1)"),
        ("order or notes", "(order or notes)"),
    ],
)
def test_precedence(text, grouped):
    assert bracketed(parse_expression(Source("t", text))) == grouped


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("\n\n# note\na = 1 # note\n\n\nb = 2", ["Assignment"] * 2),
        ("a = f(1,\n2\n)\nb = [1\n+ 2]", ["Assignment"] * 2),
        ("a = 1 +\n# note\n2\nb ~\nf()", ["Assignment"] * 2),
        ("a = if b\nthen c\n\nelse d", ["Assignment"]),
        ("a ~ f({x: 1\ny: 2,\nz: 3,\n})", ["Assignment"]),
        ("a = match b { c, d => 1, e, f => 2\n_, _ => 3 }", ["Assignment"]),
        ("if a { }\nelse if b { }\nelse { }", ["If"]),
        ("query map()\ngiven a\ndo b = 1\nusing c", ["Query"]),
        ("query map()\ndo ~ f()\ngiven = 1", ["Query", "Assignment", "Assignment"]),
        ("a = 1\ndo(b)", ["Assignment", "Call"]),
        ("energy ~ f()\nenergy[0] = 1\nenergy = 1", ["Assignment"] * 3),
        ("energy (a != b) * w\nenergy [1, 2][a]\nenergy energy", ["Weighting"] * 3),
        (
            'data from: int from "f" by "k"\nvar by: bool ~ f()',
            ["Declaration"] * 2 + ["Assignment"],
        ),
        ("a = {data, model\ntype}", ["Assignment"]),
        ("größe ~ f()\n`if # not` ~ f()\nनाम = 1", ["Assignment"] * 3),
        ("\ufeffa = 1\r\nb = 2\r\n", ["Assignment"] * 2),
    ],
)
def test_line_ends_and_keywords(text, kinds):
    assert statements(text) == kinds


@pytest.mark.parametrize(
    "text", ["a = 1\n+ 2", "a = 1 b = 2", "a = 1\ngiven b", "if = 1", "a = 1 < 2 < 3", "a = [1 2]"]
)
def test_refused(text):
    with pytest.raises(pgmlang.Error):
        statements(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[[1, -2], [3]]", [[1, -2], [3]]),
        ("[1.5e1, .5,\n]", [15.0, 0.5]),
        ('[true, low, "12+"]', [True, "low", "12+"]),
        (r'"a\"b\\c\d"', 'a"b\\c\\d'),
        ("{a: 1, 2: -inf}", {"a": 1, "2": float("-inf")}),
    ],
)
def test_literals(text, value):
    assert repr(parse_literal(text)) == repr(value)


def test_using():
    using = parse_using("beam(width = 5, clusters = [[a, b[0]], [c]])")
    assert using.algorithm == "beam"
    assert using.options == {"width": 5, "clusters": [["a", "b[0]"], ["c"]]}


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setattr(tables, "cache_folder", lambda: folder)
    load = tables.tables.__wrapped__
    rules = len(load().rules)
    [kept] = folder.iterdir()
    kept.write_bytes(kept.read_bytes().replace(b'"draw"', b'"drew"'))
    assert "draw" in [rule[2] for rule in load().rules]
    folder = kept / "beneath a file"
    assert len(load().rules) == rules
