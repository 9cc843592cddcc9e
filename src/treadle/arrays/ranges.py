"""Arrays whose items depend on their positions."""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy as np

from treadle.arrays.allocation import maker
from treadle.arrays.array import Array
from treadle.arrays.creation import DeviceLike, zeros
from treadle.arrays.interop import asarray
from treadle.arrays.placement import SCALARS
from treadle.arrays.work import evaluate, gather, new
from treadle.compiler.types import ScalarType, scalar_type
from treadle.compute.access import write
from treadle.compute.items import cast, zero
from treadle.compute.plans import Plan, ceil_div
from treadle.compute.styles import has_aspect
from treadle.core.device import Device
from treadle.lang.indices import grid


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: Any = None,
    *,
    device: DeviceLike = None,
) -> Array:
    """Evenly spaced numbers from `start` up to but without `stop`, or from 0 up to `start`.

    As in NumPy, the spacing is that of the first two once they have the result's dtype.
    """
    given = (0, start, step) if stop is None else (start, stop, step)
    bounds = [_number(value, "arange") for value in given]
    if dtype is None:
        dtype = np.result_type(np.int64, *(np.asarray(value).dtype for value in bounds))
    start, stop, step = (x.item() if isinstance(x, np.generic) else x for x in bounds)
    count, number = _length(start, stop, step), scalar_type(dtype)
    if number.kind == "b" and count > 2:
        raise TypeError(f"a range of bools has at most 2 items, not {count}")
    first = number(start if count else 0)
    second = number(start + step) if count > 1 else first
    return _table(count, number, device, _stepped, first, second)


def _length(start: Any, stop: Any, step: Any) -> int:
    if any(isinstance(value, complex) for value in (start, stop, step)):
        raise TypeError(f"arange takes real numbers, not {start}, {stop} and {step}")
    if step == 0:
        raise ZeroDivisionError("the step of arange is 0")
    if all(isinstance(value, int) for value in (start, stop, step)):
        return max(0, -((start - stop) // step))
    if not math.isfinite(steps := (stop - start) / step):
        raise ValueError(f"the range from {start} to {stop} by {step} has no finite length")
    has_start = stop > start if step > 0 else stop < start  # Also if the quotient underflows.
    return max(int(has_start), math.ceil(steps))


def _stepped(i: int, first: Any, second: Any) -> Any:
    if first.dtype == np.float16:
        first, second = np.float32(first), np.float32(second)
    distance = i * (second - first)  # Rounded before the sum, as NumPy does.
    return first if i == 0 else second if i == 1 else first + distance


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int = 50,
    *,
    dtype: Any = None,
    device: DeviceLike = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced numbers from `start` to `stop`, or up to it without `endpoint`."""
    start, stop, num = _number(start, "linspace"), _number(stop, "linspace"), operator.index(num)
    if num < 0:
        raise ValueError(f"linspace cannot make {num} numbers")
    number = scalar_type(np.result_type(start, stop, 1.0))
    wanted = number if dtype is None else scalar_type(dtype)
    if number.kind == "c" and wanted.kind != "c":
        raise TypeError(f"the numbers from {start} to {stop} are complex, so they are not {wanted}")
    first, last, gaps = number(start), number(stop), max(1, num - 1 if endpoint else num)
    with np.errstate(all="ignore"):
        step = (last - first) / gaps
        # Halves keep the step finite between ends that are too far apart to subtract.
        scale = 1 if cmath.isfinite(step) else 2
        if scale == 2:
            first, last, step = first / 2, last / 2, (last / 2 - first / 2) / gaps
    is_narrowed = number.dtype.char in "dD" and wanted.dtype.char not in "dD"
    if is_narrowed and not has_aspect(Device(device)._backend, "fp64"):
        return asarray(np.linspace(start, stop, num, endpoint, dtype=wanted.dtype), device=device)
    item = _floored if wanted.kind in "iu" else _spaced
    return _table(num, wanted, device, item, first, last, step, gaps, scale)


def _spaced(i: int, first: Any, last: Any, step: Any, gaps: int, scale: int) -> Any:
    distance = i * step
    item = first if i == 0 else last if i == gaps else first + distance
    return item if scale == 1 else item + item


def _floored(i: int, *spacing: Any) -> Any:
    return math.floor(_spaced(i, *spacing))


def _number(value: Any, function: str) -> Any:
    if isinstance(value, Array | np.ndarray) and not value.ndim:
        value = np.asarray(value)[()]
    if not isinstance(value, SCALARS):
        raise TypeError(f"{function} takes numbers, not {value!r}")
    return value


class _TablePlan(Plan):
    threads = 256


def _table(count: int, number: ScalarType, device: DeviceLike, item: Any, *args: Any) -> Array:
    """The vector of `item(i, *args)`."""
    out = maker((count,), number.dtype, Device(device))(None)
    job, plan = gather(out)[0], _TablePlan.of()
    item = job.operator(item, "item")
    job.launch(tabulate_items, ceil_div(out.size, plan.threads), plan, out, item, args)
    return out


def tabulate_items(plan: Plan, out: Any, item: Any, args: tuple[Any, ...]) -> None:
    if (i := grid(1)) < len(out):
        write(out, i, cast(item(i, *args), out.dtype))


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: Any = None,
    *,
    device: DeviceLike = None,
) -> Array:
    """A matrix of zeros with ones on diagonal `k`, which is above the main one if positive."""
    result = zeros((n_rows, n_rows if n_cols is None else n_cols), dtype, device=device)
    k = operator.index(k)
    corner = result._view[max(0, -k) :, max(0, k) :]
    diagonal = corner.diagonal()
    diagonal.flags.writeable = True
    result._sibling(diagonal)[...] = 1
    return result


def tril(x: Any, /, k: int = 0) -> Array:
    """A copy of each matrix with zeros above diagonal `k`."""
    return _triangle(x, k, 1)


def triu(x: Any, /, k: int = 0) -> Array:
    """A copy of each matrix with zeros below diagonal `k`."""
    return _triangle(x, k, -1)


def _triangle(x: Any, k: int, sign: int) -> Array:
    job, (x,) = gather(x)
    if np.ndim(x) < 2:
        raise ValueError(f"a triangle needs a matrix, not an array of shape {np.shape(x)}")
    if x.dtype.names:
        raise TypeError(f"a triangle needs numbers, not items of {x.dtype}")
    height, width = x.shape[-2:]
    k = max(-height, min(operator.index(k), width))
    result = new(job, x.shape, x.dtype)
    if result.size:
        positions = arange(max(height, width), device=x.device)
        evaluate(job, _kept, result, x, positions[:height, None], positions[:width], k, sign)
    return result


def _kept(item: Any, row: int, column: int, k: int, sign: int) -> Any:
    return item if sign * (column - row - k) <= 0 else zero(item.dtype)
