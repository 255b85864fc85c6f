"""One definition of each distribution."""

from typing import Protocol

from pgmlang.expr.nodes import Expr


class Law(Protocol):
    """A distribution with its arguments."""

    def log_density(self, value: Expr) -> Expr: ...
