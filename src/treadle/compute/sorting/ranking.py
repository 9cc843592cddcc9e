"""Turns a key into an unsigned word whose order is the one that is asked for."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.compiler.cache import memoized
from treadle.compiler.frontend.values import Constant, Inlined
from treadle.compute.enums import SortOrder
from treadle.compute.items import Dtype, cast, zero
from treadle.compute.operands import whole


class Ranking(Inlined):
    """Keys rank as NumPy sorts them: both zeros are equal, and so are all NaNs, which come last."""

    inverse: Dtype | None = None
    """The type that `key_of` gives, if keys can be made again from their ranks."""

    def __init__(
        self, dtype: Dtype, order: SortOrder, begin_bit: Any = None, end_bit: Any = None
    ) -> None:
        size = 8 * dtype.itemsize
        begin = 0 if begin_bit is None else whole(begin_bit, "begin_bit")
        end = size if end_bit is None else whole(end_bit, "end_bit")
        if not begin <= end <= size:
            raise ValueError(f"begin_bit {begin} and end_bit {end} are not in order within {size}")
        self.bits = end - begin
        """How many low bits of a rank may be set."""
        self.word = np.dtype(np.uint64 if size > 32 else np.uint32)
        self._order = order
        self._unsigned = np.dtype(f"u{dtype.itemsize}")
        self._window = None if self.bits == size else (begin, self.word.type((1 << self.bits) - 1))
        self.inverse = dtype if self._window is None and dtype.kind != "b" else None

    def of(self, key: Any) -> Any:
        """Kernel code: a key's rank, as a `word`."""
        sign, ones = self._masks()
        if isinstance(key, bool):
            rank = cast(key, self.word)
        else:
            rank = cast(key.view(self._unsigned), self.word)
        if isinstance(key, float):
            rank = (rank | sign) ^ (ones if key < 0 else cast(0, self.word))
        elif isinstance(key, np.signedinteger):
            rank ^= sign
        if self._order is SortOrder.DESCENDING:
            rank ^= ones
        if isinstance(key, float):
            rank = rank if key == key else ones
        if self._window is not None:
            rank = cast(rank >> self._window[0], self.word) & self._window[1]
        return rank

    def code_of(self, key: Any) -> Any:
        """Kernel code: a float's rank, but with each zero and NaN apart from the others."""
        sign, ones = self._masks()
        bits = cast(key.view(self._unsigned), self.word)
        code = bits ^ (ones if bits & sign else sign)
        return code ^ ones if self._order is SortOrder.DESCENDING else code

    def key_of(self, code: Any) -> Any:
        """Kernel code: the inverse of `code_of` for floats, and of `of` for integers."""
        (sign, ones), kind = self._masks(), zero(self.inverse)
        bits = code ^ ones if self._order is SortOrder.DESCENDING else code
        if isinstance(kind, float):
            bits ^= sign if bits & sign else ones
        elif isinstance(kind, np.signedinteger):
            bits ^= sign
        return cast(bits, self._unsigned).view(kind.dtype)

    def _masks(self) -> tuple[Any, Any]:
        """A key's top bit, and all its bits."""
        size = 8 * self._unsigned.itemsize
        return cast(1 << size - 1, self.word), cast((1 << size - 1) * 2 - 1, self.word)


class _WholeRanking(Ranking, Constant):
    """Of all a key's bits. There is one for each type and order, so a launch need not read it."""


@memoized(64)
def _whole(dtype: Dtype, order: SortOrder) -> Ranking:
    return _WholeRanking(dtype, order)


_ORDERS: dict[Any, SortOrder] = {order: order for order in SortOrder}


def ranking_of(dtype: Dtype, order: Any, begin_bit: Any = None, end_bit: Any = None) -> Ranking:
    """From a sort's arguments."""
    if dtype.kind not in "biuf":
        raise TypeError(
            f"d_in_keys must hold real numbers, not {dtype}; merge_sort takes any items"
        )
    try:
        direction = (isinstance(order, str) and _ORDERS.get(order)) or SortOrder(order)
    except ValueError as error:
        raise ValueError(f"order: {error}") from None
    if begin_bit is None and end_bit is None:
        return _whole(dtype, direction)
    return Ranking(dtype, direction, begin_bit, end_bit)
