"""Scalar expressions as polynomials, of degree one or two, in some unknown variables.

The coefficients are expressions too, and read no unknown. So a form is found once, and evaluated
for any data and any values of the other variables.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgmlang.expr.build import (
    apply,
    constant,
    entry_of_product,
    gather,
    rebuild,
    reduce,
    renamed,
    substitute,
    switch,
)
from pgmlang.expr.nodes import (
    Apply,
    Check,
    Constant,
    Data,
    Expr,
    Gather,
    Plate,
    Random,
    Reduce,
    Switch,
    split_read,
)
from pgmlang.views.conjugate.reading import alike

ZERO, ONE = constant(0.0), constant(1.0)
NO_ELEMENT = constant(-1)


class NotLinear(Exception):
    """The model is not linear-Gaussian. The message is a reason that users see."""


@dataclass(frozen=True)
class Term:
    """The sum over `plate` of `coefficient` times the element with the id `element`, if any."""

    plate: Plate
    element: Expr
    coefficient: Expr


@dataclass(frozen=True)
class Product:
    """The sum over `plate` of `coefficient * left * right`. In a square they are one object."""

    plate: Plate
    coefficient: Expr
    left: "Form"
    right: "Form"


@dataclass(frozen=True, eq=False)
class Form:
    offset: Expr = ZERO
    terms: tuple[Term, ...] = ()
    products: tuple[Product, ...] = ()

    def scaled(self, scale: Callable[[Expr], Expr]) -> "Form":
        """The form with a linear function applied to each coefficient."""
        return Form(
            ZERO if self.offset is ZERO else scale(self.offset),
            tuple(replace(term, coefficient=scale(term.coefficient)) for term in self.terms),
            tuple(replace(part, coefficient=scale(part.coefficient)) for part in self.products),
        )


def total(forms: Sequence[Form]) -> Form:
    offsets = [form.offset for form in forms if form.offset is not ZERO]
    # Merging like terms keeps a function that uses its argument twice from doubling them.
    alike: dict[tuple[Plate, Expr], list[Expr]] = {}
    for term in (term for form in forms for term in form.terms):
        alike.setdefault((term.plate, term.element), []).append(term.coefficient)
    return Form(
        apply("add", *offsets) if offsets else ZERO,
        tuple(Term(*key, apply("add", *parts)) for key, parts in alike.items()),
        tuple(product for form in forms for product in form.products),
    )


def ids_of(variable: Random) -> Expr:
    count = int(np.prod(variable.shape, dtype=np.int64))
    ids = np.arange(variable.first, variable.first + count).reshape(variable.shape)
    return Data(variable.name, ids)


class Expander:
    """Finds the forms of expressions in `unknown`. `ids` gives the array of a variable's ids."""

    def __init__(self, unknown: Collection[Random], ids: Callable[[Random], Expr] = ids_of) -> None:
        self._unknown = unknown
        self._find_ids = ids
        self._ids: dict[Random, Expr] = {}
        self._reads: dict[Expr, Random | None] = {}
        self._forms: dict[Expr, Form] = {}

    def unknown_in(self, node: Expr) -> Random | None:
        """One of the unknown variables that an expression reads, if there are any."""
        if not node.random:
            return None
        if isinstance(node, Random):
            return node if node in self._unknown else None
        if node not in self._reads:
            self._reads[node] = next(filter(None, map(self.unknown_in, node.children)), None)
        return self._reads[node]

    def known(self, node: Expr, role: str) -> Expr:
        if found := self.unknown_in(node):
            raise NotLinear(f"{role} depends on {found.name}")
        return node

    def linear(self, node: Expr) -> Form:
        form = self.quadratic(node)
        if form.products:
            raise self._refusal(node)
        return form

    def quadratic(self, node: Expr) -> Form:
        if node not in self._forms:
            self._forms[node] = self._expand(node) if self.unknown_in(node) else Form(node)
        return self._forms[node]

    def _refusal(self, node: Expr) -> NotLinear:
        found = self.unknown_in(node)
        return NotLinear(f"{found.name if found else 'a variable'} is not used linearly")

    def _expand(self, node: Expr) -> Form:
        base, indices = split_read(node)
        for index in indices:
            self.known(index, "an index or a condition")
        if isinstance(base, Random):
            if base not in self._ids:
                self._ids[base] = self._find_ids(base)
            site = node.site if isinstance(node, Gather) else None
            return Form(ZERO, (Term((), gather(self._ids[base], indices, site), ONE),))
        if isinstance(base, Apply) and base.name == "matmul":
            return self.quadratic(entry_of_product(base, indices))
        if isinstance(node, Apply):
            return self._operation(node)
        if isinstance(node, Switch):
            return self._switch(node)
        if isinstance(node, Check):
            form = self.quadratic(node.value)
            if any(map(self.unknown_in, node.children[1:])):
                raise self._refusal(node)
            return replace(form, offset=rebuild(node, [form.offset, *node.children[1:]]))
        if isinstance(node, Reduce) and node.reduction == "sum":
            return self._sum(node)
        raise self._refusal(node)

    def _operation(self, node: Apply) -> Form:
        first, last = node.children[0], node.children[-1]
        if node.name == "add":
            return total([self.quadratic(child) for child in node.children])
        if node.name == "neg":
            return self.quadratic(first).scaled(lambda part: -part)
        if node.name == "div" and not self.unknown_in(last):
            return self.quadratic(first).scaled(lambda c: apply("div", c, last, span=node.span))
        if node.name == "pow" and isinstance(last, Constant) and last.value in (1, 2):
            return self.quadratic(first) if last.value == 1 else self._square(first)
        varying = [child for child in node.children if self.unknown_in(child)]
        if node.name not in ("mul", "times") or len(varying) > 2:
            raise self._refusal(node)
        fixed = [child for child in node.children if not self.unknown_in(child)]
        if len(varying) == 1:
            form = self.quadratic(varying[0])
        else:
            # Signs stand apart, so that `-d * d` is seen to be a square.
            signed = [isinstance(child, Apply) and child.name == "neg" for child in varying]
            left, right = (c.children[0] if s else c for c, s in zip(varying, signed, strict=True))
            sides = self.linear(left), self.linear(left if alike(left, right) else right)
            form = Form(products=(Product((), constant((-1.0) ** sum(signed)), *sides),))
        return form.scaled(lambda part: apply("mul", part, *fixed))

    def _square(self, node: Expr) -> Form:
        if isinstance(node, Apply) and node.name == "sqrt":
            return self.quadratic(node.children[0])
        form = self.linear(
            node.children[0] if isinstance(node, Apply) and node.name == "abs" else node
        )
        return Form(products=(Product((), ONE, form, form),))

    def _switch(self, node: Switch) -> Form:
        self.known(node.selector, "a condition")
        return switched(node.selector, [self.quadratic(branch) for branch in node.branches])

    def _sum(self, node: Reduce) -> Form:
        plate, fresh = renamed(node.plate)
        body = substitute(node.body, fresh)
        form = self.quadratic(body)
        return Form(
            ZERO if form.offset is ZERO else reduce("sum", plate, form.offset, node.span),
            tuple(replace(term, plate=plate + term.plate) for term in form.terms),
            tuple(replace(part, plate=plate + part.plate) for part in form.products),
        )


def switched(selector: Expr, forms: Sequence[Form]) -> Form:
    """The form at the position `selector`. The others' coefficients are 0 and never fault."""
    lone = [form.terms[0] for form in forms if len(form.terms) == 1 and not form.products]
    if len(lone) == len(forms) and not any(term.plate for term in lone):
        elements = switch(selector, [term.element for term in lone])
        coefficients = switch(selector, [term.coefficient for term in lone])
        offsets = [form.offset for form in forms]
        offset = ZERO if set(offsets) == {ZERO} else switch(selector, offsets)
        return Form(offset, (Term((), elements, coefficients),))

    def only(position: int, node: Expr, otherwise: Expr) -> Expr:
        return switch(selector, [node if at == position else otherwise for at in range(len(forms))])

    def masked(position: int, form: Form) -> Form:
        terms = tuple(
            Term(
                t.plate, only(position, t.element, NO_ELEMENT), only(position, t.coefficient, ZERO)
            )
            for t in form.terms
        )
        products = []
        for part in form.products:
            left = masked(position, part.left)
            right = left if part.right is part.left else masked(position, part.right)
            products.append(
                Product(part.plate, only(position, part.coefficient, ZERO), left, right)
            )
        offset = ZERO if form.offset is ZERO else only(position, form.offset, ZERO)
        return Form(offset, terms, tuple(products))

    return total([masked(position, form) for position, form in enumerate(forms)])
