"""Writing a network as a .pgm model that is pleasant to edit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pgmlang.base.arrays import Array, Floats
from pgmlang.formats.networks import writing
from pgmlang.formats.networks.checks import conditional_children
from pgmlang.formats.networks.network import ROUNDING_TOLERANCE, Network
from pgmlang.formats.networks.noisy_max import as_tables, effects_of
from pgmlang.formats.networks.words import quote, spell_numbers
from pgmlang.graph.domain import Domain

_RESERVED = {"if", "then", "else", "for", "in", "match", "and", "or", "not", "true", "false", "_"}
_CONSTANTS = {"pi", "inf"}
_WIDEST_LABELLED_ROW = 80  # in characters; a wider row lists its numbers alone

_Arm = tuple[list[str], tuple[str, ...]]  # a pattern for each parent, and the cells of the result


def write(network: Network) -> Iterator[str]:
    writing.check_names(network, "a .pgm model", writing.CONTROL_CHARACTER, "a control character")
    if network.noisy and "min" in network.names:  # it would hide the function that they need
        network = as_tables(network)
    return _Writer(network).lines()


def _is_word(text: str) -> bool:
    return text.isidentifier() and text not in _RESERVED


def _backticked(name: str) -> str:
    return name if _is_word(name) else quote(name, "`")


class _Writer:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.names = [_backticked(name) for name in network.names]
        self.variable_names = set(network.names)
        uses = Counter(network.domains)
        self.taken = self.variable_names | {
            str(state) for domain in uses if domain.kind == "labels" for state in domain.states
        }
        first_user = dict(zip(network.domains[::-1], network.names[::-1], strict=True))
        self.type_names = {
            domain: self._fresh(_type_name(domain, first_user[domain]))
            for domain, count in uses.items()
            if count > 1 and domain.kind == "labels"
        }

    def lines(self) -> Iterator[str]:
        network = self.network
        yield f"# Converted from {' '.join(Path(network.source).name.split())}."
        if self.type_names:
            yield ""
        for domain, name in self.type_names.items():
            yield f"type {name} = {self._listed(domain)}"
        if network.kind == "bayesian":
            for variable in range(len(self.names)):
                yield from self._definition(variable)
        else:
            yield from self._weights()
        yield "\nquery marginal()"

    def _weights(self) -> Iterator[str]:
        """A UAI model: distributions where its tables truly are, and factors elsewhere."""
        network, defining = self.network, {}
        if network.kind == "directed":
            children = conditional_children(network, ROUNDING_TOLERANCE).tolist()
            defining = {child: table for table, child in enumerate(children) if child >= 0}
        for variable in range(len(self.names)):
            if variable in defining:
                yield from self._definition(defining[variable])
            else:
                yield "\n" * (variable == 0 or variable - 1 in defining) + self._declared(variable)
        yield ""
        for table in sorted(set(range(len(network.scopes))) - set(defining.values())):
            scope = network.scopes[table]
            weights = _nested(network.rows(table).reshape(network.sizes[scope]), len("factor "))
            indices = ", ".join(self.names[variable] for variable in scope)
            yield f"factor {weights}[{indices}]" if indices else f"factor {weights}"

    def _definition(self, table: int) -> Iterator[str]:
        network, child = self.network, int(self.network.last[table])
        domain, rows = network.domains[child], network.rows(table)
        yield ""
        if table in network.noisy:
            yield from self._noisy_max(child)
        elif network.parents(table) and ((rows == 0) | (rows == 1)).all():
            states = self._states(domain)
            results: list[tuple[str, ...]] = [(states[state],) for state in rows.argmax(axis=1)]
            yield self._declared(child)
            yield from self._match(f"{self.names[child]} =", network.parents(table), results, "{}")
        else:
            yield from self._draw(
                f"{self._declared(child)} ~", network.parents(table), rows, domain
            )

    def _noisy_max(self, child: int) -> Iterator[str]:
        """A submodel, so that the separate effects stay out of `marginal()` and `map()`."""
        network = self.network
        effects, leak = effects_of(network, child)
        levels = Domain("integers", range(len(leak)))
        model = self._fresh(f"causes_of_{network.names[child]}")
        causes = [self._fresh("leak", reserve=False)]
        yield "# Noisy-MAX: each cause has its own effect, and the strongest (the lowest) wins."
        yield f"model {model}() {{"
        yield from self._draw(f"{causes[0]} ~", [], leak[None], levels, "  ")
        for parent, effect in zip(network.parents(child), effects, strict=True):
            causes.append(self._fresh(f"from_{network.names[parent]}", reserve=False))
            yield from self._draw(f"{causes[-1]} ~", [parent], effect, levels, "  ")
        yield f"  return match min([{', '.join(causes)}]) {{"
        for level, state in enumerate(self._states(network.domains[child])):
            yield f"    {level} => {state}"
        yield f"  }}\n}}\n{self._declared(child)} ~ {model}()"

    def _draw(
        self, left: str, parents: list[int], rows: Floats, domain: Domain, indent: str = ""
    ) -> Iterator[str]:
        labels, form = [f"{state}: " for state in self._states(domain)], "{{{}}}"
        too_wide = sum(len(label) + 6 for label in labels) > _WIDEST_LABELLED_ROW
        if too_wide and "Categorical" not in self.variable_names:
            labels, form = [""] * len(labels), "Categorical([{}])"
        results = [
            tuple(map(str.__add__, labels, spell_numbers(row).split())) for row in rows.tolist()
        ]
        return (indent + line for line in self._match(left, parents, results, form))

    def _match(
        self, left: str, parents: list[int], results: list[tuple[str, ...]], form: str
    ) -> Iterator[str]:
        if not parents:
            yield f"{left} {form.format(', '.join(results[0]))}"
            return
        subject = ", ".join(self.names[parent] for parent in parents)
        yield f"{left} match {f'({subject})' if len(parents) > 1 else subject} {{"
        states = [self._states(self.network.domains[parent]) for parent in parents]
        patterns, cells = zip(*_with_catch_all(list(_arms(states, results))), strict=True)
        lefts = _aligned(patterns)
        width = max(map(len, lefts))
        for pattern, result in zip(lefts, _aligned(cells), strict=True):
            yield f"  {pattern:{width}} => {form.format(result)}"
        yield "}"

    def _declared(self, variable: int) -> str:
        domain = self.network.domains[variable]
        return f"var {self.names[variable]}: {self.type_names.get(domain) or self._listed(domain)}"

    def _listed(self, domain: Domain) -> str:
        if domain.kind == "integers":
            return f"0..<{len(domain.states)}"
        return f"{{{', '.join(self._states(domain))}}}"

    def _states(self, domain: Domain) -> list[str]:
        return [
            str(state) if not isinstance(state, str) or self._is_bare(state) else quote(state)
            for state in domain.states
        ]

    def _is_bare(self, state: str) -> bool:
        return _is_word(state) and state not in self.variable_names and state not in _CONSTANTS

    def _fresh(self, name: str, reserve: bool = True) -> str:
        while name in self.taken:
            name += "_"
        if reserve:
            self.taken.add(name)
        return _backticked(name)


def _type_name(domain: Domain, first_user: str) -> str:
    """`YesNo` from a few plain states, or else a name after the first variable of the type."""
    joined = "".join(str(state).title().replace("_", "") for state in domain.states)
    if len(domain.states) > 1 and len(joined) <= 24 and joined.isalpha():
        return joined
    return f"{first_user[0].upper()}{first_user[1:]}State"


def _arms(states: list[list[str]], results: list[tuple[str, ...]]) -> Iterator[_Arm]:
    """An arm for each case, with `_` for each parent that no longer matters."""
    if not states:
        yield [], results[0]
        return
    size = len(results) // len(states[0])
    cases = [(state, results[k * size : (k + 1) * size]) for k, state in enumerate(states[0])]
    if all(block == cases[0][1] for _, block in cases):
        cases = [("_", cases[0][1])]
    for state, block in cases:
        for patterns, result in _arms(states[1:], block):
            yield [state, *patterns], result


def _with_catch_all(arms: list[_Arm]) -> list[_Arm]:
    """The arms, with the commonest result last and once, if that shortens them by much."""
    [(commonest, count)] = Counter(result for _, result in arms).most_common(1)
    if count < max(3, len(arms) / 4):
        return arms
    return [*[arm for arm in arms if arm[1] != commonest], (["_"] * len(arms[0][0]), commonest)]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Each row's cells with commas between, padded so that the columns line up."""
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return [
        "".join([f"{cell},".ljust(width) for cell, width in zip(row[:-1], widths, strict=False)])
        + row[-1]
        for row in rows
    ]


def _nested(weights: Array, indent: int) -> str:
    """An array literal: on one line if it is small, else with a row to a line."""
    if weights.ndim < 2:
        numbers = spell_numbers(weights.ravel().tolist(), ", ")
        return f"[{numbers}]" if weights.ndim else numbers
    separator = ", " if weights.size <= 4 else ",\n" + " " * (indent + 1)
    return f"[{separator.join(_nested(part, indent + 1) for part in weights)}]"
