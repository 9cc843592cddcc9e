"""Where a thread is. Indices start at 0 and are int64; sizes have no base."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, cast, overload

from treadle.compiler import ir
from treadle.compiler.frontend.builtin import Register, context, macro, portable
from treadle.compiler.frontend.values import Value
from treadle.compiler.interruptions import uninterrupted
from treadle.compiler.types import int64
from treadle.errors import CompileError
from treadle.lang.operations import emit


def register(name: str, read: Callable[[], Value], doc: str) -> int:
    """An integer that each thread reads for itself, and that `help` can explain."""
    result = Register(name, read)
    result.__doc__ = doc
    return cast(int, result)


def along(op: str) -> Callable[[int], Value]:
    """What reads one of the IR's indices or sizes, given an axis."""
    return lambda axis: emit(op, int64, attr=axis)


class Dim3:
    """Three indices, from 0, or three sizes, as in CUDA C++. They have values only in a kernel."""

    def __init__(self, name: str, read: Callable[[int], Value], doc: str) -> None:
        self._name = name
        self.__doc__ = doc
        self.x, self.y, self.z = (
            register(f"{name}.{letter}", partial(read, axis), doc)
            for axis, letter in enumerate("xyz")
        )

    def __repr__(self) -> str:
        return f"<{self._name}, which has values only inside a kernel>"

    def __reduce__(self) -> tuple[Any, ...]:
        with uninterrupted():
            from pkgutil import resolve_name
        return resolve_name, (f"treadle:{self._name}",)


threadIdx = Dim3(
    "threadIdx",
    along("thread_idx"),
    "The thread's index in its block, in threads, from 0. CUDA C++: `threadIdx`.",
)
blockIdx = Dim3(
    "blockIdx",
    along("block_idx"),
    "The block's index in the grid, in blocks, from 0. CUDA C++: `blockIdx`.",
)
blockDim = Dim3(
    "blockDim",
    along("block_dim"),
    "The size of a block, in threads. A size has no base. CUDA C++: `blockDim`.",
)
gridDim = Dim3(
    "gridDim",
    along("grid_dim"),
    "The size of the grid, in blocks even with clusters. A size has no base. CUDA C++: `gridDim`.",
)

warpsize = ir.WARP_SIZE
"""The size of a warp, in threads: 32 on every device. A size has no base. CUDA C++: `warpSize`."""


@portable()
def thread_rank() -> int:
    """The thread's place in its block, with x moving fastest."""
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)


@portable()
def block_size() -> int:
    """The threads in a block, over all axes."""
    return blockDim.x * blockDim.y * blockDim.z


@portable()
def lane() -> int:
    return thread_rank() % 32


laneid = register(
    "laneid",
    lambda: context().call_builtin("lane"),
    "The thread's index in its warp, in threads, from 0. CUDA C++: none, but PTX has `%laneid`.",
)


def _axes(ndim: Value, read: Callable[[int], Value]) -> Value:
    count = context().constant(ndim, "the number of axes")
    if not 1 <= count <= 3:
        raise CompileError(f"a grid has 1, 2 or 3 axes, not {count}")
    return read(0) if count == 1 else tuple(map(read, range(count)))


@overload
def grid(ndim: Literal[1]) -> int: ...
@overload
def grid(ndim: Literal[2]) -> tuple[int, int]: ...
@overload
def grid(ndim: Literal[3]) -> tuple[int, int, int]: ...
@overload
def grid(ndim: int) -> Any: ...
@macro()
def grid(ndim: int) -> Any:
    """The thread's index in the whole grid, in threads, from 0: x, or (x, y), or (x, y, z).

    CUDA C++: `blockIdx.x * blockDim.x + threadIdx.x`.
    """
    return _axes(ndim, along("global_idx"))


@overload
def gridsize(ndim: Literal[1]) -> int: ...
@overload
def gridsize(ndim: Literal[2]) -> tuple[int, int]: ...
@overload
def gridsize(ndim: Literal[3]) -> tuple[int, int, int]: ...
@overload
def gridsize(ndim: int) -> Any: ...
@macro()
def gridsize(ndim: int) -> Any:
    """The size of the whole grid, in threads, along 1, 2 or 3 axes. A size has no base.

    CUDA C++: `gridDim.x * blockDim.x`.
    """

    def size(axis: int) -> Value:
        blocks, threads = (emit(op, int64, attr=axis).ir for op in ("grid_dim", "block_dim"))
        return emit("mul", int64, blocks, threads)

    return _axes(ndim, size)
