"""Element-wise work. What follows from the operands' layouts is worked out once, as a recipe."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from treadle.arrays.allocation import allocate, maker
from treadle.arrays.array import Array
from treadle.arrays.assignment import assign
from treadle.arrays.layout import Layout, check_broadcast
from treadle.arrays.placement import READY, placed
from treadle.arrays.traversal import traverse
from treadle.backends.geometry import geometry
from treadle.backends.interface import BackendDevice
from treadle.compiler.cache import Cache
from treadle.compiler.frontend.builtin import kernel_meaning
from treadle.compiler.types import ArrayType, array_type
from treadle.compute.items import Dtype
from treadle.compute.jobs import OPTIONS
from treadle.compute.operators import blaming_the_user
from treadle.compute.overlap import repeats_items
from treadle.compute.styles import style_of
from treadle.core.current import current
from treadle.core.storage import ADDRESS, Descriptor, Storage
from treadle.core.stream import Stream
from treadle.errors import CompileError
from treadle.kernel.launcher import launcher

Kind: TypeAlias = Dtype | type
"""An operand's dtype, or `int`, `float` or `complex` for a Python number, which is weak."""
Adapter: TypeAlias = Callable[[Any], Any]

_ADDRESS = ADDRESS.size
_AFTER_ADDRESS = slice(_ADDRESS, None)
_PYTHON_TYPES = {"b": bool, "f": float, "c": complex}


class Types(NamedTuple):
    """What an operator's arguments and its result are converted to. None leaves one as it is."""

    inputs: tuple[Dtype | None, ...]
    result: Dtype | None


class Rule(Protocol):
    """It is hashable, and always answers alike."""

    def types(self, kinds: tuple[Kind, ...], out: Dtype | None) -> Types: ...


class Unconverted(NamedTuple):
    """The operator takes the items as they are."""

    result: Dtype | None = None

    def types(self, kinds: tuple[Kind, ...], out: Dtype | None) -> Types:
        return Types((None,) * len(kinds), self.result)


UNCONVERTED = Unconverted()


def kind_of(operand: Any) -> Kind:
    if isinstance(operand, Array | np.generic | bool):
        return np.dtype(getattr(operand, "dtype", bool))
    return next(kind for kind in (int, float, complex) if isinstance(operand, kind))


def identity_of(op: Any) -> int:
    """It is the same for all the closures of a function, and mostly differs between functions."""
    return id(kernel_meaning(op) or getattr(getattr(op, "py_func", op), "__code__", type(op)))


def broadcast_shape(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise ValueError(f"the shapes {listed} cannot be broadcast together") from None


def _layout(operand: Any) -> Layout:
    if isinstance(operand, Array):
        return Layout(operand.shape, operand.dtype, operand.strides)
    return Layout((), np.dtype(kind_of(operand)), ())


def _result_layout(arrays: list[Array], dtype: Dtype | None) -> Layout:
    """As in NumPy, the axes lie in the order of the operands', if those agree."""
    shape = broadcast_shape([array.shape for array in arrays])
    layouts = {Layout.like(array._view, dtype) for array in arrays if array.shape == shape}
    return layouts.pop() if len(layouts) == 1 else Layout.of(shape, dtype)


def _as_line(type_: ArrayType, backend: BackendDevice) -> Adapter | None:
    """Makes an array of any layout pass for a line of adjacent items from its first."""
    line = ArrayType(type_.dtype, 1, 0, type_.is_aligned, backend.limits.has_short_arrays)
    layout = struct.pack("2q", 1, type_.dtype.itemsize)

    def adapt(array: Array) -> Storage:
        if array._line is not None:
            return array._line
        stand_in = object.__new__(Storage)  # With only what a launch reads.
        stand_in._backend = backend
        stand_in._type = line
        stand_in._is_writable = True
        stand_in._descriptor = descriptor = Descriptor(array._descriptor[:_ADDRESS] + layout)
        descriptor.owner = array._view
        array._line = stand_in  # Only now, since another thread may use it at once.
        return stand_in

    return None if type_ == line else adapt


def _as_number(scalar: Any, dtype: Dtype | None) -> Adapter | None:
    """Makes a scalar the kind of Python number that it is used as, and checks that it fits."""
    if dtype is None:
        return None
    if python_type := _PYTHON_TYPES.get(dtype.kind):
        return None if type(scalar) is python_type else python_type
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max

    def adapt(number: Any) -> int:
        if not least <= (whole := int(number)) <= most:
            raise OverflowError(f"the integer {number} is out of bounds for {dtype}")
        return whole

    return adapt


class Recipe:
    """How to do some work on any operands that have these layouts."""

    def __init__(
        self,
        rule: Rule,
        use: Hashable,
        operands: Sequence[Any],
        out: Array | None,
        stream: Stream,
        own_stream: Stream | None,
    ) -> None:
        types = rule.types(tuple(map(kind_of, operands)), None if out is None else out.dtype)
        arrays, backend = [x for x in operands if isinstance(x, Array)], stream._queue.device
        if out is None:
            result = _result_layout(arrays, types.result)
            self.make = maker(result.shape, result.dtype, stream.device, result.strides)
            is_short = backend.limits.has_short_arrays
            sink = array_type(result.dtype, result.shape, result.strides, True, is_short)
        else:
            result, sink = _layout(out), out._type
            for array in arrays:
                check_broadcast(array.shape, out.shape)
        adapters = (
            _as_line(sink, backend),
            *(
                _as_line(x._type, backend) if isinstance(x, Array) else _as_number(x, dtype)
                for x, dtype in zip(operands, types.inputs, strict=True)
            ),
        )
        self.adapters = [(n, adapt) for n, adapt in enumerate(adapters) if adapt]
        self.stream, self.gives_item = own_stream, not result.shape
        self.is_aliased = out is not None and repeats_items(out._view)
        """Whether items of the output may share their bytes, so that no work is safe in place."""
        self.launch: Callable[..., None] | None = None
        if 0 not in result.shape:
            layouts = [result, *map(_layout, operands)]
            kernel, blocks, plan, self.arguments = traverse(layouts, types, style_of(backend))
            shape = geometry(blocks, plan.threads, 0, backend.limits)
            self.launch = launcher(kernel, OPTIONS, shape, own_stream, {}, False, (plan, use))
            self.plan = plan


_recipes: Cache[Hashable, Recipe] = Cache("element-wise recipes", 1024)


def run(
    rule: Rule,
    op: Any,
    operands: Sequence[Any],
    out: Array | None = None,
    stream: Stream | None = None,
    use: Hashable = None,
) -> Array:
    """`op` of the operands' items, as a new array or in `out`.

    `use` tells apart the operators that share a rule.
    """
    key: Any = rule, use, stream or current.stream._queue.device, out is None
    for x in operands if out is None else (out, *operands):
        if isinstance(x, Array):
            key += x._descriptor[_AFTER_ADDRESS], x._type, x._backend
        else:
            key += (type(x),)
    if (recipe := _recipes.get(key)) is None:
        if not (out is None or isinstance(out, Array)):
            raise TypeError(f"out must be an Array, not {type(out).__name__}")
        chosen, ready = placed(operands if out is None else (*operands, out), stream)
        own_stream = stream or (None if chosen is current.stream else chosen)
        if not all(isinstance(x, READY) for x in operands):
            return run(rule, op, ready[: len(operands)], out, own_stream, use)
        _recipes.put(key, recipe := Recipe(rule, use, operands, out, chosen, own_stream))
    if out is None:
        arguments = [out := recipe.make(recipe.stream), *operands]
        if recipe.gives_item:
            out._is_item = True
    else:
        if not out._is_writable:
            raise ValueError("the output is read-only")
        is_aliased = recipe.is_aliased
        for x in operands:
            if is_aliased if x is out else isinstance(x, Array) and _is_spoilt(x, out, is_aliased):
                # The copy may have other strides, and then needs another recipe.
                assign(copy := allocate(Layout.like(x._view), out.device, stream), x, stream)
                return run(rule, op, [copy if y is x else y for y in operands], out, stream, use)
        arguments = [out, *operands]
    for n, adapt in recipe.adapters:
        arguments[n] = adapt(arguments[n])
    try:
        if recipe.launch:
            recipe.launch(recipe.plan, op, tuple(arguments), *recipe.arguments)
    except CompileError:
        with blaming_the_user():
            raise
    return out


def _is_spoilt(operand: Array, out: Array, is_aliased: bool) -> bool:
    """Whether writing one item of `out` could change another of the operand's."""
    if not np.may_share_memory(operand._view, out._view):
        return False
    return is_aliased or operand._descriptor != out._descriptor or operand.itemsize != out.itemsize
