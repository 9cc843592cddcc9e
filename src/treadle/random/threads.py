"""The generator that a thread has to itself, inside a kernel."""

from __future__ import annotations

from typing import Any

from treadle.compiler.frontend.builtin import context, macro, portable
from treadle.compiler.frontend.values import Scalar, Value, number
from treadle.compiler.types import float32, float64, int64, uint32, uint64
from treadle.compute.items import cast
from treadle.errors import CompileError
from treadle.lang.allocation import allocate
from treadle.lang.indices import grid, gridsize
from treadle.lang.operations import dtype_of, integer
from treadle.random import faults
from treadle.random.distributions import between, normals, unit, up_to, word_count
from treadle.random.generator import Generator, default_rng
from treadle.random.philox import Words, philox

_KEY, _STREAM, _POSITION = range(3)
_LEFT = 4


class ThreadGenerator:
    """One thread's stream, from `thread_rng`. Each call gives one number, and moves on."""

    def __init__(self, origin: Any, queue: Any) -> None:
        self._origin = origin
        """A local array: the key, the stream, and the position of the next block."""
        self._queue = queue
        """A local array: the latest block's words that are left, and last how many they are."""

    def random(self, *, dtype: Any = float64) -> Any:
        """A float in [0, 1): float64, or float32."""
        return unit(self._take(word_count(_float_type(dtype))))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, *, dtype: Any = float64) -> Any:
        """A float in [low, high)."""
        dtype = _float_type(dtype)
        low, high = cast(low, dtype), cast(high, dtype)
        faults.refuse_in_kernel(faults.of_uniform(dtype, low, high))
        return between(self._take(word_count(dtype)), low, high)

    def standard_normal(self, *, dtype: Any = float64) -> Any:
        """A normal float, of mean 0 and standard deviation 1."""
        return normals(self._take(2 * word_count(_float_type(dtype))))[0]

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, *, dtype: Any = float64) -> Any:
        """A normal float, of mean `loc` and standard deviation `scale`."""
        faults.refuse_in_kernel(faults.of_normal(dtype, loc, scale))
        x = self.standard_normal(dtype=dtype)
        return type(x)(scale) * x + type(x)(loc)

    def integers(
        self, low: Any, high: Any = None, *, dtype: Any = int64, endpoint: bool = False
    ) -> Any:
        """An integer in [low, high), or in [0, low). With `endpoint` the upper bound may come."""
        if high is None:
            low, high = 0, low
        dtype, gap = _integer_type(dtype), 0 if endpoint else 1
        last = _word(high, "high") - _word(low, "low") - gap
        faults.refuse_in_kernel(faults.of_integers(dtype, low, high, gap))
        while True:
            offset, is_rejected = up_to(self._take(word_count(dtype)), last)
            if not is_rejected:
                return cast(uint64(low) + offset, dtype)

    def _take(self, count: int) -> Words:
        """The next words. They come from one block, so too few that are left are dropped."""
        origin, queue = self._origin, self._queue
        if queue[_LEFT] < count:
            queue[:_LEFT] = philox(origin[_KEY], origin[_STREAM], origin[_POSITION])
            queue[_LEFT] = 4
            origin[_POSITION] += 1
        words = queue[0], queue[1], queue[2], queue[3]
        queue[:_LEFT] = words[count:] + words[:count]  # Constant indices keep it in registers.
        queue[_LEFT] -= count
        return words[:count]


@portable()
def thread_rng(seed: Any, thread: Any = None) -> ThreadGenerator:
    """In a kernel, the start of stream number `thread` of an integer seed. Call it once a thread.

    By default `thread` is the caller's place in the grid, with x moving fastest. The same seed
    gives the same numbers, so give each launch its own, such as `Generator.make_seed()`.
    """
    if thread is None:
        (x, y, z), (width, height, _) = grid(3), gridsize(3)
        thread = (z * height + y) * width + x
    rng = _allocate()
    rng._origin[:] = _word(seed, "the seed"), _word(thread, "the thread"), uint64(0)
    rng._queue[:] = 0
    return rng


@macro()
def _allocate() -> ThreadGenerator:
    compilation = context()
    with compilation.out.inside(compilation.inputs.prologue.body):  # So it can leave a branch.
        origin = allocate("local", number(_POSITION + 1), uint64, None, object())
        return ThreadGenerator(origin, allocate("local", number(_LEFT + 1), uint32, None, object()))


@macro()
def _word(value: Value, role: str) -> Any:
    return Scalar(integer(value, uint64, role))


@macro()
def _float_type(dtype: Value) -> Any:
    if (dtype := dtype_of(dtype)) not in (float32, float64):
        raise CompileError(f"dtype must be float32 or float64, not {dtype}")
    return dtype


@macro()
def _integer_type(dtype: Value) -> Any:
    if (dtype := dtype_of(dtype)).kind not in "biu":
        raise CompileError(f"dtype must be bool or an integer type, not {dtype}")
    return dtype


@macro(default_rng, *(method for name, method in vars(Generator).items() if name[0] != "_"))
def _host_only(*args: Value, **keywords: Value) -> None:
    hint = "pass `rng.make_seed()` to the kernel, and call `td.random.thread_rng(seed)` in it"
    raise CompileError("a Generator works on the host only", hint=hint)
