"""Maps from unconstrained coordinates to each kind of value, with their Jacobians and inverses."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pgmlang.distributions import DISTRIBUTIONS, Distribution, Law, Simple, Truncated
from pgmlang.distributions.definition import Parameter, lgamma, log, total
from pgmlang.distributions.multivariate import gaps_in, outer_square
from pgmlang.expr.build import apply, as_expr, build, build_matrix, constant, gather, select
from pgmlang.expr.nodes import Expr, Operand
from pgmlang.graph.domain import ENDS

_LOCATED = ("Normal", "Cauchy", "Laplace", "StudentT", "LogNormal", "LogitNormal")
_LINKS = {"positive": ("log", "exp"), "probability": ("logit", "logistic")}  # and their inverses

_NORMAL = DISTRIBUTIONS["Normal"]
_LOGIT_NORMAL = Distribution(
    "LogitNormal",
    _NORMAL.parameters,
    "probability",
    lambda x, *given: _NORMAL.log_density(apply("logit", x), *given) - log(x * (1 - x)),
    lambda draw, *given: apply("logistic", _NORMAL.sample(draw, *given)),
    bounds=lambda *_: (0, 1),
)
# For each support, the distribution of a value that is normal once `linked`.
NORMALS = {"real": _NORMAL, "positive": DISTRIBUTIONS["LogNormal"], "probability": _LOGIT_NORMAL}

_DIRICHLET = DISTRIBUTIONS["Dirichlet"]
# A Dirichlet, with where to centre and how to scale the logit of each entry's share of those left.
STICKS = replace(
    _DIRICHLET,
    name="Sticks",
    parameters=(*_DIRICHLET.parameters, Parameter("mean", None, 1), Parameter("sd", None, 1)),
    log_density=lambda x, alpha, *_: _DIRICHLET.log_density(x, alpha),
)


@dataclass(frozen=True)
class Transform:
    """`value` and `log_jacobian` read the coordinates; `coordinates` reads the value."""

    value: Expr
    log_jacobian: Expr
    coordinates: Expr


def ends_of(support: str, law: Law | None = None) -> tuple[Expr, Expr]:
    """The ends of a scalar's range."""
    low: Operand
    high: Operand
    low, high = ENDS.get(support, ENDS["real"])
    if isinstance(law, Simple):
        low, high = (law.distribution.turn or law.distribution.bounds)(*law.canonical)
    elif isinstance(law, Truncated):
        low, high = ends_of(support, law.base)
        low, high = apply("max", low, law.low), apply("min", high, law.high)
    return as_expr(low), as_expr(high)


def interval(u: Expr, x: Expr, low: Expr | None, high: Expr | None) -> Transform:
    """For a scalar. None is an end that is infinite."""
    if low and high:
        spread = log(high - low) - apply("softplus", u) - apply("softplus", -u)
        return Transform(
            low + (high - low) * apply("logistic", u), spread, log((x - low) / (high - x))
        )
    if low:
        return Transform(low + apply("exp", u), u, log(x - low))
    if high:
        return Transform(high - apply("exp", u), u, log(high - x))
    return Transform(u, constant(0.0), x)


def linked(x: Expr, support: str) -> Expr:
    """A scalar on the whole line."""
    return apply(_LINKS[support][0], x) if support in _LINKS else x


def is_located(law: Simple) -> bool:
    """Whether its last arguments are the location and scale of its `linked` value."""
    return law.distribution.name in _LOCATED


def can_standardise(law: Law) -> bool:
    return isinstance(law, Simple) and (is_located(law) or law.distribution.name in _OWN_FORMS)


def standardised(u: Expr, x: Expr, law: Simple) -> Transform:
    """A form whose Jacobian includes the law's density: the non-centred one, as a rule."""
    form = _OWN_FORMS.get(law.distribution.name, _located)(u, x, law)
    return replace(form, log_jacobian=law.checked(form.log_jacobian))


def _located(u: Expr, x: Expr, law: Simple) -> Transform:
    *others, location, scale = law.canonical
    value, standard = location + scale * u, law.distribution
    if law.support in _LINKS:
        value, standard = apply(_LINKS[law.support][1], value), _NORMAL
    density = standard.log_density(u, *others, constant(0.0), constant(1.0))
    return Transform(value, density, (linked(x, law.support) - location) / scale)


def _whitened(u: Expr, x: Expr, law: Simple) -> Transform:
    """A coordinate moves nothing where a singular covariance lacks a direction."""
    mean, root, size = law.canonical[0], apply("cholesky", law.canonical[1]), x.shape[0]
    _, filler = gaps_in(root)
    return Transform(
        mean + apply("matmul", root, u),
        -0.5 * (total(u * u) + size * math.log(2 * math.pi)),
        apply("matmul", apply("inverse", root + filler), x - mean),
    )


def _beta_logit(u: Expr, x: Expr, law: Simple) -> Transform:
    """Its density is right even where the value rounds to an end of its range."""
    a, b = law.canonical
    density = lgamma(a + b) - lgamma(a) - lgamma(b)
    density -= a * apply("softplus", -u) + b * apply("softplus", u)
    value = apply("min", apply("max", apply("logistic", u), 1e-300), 1 - 2**-53)
    return Transform(value, density, apply("logit", x))


def later_totals(vector: Expr) -> Expr:
    """For each entry, the sum of those after it; for the last, itself."""
    later = np.triu(np.ones(vector.shape * 2), 1)
    later[-1, -1] = 1
    return apply("matmul", constant(later), vector)


def _sticks(u: Expr, x: Expr, law: Simple) -> Transform:
    (alpha, mean, sd), size = law.canonical, x.shape[0]

    def leading(vector: Expr) -> Expr:
        return build(size - 1, lambda k: gather(vector, [k]))

    logits = leading(mean) + leading(sd) * u
    # An entry takes its share of the stick, and leaves the rest to all that follow.
    logs = apply("matmul", constant(np.eye(size, size - 1)), logits)
    logs -= apply("matmul", constant(np.tri(size, size - 1)), apply("softplus", logits))
    density = lgamma(total(alpha)) + total(alpha * logs - lgamma(alpha))
    return Transform(
        apply("max", apply("exp", logs), 1e-300),
        density + total(log(leading(sd))),
        leading((log(x / later_totals(x)) - mean) / sd),
    )


_OWN_FORMS = {"MvNormal": _whitened, "Beta": _beta_logit, "Sticks": _sticks}


def simplex(u: Expr, x: Expr) -> Transform:
    """The softmax of logits that sum to 0, which a reflection makes from one fewer coordinates."""
    size = x.shape[0]
    if size == 1:
        return Transform(constant([1.0]), constant(0.0), u)
    root, last = math.sqrt(size), size - 1
    shift, final = total(u) / (size - root), total(u) / root
    logits = build(
        size, lambda k: select(k < last, gather(u, [apply("min", k, last - 1)]) - shift, final)
    )
    centred = log(x) - total(log(x)) / size
    return Transform(
        apply("softmax", logits),
        math.log(root) - size * apply("logsumexp", logits),
        build(
            last, lambda k: gather(centred, [k]) + gather(centred, [constant(last)]) / (root - 1)
        ),
    )


def covariance(u: Expr, x: Expr) -> Transform:
    """From the Cholesky root's lower triangle, row by row, with the logs of its diagonal."""
    size = x.shape[0]
    pairs = [(i, j) for i in range(size) for j in range(i + 1)]

    def own(i: Expr, j: Expr) -> Expr:
        return gather(u, [apply("floordiv", i * (i + 1), 2) + apply("min", i, j)])

    def entry(i: Expr, j: Expr) -> Expr:
        return select(apply("eq", i, j), apply("exp", own(i, j)), (i > j) * own(i, j))

    def coordinate(k: Expr) -> Expr:
        i, j = (gather(constant(axis), [k]) for axis in zip(*pairs, strict=True))
        cell = gather(root, [i, j])
        return select(apply("eq", i, j), log(cell), cell)

    root = apply("cholesky", x)
    return Transform(
        outer_square(build_matrix(size, size, entry)),
        size * math.log(2) + total(build(size, lambda i: (size + 1 - i) * own(i, i))),
        build(len(pairs), coordinate),
    )
