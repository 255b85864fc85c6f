"""Writes the code that draws from a law."""

import math

from pgmlang.codegen.scalars import Value
from pgmlang.codegen.writer import Writer
from pgmlang.distributions import Choice, Law, Relabelled, Simple, Truncated
from pgmlang.expr.build import apply, as_expr, constant, gather, loop_over, select
from pgmlang.expr.nodes import Expr, Operand, Symbol

_ATTEMPTS = 32  # at rejection, before a truncated law is inverted instead
_HALVINGS = 200


def draw(writer: Writer, law: Law, target: Expr) -> None:
    """Set a variable, or a `gather` of one, to a draw. An argument that is not valid is a fault."""
    writer.assign(target, drawn(writer, law))


def drawn(writer: Writer, law: Law) -> Expr:
    """Draw now, in the current block. The expression reads the result."""
    if isinstance(law, Simple):
        return law.checked(law.distribution.sample(_Variates(writer), *law.canonical))
    if isinstance(law, Relabelled):
        return gather(constant(law.numbers), [apply("floor", drawn(writer, law.base))])
    if isinstance(law, Truncated):
        return _truncated(writer, law)
    assert isinstance(law, Choice)
    result = writer.scratch(law.shape)
    for position, header in writer.branches(writer.value(law.selector), len(law.laws)):
        with writer.nested(header):
            draw(writer, law.laws[position], result)
    return result


class _Variates:
    """Calls the kernels of `variates` for a distribution's `sample`."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer

    def __call__(self, name: str, *arguments: Operand, shape: tuple[int, ...] = ()) -> Expr:
        writer, given = self.writer, [as_expr(argument) for argument in arguments]
        if not shape:
            return self._scalar(name, ["stream", *map(self._real, given)])
        result, position = writer.scratch(shape), Symbol("", shape[0])
        with writer.rows((loop_over(position),)):
            items = [gather(a, [position]) if len(a.shape) == len(shape) else a for a in given]
            writer.assign(gather(result, [position]), self(name, *items, shape=shape[1:]))
        return result

    def position(self, weights: Expr) -> Expr:
        return self._scalar("categorical", ["stream", *self._vector(weights)])

    def counts(self, trials: Expr, weights: Expr) -> Expr:
        result = self.writer.scratch(weights.shape)
        given = "stream", self._vector(result)[0], self._real(trials), *self._vector(weights)
        self.writer.emit(f"multinomial({', '.join(given)})", steps=10 * weights.shape[0])
        return result

    def _real(self, node: Expr) -> str:
        return self.writer.cast(self.writer.value(node), "real").text

    def _vector(self, node: Expr) -> tuple[str, str]:
        return self.writer.pointer(self.writer.array(node)), self.writer.number(node.shape[0]).text

    def _scalar(self, name: str, arguments: list[str]) -> Expr:
        call = f"{name}({', '.join(arguments)})"
        return self.writer.held(
            self.writer.variable(call, "int" if name == "categorical" else "real")
        )


def _truncated(writer: Writer, law: Truncated) -> Expr:
    """By rejection if a draw soon lands inside, and else by inversion. Either is exact."""
    low, high = (writer.cast(writer.value(end), "real") for end in (law.low, law.high))
    result = writer.variable("0.0")
    inside = f"{low.text} <= {result.text} <= {high.text}"
    with writer.counting(writer.number(0), writer.number(_ATTEMPTS)):
        value = writer.cast(writer.value(drawn(writer, law.base)), "real")
        writer.emit(f"{result.text} = {value.text}")
        writer.settle()
        writer.emit(f"if {inside}: break")
    with writer.stage(f"if not {inside}"):
        writer.emit(f"{result.text} = {_inverted(writer, law).text}")
    return writer.held(result)


def _inverted(writer: Writer, law: Truncated) -> Value:
    """Bisects the base's tail, on the side where rounding hurts less."""
    upper = writer.held(writer.value(law.base.log_tail(law.before_low, False) > -math.log(2)))

    def tail(x: Expr) -> Expr:
        return select(upper, law.base.log_tail(x, True), law.base.log_tail(x, False))

    share = _Variates(writer)("uniform")
    first, last = (writer.held(writer.value(tail(end))) for end in (law.before_low, law.high))
    writer.check(select(upper, first > last, first < last))
    top = apply("max", first, last)
    mixed = share * apply("exp", first - top) + (1 - share) * apply("exp", last - top)
    level = top + apply("log", mixed)
    ends = (writer.cast(writer.value(end), "real") for end in (law.before_low, law.high))
    low, high = (writer.variable(end.text) for end in ends)
    with writer.counting(writer.number(0), writer.number(_HALVINGS)):
        middle = writer.variable(f"between({low.text}, {high.text})")
        writer.emit(f"if not {low.text} < {middle.text} < {high.text}: break")
        reached = tail(writer.held(middle))
        passed = writer.value(select(upper, reached <= level, reached >= level))
        for side, header in ((high, f"if {passed.text}"), (low, "else")):
            with writer.nested(header):
                writer.emit(f"{side.text} = {middle.text}")
    return writer.operate("floor", "real", high) if law.discrete else high
