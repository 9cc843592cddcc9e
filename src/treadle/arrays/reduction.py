"""numba.cuda's `@reduce`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle.arrays.creation import empty
from treadle.arrays.interop import asarray
from treadle.core.current import use_stream
from treadle.core.stream import StreamLike
from treadle.kernel import jit
from treadle.lang.indices import grid

__all__ = ["Reduce", "reduce"]

_FAN_IN = 64


@jit
def _fold_runs(items: Any, totals: Any, op: Any) -> None:
    """Each thread combines one run of neighbours, so `op` need not be commutative."""
    i = grid(1)
    if i < totals.size:
        total = items[i * _FAN_IN]
        for k in range(i * _FAN_IN + 1, min((i + 1) * _FAN_IN, items.size)):
            total = op(total, items[k])
        totals[i] = total


@jit
def _finish(items: Any, result: Any, op: Any, init: Any) -> None:
    result[0] = op(init, items[0]) if items.size else init


class Reduce:
    """Reduces 1-D arrays with an associative function of two items."""

    def __init__(self, functor: Callable[[Any, Any], Any]) -> None:
        self._op = functor

    def __call__(
        self,
        arr: Any,
        size: int | None = None,
        res: Any = None,
        init: Any = 0,
        stream: StreamLike = 0,
    ) -> Any:
        """Combine `init` and the first `size` items. With `res`, write `res[0]` and return None."""
        with use_stream(stream):
            items = asarray(arr)
            if items.ndim != 1:
                raise TypeError(f"a reduction takes a 1-D array, not one of shape {items.shape}")
            if size is not None and not 0 <= size <= items.size:
                raise ValueError(f"size must be from 0 to {items.size}, not {size}")
            items = items[:size]
            while items.size > 1:
                totals = empty(-(-items.size // _FAN_IN), dtype=items.dtype)
                _fold_runs.forall(totals.size)(items, totals, self._op)
                items = totals
            result = empty(1, dtype=items.dtype) if res is None else res
            _finish[1, 1](items, result, self._op, items.dtype.type(init))
            return result.copy_to_host()[0] if res is None else None


def reduce(op: Callable[[Any, Any], Any]) -> Reduce:
    """Turn an associative function of two items into one that reduces a 1-D array."""
    return Reduce(op)
