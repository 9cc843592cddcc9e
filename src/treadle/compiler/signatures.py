"""Reads a signature from treadle's type objects, from Numba's, or from a string."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from treadle.compiler.interruptions import parse
from treadle.compiler.types import ArrayType, ScalarType, Signature, scalar_type, void

_NAMES = {"boolean": "bool", "float_": "float32", "none": "void"}
"""Numba's names that NumPy lacks."""


def signatures(spec: Any) -> tuple[Signature, ...]:
    """What one signature, or a list of them, declares."""
    try:
        return tuple(map(_signature, spec if isinstance(spec, list) else [spec]))
    except (SyntaxError, TypeError) as error:
        raise TypeError(f"cannot read the signature {spec!r}: {error}") from None


def numbas_signatures(function: Any) -> tuple[Signature, ...]:
    """What `@njit` was given, if that is only numbers and arrays."""
    if getattr(function, "_can_compile", True):  # It was given none, and takes any types.
        return ()
    try:
        return signatures(function.nopython_signatures)
    except TypeError:
        return ()


def _signature(spec: Any) -> Signature:
    if isinstance(spec, str):
        spec = _evaluate(parse(spec.strip(), mode="eval").body)
    if isinstance(spec, Signature):
        return Signature(spec.result, tuple(map(_type, spec.arguments)))
    if hasattr(spec, "return_type"):  # Numba's.
        returns = spec.return_type is not None and spec.return_type.name != "none"
        return Signature(
            _scalar(spec.return_type) if returns else None, tuple(map(_type, spec.args))
        )
    is_many = isinstance(spec, tuple) and not isinstance(spec, ArrayType)
    return Signature(None, tuple(map(_type, spec if is_many else [spec])))


def _scalar(spec: Any) -> ScalarType:
    if spec is None:  # NumPy would take it for float64.
        raise TypeError("None is not a type")
    return scalar_type(spec.name if hasattr(spec, "cast_python_value") else spec)


def _type(spec: Any) -> ScalarType | ArrayType:
    if isinstance(spec, ScalarType | ArrayType):
        return spec
    if hasattr(spec, "layout"):  # Numba's array type. Its record types have a NumPy dtype.
        item = getattr(spec.dtype, "dtype", None)
        return ArrayType(
            item if isinstance(item, np.dtype) else _scalar(spec.dtype).dtype, spec.ndim
        )
    return _scalar(spec)


def _evaluate(node: ast.expr | None) -> Any:
    match node:
        case None | ast.Constant():
            return node and node.value
        case ast.Name(id=name) | ast.Attribute(attr=name):
            name = _NAMES.get(name, name)
            return void if name == "void" else scalar_type(name)
        case ast.Tuple():
            return tuple(map(_evaluate, node.elts))
        case ast.Slice():
            return slice(*map(_evaluate, (node.lower, node.upper, node.step)))
        case ast.Subscript():
            return _evaluate(node.value)[_evaluate(node.slice)]
        case ast.Call():
            return _evaluate(node.func)(*map(_evaluate, node.args))
    raise TypeError(f"`{ast.unparse(node)}` is not a type")
