"""Comparators that only compare numbers from each item, such as `a.x < b.x`.

A large sort can use those numbers as radix keys. A lone one gets NumPy's order, with NaNs last.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend import joins
from treadle.compiler.frontend.builtin import context, macro
from treadle.compiler.frontend.values import Scalar, Value
from treadle.compute.analysis import Trial, try_out
from treadle.compute.items import Dtype, cast, dtype_of_value, zero
from treadle.compute.jobs import Job
from treadle.compute.operators import holds
from treadle.compute.sorting.keys import keys_of, sides_of
from treadle.compute.sorting.ranking import Ranking, ranking_of

_WORD_BITS = 64


def _is_plain(trial: Trial) -> bool:
    """Whether it gives the same in every thread and kernel, as a radix sort needs of its ranks."""
    steps = ir.walk(trial.body)
    if not isinstance(trial.result, Scalar) or any(isinstance(s, ir.Loop) for s in steps):
        return False
    values = ir.operations(trial.body)
    return not ir.escapes(trial.body) and all(
        value.op in ir.PURE and value.args and value.attr != "fast" for value in values
    )


def _compared(trial: Trial) -> tuple[ir.Value, ...] | None:
    """If the comparator is one `<` or `>`, its numbers from the first item and from the second."""
    if (results := trial.simplified()) is None:
        return None
    (result,) = results
    while result.op == "convert":  # As in `np.uint8(a < b)`.
        (result,) = result.args
    return sides_of(result, trial) if result.op == "lt" else None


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
    if not _is_plain(trial):
        return Scalar(ir.FALSE)
    if sides := _compared(trial):  # In a search, the two need not be alike.
        x, y = (_redone(side, known) for side in sides)
    elif dtype_of_value(a) == dtype_of_value(b) and len(keys := keys_of(trial)) == 1:
        second = dict(zip(trial.operands[0], joins.leaves(b), strict=True))
        x, y = _redone(keys[0].value, known), _redone(keys[0].value, second)
    else:
        return Scalar(ir.FALSE)
    if x.type.kind != "f":
        return Scalar(ir.FALSE)
    return Scalar(out.apply("and", out.apply("eq", x, x), out.apply("ne", y, y)))


def precedes(op: Any, a: Any, b: Any) -> bool:
    """Kernel code: whether `a` must come before `b`."""
    return holds(op, a, b) | _only_second_is_nan(op, a, b)  # type: ignore[no-any-return]


@macro()
def _keys_in(op: Any, item: Any) -> Any:
    """Those that the comparator never reaches, because of a NaN before them, are 0."""
    out, (trial, known) = context().out, _tried_on(op, item, item)
    numbers, is_reached = [], ir.TRUE
    for key in keys_of(trial):
        value = _redone(key.value, known)
        numbers.append(Scalar(out.apply("select", is_reached, value, ir.constant(value.type, 0))))
        if key.stops_at_nan:
            is_reached = out.apply("and", is_reached, out.apply("eq", value, value))
    return tuple(numbers)


class KeyRanking(Ranking):
    """Ranks items by adjacent keys of a comparator, side by side. The other keys have None."""

    def __init__(self, op: Callable[..., Any], of_keys: tuple[Ranking | None, ...]) -> None:
        self.bits = sum(ranking.bits for ranking in of_keys if ranking)
        self.word = np.dtype(np.uint64 if self.bits > 32 else np.uint32)
        self._op, self._of_keys = op, of_keys

    def of(self, key: Any) -> Any:
        rank = zero(self.word)
        for ranking, number in zip(self._of_keys, _keys_in(self._op, key), strict=True):
            if ranking is not None:
                rank = cast(rank << ranking.bits, self.word) | ranking.of(number)
        return rank


def _judge(trial: Trial) -> tuple[list[Ranking], bool]:
    """The ranking of each key, and whether the keys are the items' own scalars."""
    keys = keys_of(trial) if _is_plain(trial) else []
    rankings = [ranking_of(key.value.type.dtype, key.order) for key in keys]
    return rankings, trial.operands[0] == [key.value for key in keys]


def rankings_for(job: Job, op: Callable[..., Any], dtype: Dtype, may_join: bool) -> list[Ranking]:
    """Stable sorts by these, in turn, order items as `precedes` does. There may be none.

    Unless it `may_join` keys, the comparator must have only one.
    """
    of_keys, is_whole_item = job.ask(_judge, op, dtype, dtype)
    if len(of_keys) > 1 and not may_join:
        return []
    if is_whole_item and dtype.kind in "biuf":
        return list(of_keys)
    rankings: list[Ranking] = []
    stop = len(of_keys)
    for start in reversed(range(stop)):
        if not start or sum(ranking.bits for ranking in of_keys[start - 1 : stop]) > _WORD_BITS:
            own = [ranking if start <= n < stop else None for n, ranking in enumerate(of_keys)]
            rankings.append(KeyRanking(op, tuple(own)))
            stop = start
    return rankings
