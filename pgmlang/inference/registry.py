"""Every algorithm, in the order in which the planner asks them."""

from collections.abc import Mapping
from typing import Any

from pgmlang.base.errors import OptionError, listing, near_miss
from pgmlang.graph.queries import Using
from pgmlang.inference import (
    exact,
    expectation,
    filters,
    gaussian,
    gibbs,
    hybrid,
    learning,
    messages,
    nonlinear,
    nonparametric,
    optimisation,
    particles,
    sampling,
    search,
    variational,
)
from pgmlang.inference.algorithm import Algorithm, Option, Records

# Without `using`, the cheapest of these that fits the budget is taken.
EXACT: Records = (
    *filters.EXACT,
    *gaussian.EXACT,
    *optimisation.EXACT,
    *exact.ALGORITHMS,
    *messages.EXACT,
    *search.ALGORITHMS,
)

# Failing that, the first of these that accepts. Each stands for a policy, not for one algorithm.
DEFAULTS: Records = (
    *learning.DEFAULTS,
    *filters.DEFAULTS,
    *optimisation.DEFAULTS,
    *messages.DEFAULTS,
    *expectation.TRIALS,
    *particles.DEFAULTS,
    *gaussian.DEFAULTS,
    *expectation.DEFAULTS,
    *variational.DEFAULTS,
    *particles.TRIALS,
    *hybrid.DEFAULTS,
    *gibbs.DEFAULTS,
    *sampling.DEFAULTS,
)

# What `using` can name. One name may have several records, for different kinds of model.
ALGORITHMS: Records = (
    *EXACT,
    *filters.APPROXIMATE,
    *gaussian.APPROXIMATE,
    *nonlinear.APPROXIMATE,
    *messages.APPROXIMATE,
    *expectation.APPROXIMATE,
    *nonparametric.APPROXIMATE,
    *variational.APPROXIMATE,
    *optimisation.APPROXIMATE,
    *particles.APPROXIMATE,
    *hybrid.APPROXIMATE,
    *gibbs.APPROXIMATE,
    *sampling.APPROXIMATE,
    *learning.DEFAULTS,
)


def named(using: Using) -> list[Algorithm[Any, Any]]:
    """The records under the name that the user gave."""
    found = [algorithm for algorithm in ALGORITHMS if algorithm.name == using.algorithm]
    if not found:
        hint = near_miss(using.algorithm, (algorithm.name for algorithm in ALGORITHMS))
        message = f"there is no algorithm '{using.algorithm}'"
        raise OptionError(message, using.span, hint or "`pgmlang algorithms` lists them")
    known = list(dict.fromkeys(option.name for record in found for option in record.options))
    for name in using.options:
        if name not in known:
            hint = near_miss(name, known) or f"its options: {listing(known) or 'none'}"
            raise OptionError(f"{using.algorithm} has no option '{name}'", using.span, hint)
    return found


def options_of(algorithm: Algorithm[Any, Any], using: Using | None) -> Mapping[str, Any]:
    """The algorithm's options, as given or by default."""
    return {
        option.name: _checked(option, using)
        if using and option.name in using.options
        else option.default
        for option in algorithm.options
    }


def _checked(option: Option, using: Using) -> Any:
    value = using.options[option.name]
    if option.kind is float and type(value) is int:
        value = float(value)
    elif option.kind is int and type(value) is float and value.is_integer():
        value = int(value)
    wanted = None
    if value in option.choices:
        return value
    if option.choices and not (option.kind is list and isinstance(value, list)):
        wanted = f"one of {listing(option.choices)}" + ", or a list" * (option.kind is list)
    elif not isinstance(value, option.kind) or (type(value) is bool and option.kind is int):
        wanted = _KINDS.get(option.kind, f"a {option.kind.__name__}")
    elif option.low is not None and not using.options[option.name] >= option.low:
        wanted = f"at least {option.low:g}"
    elif option.high is not None and not using.options[option.name] <= option.high:
        wanted = f"at most {option.high:g}"
    if wanted:
        raise OptionError(f"the {option.name} of {using.algorithm} must be {wanted}", using.span)
    return value


_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "a name"}
