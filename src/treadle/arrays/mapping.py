"""`map`: a function of the user's over the items of arrays, as one kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from treadle.arrays.array import Array
from treadle.arrays.placement import placed
from treadle.arrays.recipes import UNCONVERTED, Unconverted, identity_of, run
from treadle.compute.analysis import Trial, ask, type_and_effects
from treadle.compute.items import Dtype, dtype_of_value, each
from treadle.compute.operators import OperatorLike, function_of


def map(f: OperatorLike, /, *arrays: Any, out: Array | None = None) -> Array:
    """`f` of the arrays' items, which broadcast, as one kernel. Numbers may stand for arrays.

    `f` is kernel code, and is called once for each item, in no set order. The result has the type
    that it returns, unless it goes to `out`.
    """
    if not arrays:
        raise TypeError("map takes at least one array after the function")
    op = f if type(f) is FunctionType else function_of(f, "f")
    if out is not None:
        return run(UNCONVERTED, op, arrays, out, None, identity_of(op))
    dtypes = [x._view.dtype for x in arrays if type(x) is Array]
    if len(dtypes) == len(arrays):
        return run(ask(_giving_its_type, op, *dtypes), op, arrays, None, None, identity_of(op))
    operands = placed(arrays)[1]
    return run(Unconverted(returned_type(op, operands)), op, operands, None, None, identity_of(op))


def _giving_its_type(trial: Trial) -> Unconverted:
    return Unconverted(dtype_of_value(trial.result))


def returned_type(op: Callable[..., Any], operands: Sequence[Any]) -> Dtype:
    """What `op` returns for the items of Arrays and for scalars."""
    # Given as they are, Python's floats stay weak. A bool would become a constant.
    given = tuple(None if isinstance(x, Array | np.generic | bool) else x for x in operands)
    if any(x is not None for x in given):
        op = _given(op, given)
    dtypes = [np.dtype(getattr(x, "dtype", bool)) for x in operands]
    dtype: Dtype = ask(type_and_effects, op, *dtypes)[0]
    return dtype


def _given(op: Any, scalars: tuple[Any, ...]) -> Callable[..., Any]:
    return lambda *items: op(*each(lambda item, x: item if x is None else x, items, scalars))
