"""Values that come from the host, and the type in which a reduction or scan accumulates."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from treadle.compiler.cache import memoized
from treadle.compiler.types import check_dtype
from treadle.compute.items import (
    Dtype,
    field_by_field,
    is_convertible,
    parts_of,
    record_dtype,
    spelled,
)
from treadle.compute.operands import ProxyArray
from treadle.compute.structs import Struct

_WEAK = {bool: False, int: 0, float: 0.0, complex: 0j}
_TYPED = np.number, np.bool_, Struct
_OF_THE_HOST = np.ndarray, np.generic, int, float


def host_value(value: Any, name: str, *beside: Dtype | None) -> tuple[Any, Dtype]:
    """A value as a kernel takes it, and its type. A Python number adopts the types `beside` it."""
    if type(value) in _WEAK:
        dtype = _adopted(type(value), *beside)
        try:
            return dtype.type(value), dtype
        except OverflowError:
            is_alone = all(other is None or other.names is not None for other in beside)
            if is_alone and 0 < value < 1 << 64:
                return np.uint64(value), np.dtype(np.uint64)
            raise ValueError(f"{name} is {value}, which {dtype} cannot hold") from None
    if isinstance(value, np.ndarray):
        if value.size != 1:
            raise ValueError(f"{name} must hold one item, not {value.size}")
        value = value[0] if value.ndim == 1 else value.flat[0]
    if isinstance(value, _TYPED):
        return value, value.dtype
    if isinstance(value, np.void) and value.dtype.names:
        check_dtype(value.dtype)
        return value.copy(), value.dtype
    if isinstance(value, tuple) and value:
        return _host_tuple(value, name, beside)
    if is_device_array(value):
        raise ValueError(f"{name} must be on the host: a number, a struct or a NumPy array")
    raise TypeError(f"{name} must be a number, a tuple, a struct or a NumPy array, not {value!r}")


def _host_tuple(value: tuple[Any, ...], name: str, beside: Iterable[Any]) -> tuple[Any, Dtype]:
    """Its fields adopt the types beside them, and their names unless it has its own."""
    alike = [d for d in beside if d is not None and len(parts_of(d) or ()) == len(value)]
    like = wider(*alike) if alike else None
    near = [] if like is None else parts_of(like) or []
    parts = [host_value(item, name, *near[n : n + 1]) for n, item in enumerate(value)]
    items, dtypes = zip(*parts, strict=True)
    names = getattr(value, "_fields", None if like is None else like.names)
    if like is not None and (names, list(dtypes)) == (like.names, near):
        return items, like
    return items, record_dtype(names, dtypes)


def is_device_array(value: object) -> bool:
    if value is None or isinstance(value, _OF_THE_HOST):
        return False
    is_array = hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    return is_array or isinstance(value, ProxyArray)


@memoized(256)
def _adopted(kind: type, *beside: Dtype | None) -> Dtype:
    numbers = [dtype for dtype in beside if dtype is not None and parts_of(dtype) is None]
    return np.result_type(wider(*numbers), _WEAK[kind]) if numbers else np.dtype(kind)


@memoized(256)
def wider(source: Dtype, sink: Dtype | None = None) -> Dtype:
    """A type that holds the items of an input and of an output."""
    return source if sink is None else field_by_field(_wider_number, source, sink)


def _wider_number(source: Dtype, sink: Dtype) -> Dtype:
    common = np.promote_types(source, sink)
    is_inexact = common.kind == "f" and "f" not in (source.kind, sink.kind)
    return np.dtype(f"{source.kind}8") if is_inexact else common  # Signed, with uint64.


def check_types(source: Dtype | None, name: str, target: Dtype | None, other: str) -> None:
    """Refuse items that cannot become another argument's. None takes any."""
    if source is target or source is None or target is None:
        return
    if not _is_convertible(source, target):
        ours, theirs = spelled(source), spelled(target)
        raise TypeError(f"{name} has items of {ours}, which do not fit {other}'s {theirs}")


_is_convertible = memoized(256)(is_convertible)
