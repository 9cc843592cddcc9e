"""CUDA's small vector types, such as `float32x4` or `float4`: records with fields x, y, z, w."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from treadle.compiler.frontend import members, operators
from treadle.compiler.frontend.builtin import context, macro
from treadle.compiler.frontend.values import Record, Scalar, Value
from treadle.compiler.types import SCALAR_TYPES, ScalarType
from treadle.errors import CompileError

NAMES = {
    f"{item}x{count}": (item, "xyzw"[:count])
    for item in SCALAR_TYPES.values()
    for count in (1, 2, 3, 4)
    if item.kind in "iuf"
}
_C_TYPES = {
    "char": "int8", "short": "int16", "int": "int32", "long": "int64", "longlong": "int64",
    "uchar": "uint8", "ushort": "uint16", "uint": "uint32", "ulong": "uint64",
    "ulonglong": "uint64", "float": "float32", "double": "float64",
}  # fmt: skip
NAMES |= {f"{c}{n}": NAMES[f"{item}x{n}"] for c, item in _C_TYPES.items() for n in (1, 2, 3, 4)}


@functools.cache
def vector_type(item: ScalarType, fields: str) -> Any:
    """A class that passes as a dtype, and in a kernel makes a vector from numbers and vectors."""
    name = f"{item}x{len(fields)}"

    def make(*parts: Value) -> Record:
        parts = tuple(operators.operand(context(), part) for part in parts)
        groups = ([p] if isinstance(p, Scalar) else members.unpacked(context(), p) for p in parts)
        items = [operators.convert(context(), each, item) for group in groups for each in group]
        if len(items) != len(fields):
            raise CompileError(f"{name} takes {len(fields)} numbers, not {len(items)}")
        return Record(dict(zip(fields, items, strict=True)))

    dtype = np.dtype([(field, item.dtype) for field in fields], align=True)
    class_ = type(name, (), {"dtype": dtype, "__module__": "treadle", "__doc__": __doc__})
    macro(class_)(make)
    return class_
