"""Comparators that only compare one number from each item, such as `a.x < b.x`.

They get NumPy's order, with NaNs last, and a large sort can use that number as a radix key.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from treadle.compiler import ir
from treadle.compiler.frontend import joins
from treadle.compiler.frontend.builtin import context, macro
from treadle.compiler.frontend.values import Scalar, Value
from treadle.compiler.types import ScalarType
from treadle.compute.analysis import Forms, Trial, ask, try_out
from treadle.compute.enums import SortOrder
from treadle.compute.items import Dtype, dtype_of_value
from treadle.compute.operators import holds
from treadle.compute.sorting.ranking import Ranking
from treadle.errors import CompileError


class _Comparison(NamedTuple):
    first: ir.Value
    second: ir.Value
    """The numbers that are worked out from the first item and from the second."""
    order: SortOrder


def _inputs(value: ir.Value) -> set[ir.Value]:
    """The items' scalars that a value follows from."""
    seen, pending = {value}, [value]
    while pending:
        pending += (new := set(pending.pop().args) - seen)
        seen |= new
    return {value for value in seen if value.op == "phi"}


def _is_repeatable(value: ir.Value) -> bool:
    """Whether it is the same in every thread and kernel, as a radix sort needs its ranks to be."""
    return value.op in ir.PURE and bool(value.args) and value.attr != "fast"


def _comparison(trial: Trial) -> _Comparison | None:
    is_plain = isinstance(trial.result, Scalar) and all(
        map(_is_repeatable, ir.operations(trial.body))
    )
    results = trial.simplified() if is_plain else None
    if results is None:
        return None
    (result,) = results
    while result.op == "convert":  # As in `np.uint8(a < b)`.
        (result,) = result.args
    if result.op != "lt":
        return None
    for order, sides in (
        (SortOrder.ASCENDING, result.args),
        (SortOrder.DESCENDING, result.args[::-1]),
    ):
        pairs = zip(map(_inputs, sides), trial.operands, strict=True)
        if all(inputs and inputs.issubset(item) for inputs, item in pairs):
            return _Comparison(sides[0], sides[1], order)
    return None


def _is_widening(source: ScalarType, target: ScalarType) -> bool:
    if "f" in (source.kind, target.kind):
        return source.kind == target.kind and source.bits <= target.bits
    return target.min <= source.min and source.max <= target.max


def _key(trial: Trial) -> tuple[ir.Value, SortOrder] | None:
    """The first item's key, in its narrowest type, if the second's is worked out the same way."""
    if (comparison := _comparison(trial)) is None:
        return None
    (key, other, order), (a, b), forms = comparison, trial.operands, Forms()
    if forms.of([key], {}) != forms.of([other], dict(zip(b, a, strict=True))):
        return None
    while key.op == "convert" and _is_widening(key.args[0].type, key.type):
        (key,) = key.args
    return key, order


def _redone(value: ir.Value, known: dict[ir.Value, ir.Value]) -> ir.Value:
    """Emit a trial's value, with real items in place of its operands."""
    if value.args and value not in known:
        args = [_redone(arg, known) for arg in value.args]
        known[value] = context().out.emit(value.op, value.type, *args, attr=value.attr)
    return known.get(value, value)


def _tried_on(op: Value, *items: Value) -> tuple[Trial, dict[ir.Value, ir.Value]]:
    trial = try_out(op, list(map(dtype_of_value, items)))
    operands = (scalar for item in trial.operands for scalar in item)
    return trial, dict(zip(operands, joins.leaves(items), strict=True))


@macro()
def _only_second_is_nan(op: Any, a: Any, b: Any) -> Any:
    out, (trial, known) = context().out, _tried_on(op, a, b)
    comparison = _comparison(trial)
    if comparison is None or comparison.first.type.kind != "f":
        return Scalar(ir.FALSE)
    x, y = _redone(comparison.first, known), _redone(comparison.second, known)
    return Scalar(out.apply("and", out.apply("eq", x, x), out.apply("ne", y, y)))


def precedes(op: Any, a: Any, b: Any) -> bool:
    """Kernel code: whether `a` must come before `b`."""
    return holds(op, a, b) | _only_second_is_nan(op, a, b)  # type: ignore[no-any-return]


@macro()
def _key_of(op: Any, item: Any) -> Any:
    trial, known = _tried_on(op, item, item)
    if (found := _key(trial)) is None:
        raise CompileError("the comparator no longer compares keys")
    return Scalar(_redone(found[0], known))


class KeyRanking(Ranking):
    """Ranks items by the number that a comparator compares."""

    def __init__(self, op: Callable[..., Any], of_keys: Ranking) -> None:
        self.bits, self.word = of_keys.bits, of_keys.word
        self._op, self._of_keys = op, of_keys

    def of(self, key: Any) -> Any:
        return self._of_keys.of(_key_of(self._op, key))


def _judge(trial: Trial) -> tuple[Ranking, bool] | None:
    """The ranking of the keys, and whether they are the items' own scalars."""
    if (found := _key(trial)) is None:
        return None
    key, order = found
    return Ranking(key.type.dtype, order), trial.operands[0] == [key]


def ranking_for(op: Callable[..., Any], dtype: Dtype) -> Ranking | None:
    """A ranking that orders items as `precedes` does, if one can be found."""
    if (answer := ask(_judge, op, dtype, dtype)) is None:
        return None
    ranking, is_whole_item = answer
    return ranking if is_whole_item and dtype.names is None else KeyRanking(op, ranking)
