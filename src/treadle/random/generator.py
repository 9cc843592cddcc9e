"""The host's generator, which fills arrays."""

from __future__ import annotations

import operator
import threading
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from treadle.arrays.array import Array
from treadle.arrays.assignment import as_source
from treadle.arrays.layout import Layout, ShapeLike, reshaped
from treadle.arrays.work import gather, new
from treadle.compiler.interruptions import uninterrupted
from treadle.core.current import current
from treadle.core.storage import Storage
from treadle.random import filling
from treadle.random.faults import refuse_on_host
from treadle.random.philox import split_mix

PICKLE_FORMAT = 1
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_INT64, _UINT64 = np.dtype(np.int64), np.dtype(np.uint64)
_WHOLE_TYPES = {(-(2**63), 2**63 - 1): np.int64, (0, 2**64 - 1): np.uint64}


def default_rng(seed: Any = None) -> Generator:
    """A generator. `seed` is what `Generator` takes, or a generator, which is returned as it is."""
    return seed if isinstance(seed, Generator) else Generator(seed)


class Generator:
    """Random arrays, in NumPy's spelling. They depend only on the seed and the number of the call.

    `seed` is an integer from 0 up, a sequence of them, a NumPy `SeedSequence`, or None for one from
    the operating system. A result is on the device of `out` or of the parameters, or else on the
    current one. It has the type of `out` unless `dtype` is given.
    """

    def __init__(self, seed: Any = None) -> None:
        if not isinstance(seed, SeedSequence):
            try:
                seed = SeedSequence(operator.index(seed) if _is_integer(seed) else seed)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"a seed is an integer from 0 up or several, not {seed!r}") from None
        self.__setstate__((PICKLE_FORMAT, int(seed.generate_state(1, np.uint64)[0]), 0))

    def __getstate__(self) -> tuple[int, ...]:
        return PICKLE_FORMAT, int(self._key), self._calls

    def __setstate__(self, state: tuple[int, ...]) -> None:
        if state[0] != PICKLE_FORMAT:
            raise ValueError(
                f"the Generator was pickled in format {state[0]}, and this treadle reads "
                f"{PICKLE_FORMAT}; upgrade treadle"
            )
        self._key, self._calls, self._lock = np.uint64(state[1]), state[2], threading.Lock()

    def __repr__(self) -> str:
        return f"<Generator with key {int(self._key):#018x}, after {self._calls} calls>"

    def random(self, size: ShapeLike | None = None, dtype: Any = None, out: Any = None) -> Array:
        """Floats in [0, 1): float64, or float32."""
        return self._floats(filling.RANDOM, size, dtype, out)

    def uniform(
        self,
        low: Any = 0.0,
        high: Any = 1.0,
        size: ShapeLike | None = None,
        dtype: Any = None,
        out: Any = None,
    ) -> Array:
        """Floats in [low, high)."""
        return self._floats(filling.UNIFORM, size, dtype, out, low=low, high=high)

    def standard_normal(
        self, size: ShapeLike | None = None, dtype: Any = None, out: Any = None
    ) -> Array:
        """Normal floats, of mean 0 and standard deviation 1."""
        return self._floats(filling.STANDARD_NORMAL, size, dtype, out)

    def normal(
        self,
        loc: Any = 0.0,
        scale: Any = 1.0,
        size: ShapeLike | None = None,
        dtype: Any = None,
        out: Any = None,
    ) -> Array:
        """Normal floats, of mean `loc` and standard deviation `scale`."""
        return self._floats(filling.NORMAL, size, dtype, out, loc=loc, scale=scale)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: ShapeLike | None = None,
        dtype: Any = None,
        endpoint: bool = False,
        out: Any = None,
    ) -> Array:
        """Integers in [low, high), or in [0, low), all equally likely. By default they are int64.

        With `endpoint` the upper bound may come too.
        """
        dtype = _result_type(dtype, out, _INT64)
        if dtype.kind not in "biu" or not dtype.isnative:
            raise TypeError(f"dtype must be bool or an integer type, not {dtype}")
        low, high = (0, low) if high is None else (low, high)
        low, high = _parameter(low, "low", int), _parameter(high, "high", int)
        gap = int(not endpoint)
        if type(low) is type(high) is int and _WHOLE_TYPES.get((low, high - gap)) is dtype.type:
            return self._draw(filling.BITS, size, dtype, out, {})
        return self._draw(filling.INTEGERS, size, dtype, out, {"low": low, "high": high}, gap)

    def permutation(self, x: Any, axis: int = 0) -> Array:
        """A copy of an array in a random order along an axis, or for an integer of `arange(x)`."""
        with uninterrupted():
            from treadle.arrays.indexing import take
            from treadle.compute import CountingIterator
            from treadle.compute.sorting import radix, ranking
        is_count = _is_integer(x)
        x = operator.index(x) if is_count else x
        job, (x,) = gather(x if is_count else as_source(x))
        shape = (max(0, x),) if is_count else x.shape
        count = shape[np.lib.array_utils.normalize_axis_index(axis, len(shape))]
        keys, order = new(job, (count,), _UINT64), new(job, (count,), _INT64)
        filling.fill(job, filling.BITS, keys, count, self._next_stream(), (), True)
        source = keys, CountingIterator(np.int64(0))
        radix.sort(job, ranking.ranking_of(_UINT64, "ascending"), source, (keys, order), count)
        return order if is_count else take(x, order, axis=axis)

    def make_seed(self) -> np.uint64:
        """A seed for `thread_rng` that this generator has not given before. It launches nothing."""
        key, stream = self._next_stream()
        return np.uint64(split_mix(int(key) ^ stream))

    def _next_stream(self) -> tuple[np.uint64, int]:
        with self._lock:
            self._calls += 1
            return self._key, self._calls - 1

    def _floats(
        self, distribution: filling.Distribution, size: Any, dtype: Any, out: Any, **given: Any
    ) -> Array:
        dtype = _result_type(dtype, out, _FLOATS[0])
        if dtype not in _FLOATS:
            raise TypeError(f"dtype must be float32 or float64, not {dtype}")
        if type(size) is int and size > 0 and out is None and not given:  # The usual case, quickly.
            draw = filling.drawer(distribution, (size,), dtype, current.stream._device)
            return draw(self._next_stream, ())
        for name in given:
            given[name] = _parameter(given[name], name, float)
        return self._draw(distribution, size, dtype, out, given)

    def _draw(
        self,
        distribution: filling.Distribution,
        size: Any,
        dtype: np.dtype[Any],
        out: Any,
        parameters: dict[str, Any],
        *gap: int,
    ) -> Array:
        values, arrays = (*parameters.values(), *gap), {}
        for name, x in parameters.items():
            if type(x) not in (int, float):
                arrays[name] = x
        shape = _result_shape(size, out, arrays)
        is_checked = not (arrays and any(map(_is_read_in_stream, values)))
        if is_checked and parameters and 0 not in shape:
            with np.errstate(all="ignore") if arrays else nullcontext():
                refuse_on_host(distribution.faults_of(dtype, *values), parameters, dtype)
        if gap and type(values[1]) is int:  # So that 2**64, which no kernel takes, is a bound too.
            values = values[0], values[1] - values[2], 0
        if out is None and not arrays and shape and 0 not in shape:
            draw = filling.drawer(distribution, shape, dtype, current.stream._device)
            return draw(self._next_stream, values)
        placed = [out] if isinstance(out, Array) else []
        job, operands = gather(*values, *placed) if arrays else gather(*placed)
        result: Array = new(job, shape, dtype) if out is None else out
        if arrays:
            values = tuple(_flat_source(x, shape, result) for x in operands[: len(values)])
        sink, count = _flat(result), result.size
        sink = sink if out is None else job.sink(sink, "out", count)
        filling.fill(job, distribution, sink, count, self._next_stream(), values, is_checked)
        return result


def _is_integer(x: Any) -> bool:
    """An item of an Array is one too."""
    is_item = isinstance(x, Array) and not x.ndim and x.dtype.kind in "iu"
    return is_item or isinstance(x, int | np.integer)


def _result_type(dtype: Any, out: Any, default: np.dtype[Any]) -> np.dtype[Any]:
    if out is None:
        return default if dtype is None else np.dtype(dtype)
    if not isinstance(out, (Array, np.ndarray)):
        raise TypeError(f"out must be an Array or a NumPy array, not {type(out).__name__}")
    if dtype is not None and np.dtype(dtype) != out.dtype:
        raise TypeError(f"out has dtype {out.dtype}, not {np.dtype(dtype)}")
    return out.dtype


def _parameter(value: Any, name: str, kind: type) -> Any:
    """A Python number of that kind, a NumPy array or a device array."""
    if isinstance(value, (int, float, np.integer, np.floating)):
        number = kind(value)
        if kind is int and not -(2**63) <= number <= 2**64:
            raise ValueError(f"{name}={number} is out of bounds for every dtype")
        return number
    array: Any = as_source(value)
    if array.dtype.kind not in ("iu" if kind is int else "biuf"):
        wanted = "integers" if kind is int else "real numbers"
        raise TypeError(f"{name} must hold {wanted}, not {array.dtype}")
    return array.astype(float) if kind is float and not _is_read_in_stream(array) else array


def _is_read_in_stream(x: Any) -> bool:
    """Then queued work may still write it, so the host must not look."""
    if isinstance(x, np.ndarray):
        return current.stream._queue.device.memory.is_pinned(x)
    return isinstance(x, Storage)


def _result_shape(size: Any, out: Any, arrays: dict[str, Any]) -> tuple[int, ...]:
    shape: tuple[int, ...] | None = None
    if size is not None:
        shape = (size,) if type(size) is int and size >= 0 else Layout.of(size, _INT64).shape
    if out is not None:
        if shape not in (None, out.shape):
            raise ValueError(f"size is {shape}, but out has shape {out.shape}")
        shape = out.shape
    if not arrays:
        return shape or ()
    common = np.broadcast_shapes(shape or (), *(x.shape for x in arrays.values()))
    if shape not in (None, common):
        named = " and ".join(f"{name} of shape {x.shape}" for name, x in arrays.items())
        raise ValueError(f"cannot broadcast {named} to {shape}")
    return common


def _flat(array: Any) -> Any:
    """The items along one axis, if a stride can express that."""
    if array.ndim == 1:
        return array
    if (view := reshaped(array._view if isinstance(array, Array) else array, (-1,))) is None:
        return array
    return array._sibling(view) if isinstance(array, Array) else view


def _flat_source(x: Any, shape: tuple[int, ...], result: Any) -> Any:
    if not isinstance(x, Array):
        return x
    if np.may_share_memory(x._view, getattr(result, "_view", result)):
        x = x.copy()
    return _flat(x._sibling(np.broadcast_to(x._view, shape, subok=True)))
