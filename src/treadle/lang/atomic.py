"""Atomic updates of `ary[idx]`, for items of 32 or 64 bits. Each returns the old item.

`idx` is an integer or a tuple of them. The operands are converted to the array's type.
"""

from __future__ import annotations

from typing import Any

from treadle.compiler.frontend import numbers, operators
from treadle.compiler.frontend.builtin import context, macro, portable
from treadle.compiler.frontend.values import Value
from treadle.compiler.types import scalar_type
from treadle.errors import CompileError
from treadle.lang.operations import Index, KernelArray, emit
from treadle.lang.views import item_at

__all__ = [
    "add", "sub", "max", "min", "nanmax", "nanmin", "and_", "or_", "xor", "exch", "inc", "dec",
    "cas", "compare_and_swap",
]  # fmt: skip

_KINDS = {"iuf": "integers or floats", "iu": "integers", "u": "unsigned integers"}


def _update(operation: str, kinds: str, array: Value, key: Value, *operands: Value) -> Value:
    out, item = context().out, item_at(array, key)
    if item.dtype.kind not in kinds or item.dtype.itemsize not in (4, 8):
        needed = f"32-bit or 64-bit {_KINDS[kinds]}"
        raise CompileError(f"atomic {operation} needs an array of {needed}, not of {item.dtype}")
    if not item.access.is_aligned:
        hint = "make record dtypes with align=True"
        raise CompileError(f"atomic {operation} needs an aligned array", hint=hint)
    context().inputs.note_write(item, out.span)
    type_ = scalar_type(item.dtype)
    values = [numbers.cast(out, operators.operand(context(), each), type_) for each in operands]
    access = item.access._replace(kind=operation)
    return emit("atomic", type_, item.base, item.offset, *values, attr=access)


@macro()
def add(ary: KernelArray, idx: Index, val: Any) -> Any:
    """Add `val`. CUDA C++: `atomicAdd`."""
    return _update("add", "iuf", ary, idx, val)


@macro()
def sub(ary: KernelArray, idx: Index, val: Any) -> Any:
    """Subtract `val`. CUDA C++: `atomicSub`."""
    return _update("sub", "iuf", ary, idx, val)


@macro()
def max(ary: KernelArray, idx: Index, val: Any) -> Any:
    """Keep the greater of the item and `val`; a NaN item stays, and a NaN `val` is ignored.

    CUDA C++: `atomicMax`.
    """
    return _update("max", "iuf", ary, idx, val)


@macro()
def min(ary: KernelArray, idx: Index, val: Any) -> Any:
    """Keep the lesser of the item and `val`; a NaN item stays, and a NaN `val` is ignored.

    CUDA C++: `atomicMin`.
    """
    return _update("min", "iuf", ary, idx, val)


@macro()
def nanmax(ary: KernelArray, idx: Index, val: Any) -> Any:
    """Keep the greater of the item and `val`, or the one that is not NaN."""
    return _update("nanmax", "iuf", ary, idx, val)


@macro()
def nanmin(ary: KernelArray, idx: Index, val: Any) -> Any:
    """Keep the lesser of the item and `val`, or the one that is not NaN."""
    return _update("nanmin", "iuf", ary, idx, val)


@macro()
def and_(ary: KernelArray, idx: Index, val: Any) -> Any:
    """Clear the bits that are clear in `val`. CUDA C++: `atomicAnd`."""
    return _update("and", "iu", ary, idx, val)


@macro()
def or_(ary: KernelArray, idx: Index, val: Any) -> Any:
    """Set the bits that are set in `val`. CUDA C++: `atomicOr`."""
    return _update("or", "iu", ary, idx, val)


@macro()
def xor(ary: KernelArray, idx: Index, val: Any) -> Any:
    """Flip the bits that are set in `val`. CUDA C++: `atomicXor`."""
    return _update("xor", "iu", ary, idx, val)


@macro()
def exch(ary: KernelArray, idx: Index, val: Any) -> Any:
    """Replace the item with `val`. CUDA C++: `atomicExch`."""
    return _update("exch", "iuf", ary, idx, val)


@macro()
def inc(ary: KernelArray, idx: Index, val: Any) -> Any:
    """Add 1, or go back to 0 from `val` and above. CUDA C++: `atomicInc`."""
    return _update("inc", "u", ary, idx, val)


@macro()
def dec(ary: KernelArray, idx: Index, val: Any) -> Any:
    """Subtract 1, or go to `val` from 0 and from above `val`. CUDA C++: `atomicDec`."""
    return _update("dec", "u", ary, idx, val)


@macro()
def cas(ary: KernelArray, idx: Index, old: Any, val: Any) -> Any:
    """Replace the item with `val` if it equals `old`. CUDA C++: `atomicCAS`."""
    return _update("cas", "iu", ary, idx, old, val)


@portable(arrays=True)
def compare_and_swap(ary: KernelArray, old: Any, val: Any) -> Any:
    """`cas` on the first item."""
    return cas(ary, 0, old, val)


def __dir__() -> list[str]:
    return __all__
