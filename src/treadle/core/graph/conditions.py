"""Conditions: the values on the device by which a graph loops and branches."""

from __future__ import annotations

import operator
from typing import NoReturn
from weakref import ref

import numpy as np

from treadle.backends.graphs import Condition
from treadle.compiler.frontend.values import Inlined
from treadle.core.graph.model import Family
from treadle.core.storage import Storage


class GraphCondition(Condition, Inlined):
    """Decides conditional nodes. Each launch of its graph starts it at its default value.

    Pass it to a kernel, which sets it: with `set_conditional` in Python, or as the
    `cudaGraphConditionalHandle` of `cudaGraphSetConditional` in CUDA C++.
    """

    _word: Storage

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise RuntimeError("GraphCondition is not made directly: use create_condition()")

    @classmethod
    def _create(cls, family: Family, default_value: int | None) -> GraphCondition:
        default = 0 if default_value is None else operator.index(default_value)
        if not 0 <= default < 2**32:
            raise ValueError(f"a condition's value is from 0 to 2**32 - 1, not {default}")
        condition, backend = cls.__new__(cls), family.device._backend
        condition._default = default
        condition._view = backend.memory.allocate(4, backend.default_queue).view(np.uint32)
        condition._word = Storage(condition._view, backend)
        # By this a capture finds it among a kernel's parameters, however the kernel reached it.
        vars(condition._word._descriptor)["condition"] = ref(condition)
        family.conditions.append(condition)
        return condition

    def __reduce__(self) -> NoReturn:
        raise TypeError("a GraphCondition belongs to this process and cannot be pickled")

    def __repr__(self) -> str:
        return f"<GraphCondition at {self._address:#x}>"
