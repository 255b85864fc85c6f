"""An expected log weight as a sum of products, each of known values and of moments."""

import itertools
import math
from dataclasses import dataclass, replace

from pgmlang.expr.build import apply
from pgmlang.expr.nodes import Constant, Expr, Plate, Random, Reduce, Switch, split_read
from pgmlang.views.conjugate.polynomials import NotConjugate
from pgmlang.views.conjugate.reading import Readers, is_operation

_MOST_PRODUCTS = 20_000


@dataclass(frozen=True)
class Product:
    """The sum over `plate` of `scale` times all the `known` values and all the `moments`."""

    scale: float = 1.0
    plate: Plate = ()
    known: tuple[Expr, ...] = ()
    moments: tuple[Expr, ...] = ()  # each an entry of a leaf, at known indices

    def __mul__(self, other: "Product") -> "Product":
        return Product(
            self.scale * other.scale,
            self.plate + other.plate,
            self.known + other.known,
            self.moments + other.moments,
        )


def products_of(root: Expr, leaves: frozenset[Random]) -> list[Product]:
    """`root` multiplied out, as far as it reads `leaves`."""
    readers = Readers()

    def times(parts: list[list[Product]]) -> list[Product]:
        if math.prod(map(len, parts)) > _MOST_PRODUCTS:
            raise NotConjugate("a product has too many terms")
        return [math.prod(chosen, start=Product()) for chosen in itertools.product(*parts)]

    def expand(node: Expr) -> list[Product]:
        if isinstance(node, Constant) and math.isfinite(node.value):
            return [Product(float(node.value))] if node.value else []
        if is_operation(node, "mul", "times"):
            return times([expand(child) for child in node.children])
        if is_operation(node, "neg"):
            return times([[Product(-1.0)], expand(node.children[0])])
        if is_operation(node, "div"):
            return times([expand(node.children[0]), [Product(known=(1.0 / node.children[1],))]])
        if readers(node).isdisjoint(leaves):
            return [Product(known=(node,))]
        if is_operation(node, "add"):
            return [product for child in node.children for product in expand(child)]
        if isinstance(node, Reduce):
            return [replace(part, plate=node.plate + part.plate) for part in expand(node.body)]
        if isinstance(node, Switch):
            return [
                Product(known=(apply("eq", node.selector, position),)) * product
                for position, branch in enumerate(node.branches)
                for product in expand(branch)
            ]
        assert split_read(node)[0] in leaves
        return [Product(moments=(node,))]

    return expand(root)
