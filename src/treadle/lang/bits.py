"""Bit counting, at the width of the operand's own type, and selection."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.compiler.frontend import joins, operators
from treadle.compiler.frontend.builtin import context, macro, portable
from treadle.compiler.frontend.values import Scalar, Value, describe
from treadle.compiler.types import int32
from treadle.errors import CompileError
from treadle.lang.operations import emit, truth


def _on_bits(op: str, x: Value) -> Value:
    x = operators.operand(context(), x)
    if not isinstance(x, Scalar) or x.type.kind not in "iu":
        raise CompileError(f"{op}() takes an integer, not {describe(x)}")
    return emit(op, x.type, x.ir)


@macro()
def popc(x: int) -> Any:
    """The number of set bits. CUDA C++: `__popc`."""
    return context().call(int32, _on_bits("popc", x))


@macro()
def clz(x: int) -> Any:
    """The number of zeros above the highest set bit. CUDA C++: `__clz`."""
    return context().call(int32, _on_bits("clz", x))


@macro()
def brev(x: int) -> Any:
    """The bits in reverse order. CUDA C++: `__brev`."""
    return _on_bits("brev", x)


@portable()
def ffs(x: int) -> Any:
    """The place of the lowest set bit, counted from 1, or 0 if there is none. CUDA C++: `__ffs`."""
    return popc(type(x)(x ^ (x - 1))) if x != 0 else 0


@portable(np.bitwise_count)
def number_bit_count(x: int) -> Any:
    """The set bits of the magnitude, as Python and NumPy count them."""
    return popc(abs(x))


@macro(np.where)
def selp(predicate: Any, a: Any, b: Any) -> Any:
    """`a if predicate else b`, with both evaluated. PTX: `selp`."""
    return joins.select(context().out, truth(predicate), a, b, "the result")
