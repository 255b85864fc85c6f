"""Finds what an expression means as a polynomial in the statistics of one variable."""

import math
import operator
from collections.abc import Callable
from functools import reduce as fold

from pgmlang.distributions.definition import total
from pgmlang.distributions.exponential import (
    INVERSE,
    LOG,
    LOG_COMPLEMENT,
    LOG_DETERMINANT,
    Statistic,
    raised,
)
from pgmlang.expr.affine import box_of
from pgmlang.expr.build import (
    apply,
    build,
    entry_of_product,
    gather,
    is_number,
    reduce,
    renamed,
    substitute,
)
from pgmlang.expr.nodes import Apply, Constant, Expr, Reduce, Switch, plate_symbols, split_read
from pgmlang.graph.variables import Variable
from pgmlang.views.conjugate.polynomials import (
    ONE,
    NotConjugate,
    Polynomial,
    added,
    gated,
    single,
)
from pgmlang.views.conjugate.reading import Indices, Readers, is_operation

Range = tuple[float, float]


class Expansion:
    """Expressions are scalars without checks. The variable's values lie within `ends`."""

    def __init__(self, variable: Variable, ends: Range, readers: Readers) -> None:
        self.variable, self.ends, self._readers = variable, ends, readers
        self._known: dict[Expr, Polynomial] = {}

    def __call__(self, node: Expr) -> Polynomial:
        if node not in self._known:
            self._known[node] = self._expand(node) if self._reads(node) else Polynomial(node)
        return self._known[node]

    def _reads(self, node: Expr) -> bool:
        return self.variable.node in self._readers(node)

    def _refusal(self, use: str) -> NotConjugate:
        return NotConjugate(f"{self.variable.name} is used in {use}")

    def _place(self, node: Expr) -> Indices | None:
        """The indices, if this is a part of the variable itself."""
        base, indices = split_read(node)
        if base is not self.variable.node:
            return None
        if any(map(self._reads, indices)):
            raise self._refusal("its own index")
        return indices

    def _expand(self, node: Expr) -> Polynomial:
        base, indices = split_read(node)
        if (place := self._place(node)) is not None:
            return single(Statistic("value"), place)
        if any(map(self._reads, indices)):
            raise self._refusal("a condition" if indices[0].kind == "bool" else "an index")
        if indices and is_operation(base, "matmul"):
            return self(entry_of_product(base, indices))
        if indices and is_operation(base, "inverse"):
            return self._inverse(base.children[0], indices)
        if isinstance(node, Switch):
            return self._through(node, self)
        if isinstance(node, Reduce) and node.reduction == "sum":
            return self._sum(node)
        if isinstance(node, Apply):
            return self._operation(node)
        raise self._refusal("a function that is not linear")

    def _operation(self, node: Apply) -> Polynomial:
        first, last = node.children[0], node.children[-1]
        match node.name:
            case "add":
                return added(map(self, node.children))
            case "neg":
                return self(first).scaled(operator.neg)
            case "times" if not self._reads(first):
                return self(last).scaled(lambda part: apply("times", first, part))
            case "times":
                return self(first) * self(last)
            case "mul" | "div" | "sqrt" | "pow":
                return self._power(node, 1)
            case "log":
                return self._log(first)
            case "log1p":
                return self._log(1.0 + first)
            case "min" | "max" if (inner := self._unclipped(node)) is not node:
                return self(inner)
            case "matmul":
                return self(entry_of_product(node, ()))
            case "logdet":
                return self._log_determinant(first)
            case "normal_log_density":
                return self(_normal_log_density(first, last))
        raise self._refusal(node.name.replace("softplus", "a logistic term"))

    def _through(self, node: Switch, expand: Callable[[Expr], Polynomial]) -> Polynomial:
        if not self._reads(node.selector):
            return gated(node.selector, [expand(branch) for branch in node.branches])
        if node.selector.kind == "bool" and self.always(node.selector):
            return expand(node.branches[1])
        raise self._refusal("a condition")

    def always(self, test: Expr) -> bool:
        """Whether a test holds throughout the support, but for its ends."""
        if is_operation(test, "and"):
            return all(map(self.always, test.children))
        if isinstance(test, Reduce):
            return test.reduction == "all" and self.always(test.body)
        if is_operation(test, "definite"):
            return self._is_matrix(test.children[0])
        if not is_operation(test, "ge", "gt", "le", "lt"):
            return is_number(test, 1)
        small, large = test.children[:: 1 if is_operation(test, "le", "lt") else -1]
        most, least = self._range(small)[1], self._range(large)[0]
        closed = self.variable.domain.number_kind == "real" or is_operation(test, "le", "ge")
        return most <= least if closed else most < least

    def _range(self, node: Expr) -> Range:
        if isinstance(node, Constant) and not node.shape:
            return float(node.value), float(node.value)
        if split_read(node)[0] is self.variable.node:
            return self.ends
        if is_operation(node, "abs"):
            return 0, max(map(abs, self._range(node.children[0])))
        if is_operation(node, "neg"):
            low, high = self._range(node.children[0])
            return -high, -low
        if is_operation(node, "add"):
            lows, highs = zip(*map(self._range, node.children), strict=True)
            return sum(lows), sum(highs)
        if isinstance(node, Reduce) and self._is_whole_simplex(node):
            return 1, 1
        return -math.inf, math.inf

    def _unclipped(self, node: Expr) -> Expr:
        """`min(max(p, 0), 1)` as `p`, where that changes nothing."""
        if not is_operation(node, "min") or not is_operation(floored := node.children[0], "max"):
            return node
        limits = (*floored.children[1:], *node.children[1:])
        if len(limits) != 2 or not (is_number(limits[0], 0) and is_number(limits[1], 1)):
            return node

        def clipped(part: Expr) -> Expr:
            if isinstance(part, Switch) and self._reads(part):
                return Switch(part.selector, list(map(clipped, part.branches)), "real")
            low, high = self._range(part)
            if low >= 0 and high <= 1:
                return part
            if self._reads(part):
                raise self._refusal("a probability that is not a multiple of it")
            return apply("min", apply("max", part, 0.0), 1.0)

        return clipped(floored.children[0])

    def _is_whole_simplex(self, node: Reduce) -> bool:
        place, box = self._place(node.body), box_of(node.plate)
        if (
            self.variable.domain.kind != "simplex"
            or node.reduction != "sum"
            or not place
            or not box
        ):
            return False
        fixed = all(index.free.isdisjoint(box) for index in place[:-1])
        return fixed and list(box.items()) == [(place[-1], range(self.variable.shape[-1]))]

    def _sum(self, node: Reduce) -> Polynomial:
        body = node.body
        if self._is_whole_simplex(node):
            return Polynomial(ONE)
        if isinstance(body, Switch) and body.selector.free.isdisjoint(plate_symbols(node.plate)):
            return self._through(body, lambda branch: self(reduce("sum", node.plate, branch)))
        plate, fresh = renamed(node.plate)
        return self(substitute(body, fresh)).summed(plate)

    def _power(self, node: Expr, power: float) -> Polynomial:
        if not self._reads(node):
            return Polynomial(raised(node, power))
        whole = power % 1 == 0
        if not whole and self.ends[0] < 0:
            raise self._refusal("a root, and may be negative")
        if (place := self._place(node)) is not None:
            return single(Statistic("value", power), place)
        if isinstance(node, Switch):
            return self._through(node, lambda branch: self._power(branch, power))
        if parts := _as_product(node):
            return fold(operator.mul, (self._power(part, own * power) for part, own in parts))
        if is_operation(node, "abs") and power == 2:
            return self._power(node.children[0], 2)
        if is_operation(node, "pow"):
            raise self._refusal("a power that is not a constant")
        form = self(node)
        if not form.monomials:
            return Polynomial(raised(form.offset, power))
        if power in (1, 2):
            return form if power == 1 else form.squared()
        raise self._refusal("a power of a sum")

    def _log(self, node: Expr) -> Polynomial:
        node = self._unclipped(node) if self._reads(node) else node
        if not self._reads(node):
            return Polynomial(apply("log", node))
        if is_operation(node, "exp"):
            return self(node.children[0])
        if self.ends[0] < 0:
            raise self._refusal("a logarithm, and may be negative")
        if (place := self._place(node)) is not None:
            return single(LOG, place)
        if isinstance(node, Switch):
            return self._through(node, self._log)
        if parts := _as_product(node):
            return added(self._log(part) * Polynomial(ONE * power) for part, power in parts)
        if is_operation(node, "pow") and not self._reads(exponent := node.children[1]):
            return self._log(node.children[0]).scaled(lambda part: apply("times", exponent, part))
        if (inner := _complemented(node)) is not None:
            inner = self._unclipped(inner)
            if isinstance(inner, Switch):
                return self._through(inner, lambda branch: self._log(1.0 - branch))
            if (place := self._place(inner)) is not None:
                return single(LOG_COMPLEMENT, place)
            if (twice := _complemented(inner)) is not None:
                return self._log(twice)
        if (form := self(node)).monomials:
            raise self._refusal("the logarithm of a sum")
        return Polynomial(apply("log", form.offset))

    def _is_matrix(self, node: Expr) -> bool:
        return self.variable.domain.kind == "covariance" and self._place(node) is not None

    def _inverse(self, matrix: Expr, entry: Indices) -> Polynomial:
        if not self._reads(matrix):
            return Polynomial(gather(apply("inverse", matrix), entry))
        if self._is_matrix(matrix):
            return single(INVERSE, (*split_read(matrix)[1], *entry))
        if is_operation(matrix, "inverse"):
            return self(gather(matrix.children[0], entry))
        if isinstance(matrix, Switch):
            return self._through(matrix, lambda branch: self._inverse(branch, entry))
        scale, rest = self._scaled_matrix(matrix)
        return self._power(scale, -1) * self._inverse(rest, entry)

    def _log_determinant(self, matrix: Expr) -> Polynomial:
        if not self._reads(matrix):
            return Polynomial(apply("logdet", matrix))
        if self._is_matrix(matrix):
            return single(LOG_DETERMINANT, split_read(matrix)[1])
        if is_operation(matrix, "inverse"):
            return self._log_determinant(matrix.children[0]).scaled(operator.neg)
        if isinstance(matrix, Switch):
            return self._through(matrix, self._log_determinant)
        scale, rest = self._scaled_matrix(matrix)
        volume = self._log(scale).scaled(lambda part: matrix.shape[0] * part)
        return added([volume, self._log_determinant(rest)])

    def _scaled_matrix(self, matrix: Expr) -> tuple[Expr, Expr]:
        """A scalar and a simpler matrix whose product this is."""
        arrays = [child for child in matrix.children if child.shape]
        scalars = [child for child in matrix.children if not child.shape]
        if is_operation(matrix, "mul") and len(arrays) == 1 and scalars:
            return apply("mul", *scalars), arrays[0]
        if is_operation(matrix, "div") and not matrix.children[1].shape:
            return 1 / scalars[0], arrays[0]
        raise self._refusal("a part of a covariance")


def _as_product(node: Expr) -> list[tuple[Expr, float]]:
    """The parts and their powers, if this is such a product."""
    if is_operation(node, "mul"):
        return [(child, 1) for child in node.children]
    if is_operation(node, "div"):
        return list(zip(node.children, (1, -1), strict=True))
    if is_operation(node, "sqrt"):
        return [(node.children[0], 0.5)]
    if is_operation(node, "pow") and isinstance(exponent := node.children[1], Constant):
        return [(node.children[0], float(exponent.value))] if exponent.value else [(ONE, 1)]
    return []


def _complemented(node: Expr) -> Expr | None:
    """p, if this is 1 - p."""
    if is_operation(node, "add") and len(node.children) == 2:
        for one, rest in (node.children, node.children[::-1]):
            if is_number(one, 1) and is_operation(rest, "neg"):
                return rest.children[0]
    return None


def _normal_log_density(offset: Expr, covariance: Expr) -> Expr:
    inverted = is_operation(covariance, "inverse")
    precision = covariance.children[0] if inverted else apply("inverse", covariance)
    volume = -apply("logdet", precision) if inverted else apply("logdet", covariance)
    size = offset.shape[0]

    def entry(i: Expr, j: Expr) -> Expr:
        return apply("mul", gather(precision, [i, j]), gather(offset, [i]), gather(offset, [j]))

    spread = total(build(size, lambda i: total(build(size, lambda j: entry(i, j)))))
    return -0.5 * (spread + volume + size * math.log(2 * math.pi))
