"""Finds the keys by which a comparator orders items, one after another, however it is written.

Each key of two items is less, equal, greater or, by a NaN, unordered. A *table* is an integer with
a bit for each combination of those outcomes, and the comparator is run on all of them at once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.types import ScalarType, boolean
from treadle.compute.analysis import Forms, Trial
from treadle.compute.enums import SortOrder

MOST_KEYS = 6
_LESS, _EQUAL, _GREATER, _UNORDERED = _OUTCOMES = range(4)
_SWAPPED = _GREATER, _EQUAL, _LESS, _UNORDERED
_PASSING = {
    "lt": [_LESS],
    "le": [_LESS, _EQUAL],
    "eq": [_EQUAL],
    "ne": [_LESS, _GREATER, _UNORDERED],
}


class Key(NamedTuple):
    value: ir.Value
    """It is worked out from the first item."""
    order: SortOrder
    stops_at_nan: bool
    """Whether items whose key is NaN are tied, whatever their later keys."""


def _inputs(value: ir.Value) -> set[ir.Value]:
    """The items' scalars that a value follows from."""
    seen, pending = {value}, [value]
    while pending:
        pending += (new := set(pending.pop().args) - seen)
        seen |= new
    return {value for value in seen if value.op == "phi"}


def sides_of(test: ir.Value, trial: Trial) -> tuple[ir.Value, ...] | None:
    """If a test compares a number from each item, those numbers in the order of the items."""
    for sides in (test.args, test.args[::-1]) if test.op in _PASSING else ():
        pairs = zip(map(_inputs, sides), trial.operands, strict=True)
        if all(inputs and inputs.issubset(item) for inputs, item in pairs):
            return sides
    return None


def _is_widening(source: ScalarType, target: ScalarType) -> bool:
    if "f" in (source.kind, target.kind):
        return source.kind == target.kind and source.bits <= target.bits
    return target.min <= source.min and source.max <= target.max


def _narrowest(value: ir.Value) -> ir.Value:
    while value.op == "convert" and _is_widening(value.args[0].type, value.type):
        (value,) = value.args
    return value


def _comparisons(body: ir.Body, trial: Trial) -> dict[ir.Value, dict[ir.Value, list[int]]]:
    """For each key, the tests that compare it, with the outcomes for which they hold."""
    forms, renamed = Forms(), dict(zip(*reversed(trial.operands), strict=True))
    keys: dict[int, ir.Value] = {}
    found: dict[ir.Value, dict[ir.Value, list[int]]] = defaultdict(dict)
    for test in ir.operations(body):
        if sides := sides_of(test, trial):
            ours, theirs = forms.of(narrow := list(map(_narrowest, sides)), renamed)
            if ours == theirs:
                is_swapped = sides[0] is not test.args[0]
                outcomes = [_SWAPPED[n] if is_swapped else n for n in _PASSING[test.op]]
                found[keys.setdefault(ours, narrow[0])][test] = outcomes
    return found


class _Tables(dict[ir.Value, int]):
    """Where each value is true. One that depends on more than the outcomes is a KeyError."""

    def __missing__(self, value: ir.Value) -> int:
        if value.is_constant:
            return -1 if value.attr else 0
        if value.op == "convert" and (value.type is boolean or value.args[0].type is boolean):
            return self[value.args[0]]
        tables = [self[arg] for arg in value.args]
        match value.op:
            case "not" if value.type is boolean:
                table = ~tables[0]
            case "and" if value.type is boolean:
                table = tables[0] & tables[1]
            case "or" if value.type is boolean:
                table = tables[0] | tables[1]
            case "select":
                table = tables[0] & tables[1] | ~tables[0] & tables[2]
            case _:
                raise KeyError(value)
        return self.setdefault(value, table)

    def run(self, body: Sequence[ir.Statement], reach: int, ends: dict[ir.Construct, int]) -> None:
        """Follow the branches. `ends` gathers the combinations that leave each construct."""
        for step in body:
            if isinstance(step, ir.Leave):
                ends[step.target] |= reach
                for result, value in zip(step.target.results, step.args, strict=True):
                    self[result] = self.get(result, 0) | reach & self[value]
            elif isinstance(step, ir.If | ir.Scope):
                test = self[step.args[0]] if isinstance(step, ir.If) else -1
                for arm, taken in zip(step.bodies, (test, ~test), strict=False):
                    self.run(arm, reach & taken, ends)
                reach = ends[step]
            elif not isinstance(step, ir.Value):
                raise KeyError(step)


def keys_of(trial: Trial) -> list[Key]:
    """The keys, the weightiest first. There are none if the comparator does anything else."""
    body, (result,) = trial.tidied()
    comparisons = _comparisons(body, trial)
    if len(comparisons) > MOST_KEYS:
        return []
    everything = possible = (1 << 4 ** len(comparisons)) - 1
    outcomes = {key: _outcomes(n, everything) for n, key in enumerate(comparisons)}
    tables = _Tables()
    for key, tests in comparisons.items():
        if key.type.kind != "f":
            possible &= ~outcomes[key][_UNORDERED]
        for test, passing in tests.items():
            tables[test] = sum(outcomes[key][way] for way in passing)
    try:
        tables.run(body, -1, defaultdict(int))
        return _in_order(tables[result], outcomes, possible)
    except KeyError:
        return []


def _outcomes(n: int, everything: int) -> list[int]:
    """The tables of key `n`, whose outcome is digit `n` of a bit's position in base 4."""
    run = 1 << 2 * n
    starts = everything // ((1 << 4 * run) - 1)
    return [starts * ((1 << run) - 1) << way * run for way in _OUTCOMES]


def _in_order(precedes: int, outcomes: dict[ir.Value, list[int]], tied: int) -> list[Key]:
    """The next key is the one that decides whenever it differs, and all before it are tied."""
    keys: list[Key] = []
    while precedes & tied:
        for key, (less, equal, greater, unordered) in outcomes.items():
            decided = precedes & tied & (less | greater)
            if decided and decided in (less & tied, greater & tied):
                order = SortOrder("ascending" if decided & less else "descending")
                stops = key.type.kind == "f" and not precedes & tied & unordered
                keys.append(Key(key, order, stops))
                tied &= equal if stops else equal | unordered
                break
        else:
            return []
    return keys
