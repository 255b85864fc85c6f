"""Literals of the language as Python values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgmlang.base.errors import ModelError, OptionError
from pgmlang.graph.queries import Using
from pgmlang.syntax import tree

Evaluate = Callable[[tree.Node], Any]


def python_value(node: tree.Node, evaluate: Evaluate) -> Any:
    """Lists, which may be ragged, and dicts by label; `evaluate` gives whatever else is met."""
    if isinstance(node, tree.Number):
        return node.value
    if isinstance(node, tree.Numbers):
        return node.values.tolist()
    if isinstance(node, tree.String):
        return node.text
    if isinstance(node, tree.Items):
        return [python_value(item, evaluate) for item in node.items]
    if not isinstance(node, tree.Table):
        return evaluate(node)
    table = {_key(key): python_value(entry, evaluate) for key, entry in node.entries}
    if len(table) < len(node.entries):
        raise ModelError("a label is listed twice", node.span)
    return table


def _key(node: tree.Node) -> str:
    return node.text if isinstance(node, tree.Name | tree.String) else node.span.text


def plain_atom(node: tree.Node) -> Any:
    if isinstance(node, tree.Name):
        return np.inf if node.span.text == "inf" else node.text
    if isinstance(node, tree.Unary) and "".join(node.span.text.split()) == "-inf":
        return -np.inf
    hint = 'write a number, true, false, a state, a "string" or a [list] of those'
    raise ModelError("this is not a literal", node.span, hint)


def using_of(node: tree.Name | tree.Call, evaluate: Evaluate) -> Using:
    if isinstance(node, tree.Name):
        return Using(node.text, {}, node.span)
    if node.arguments:
        raise OptionError("an option is written name = value", node.arguments[0].span)

    def atom(part: tree.Node) -> Any:
        return part.span.text if isinstance(part, tree.Index) else evaluate(part)

    options = {}
    for name, value in node.named:
        if name.text in options:
            raise OptionError(f"the option {name.text} is given twice", name.span)
        options[name.text] = python_value(value, atom)
    return Using(node.function.text, options, node.span)
