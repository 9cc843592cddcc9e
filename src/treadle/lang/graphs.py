"""What a kernel may say to the graph that it runs in."""

from __future__ import annotations

from typing import Any

from treadle.compiler.frontend.builtin import context, macro, portable
from treadle.compiler.frontend.operators import operand
from treadle.compiler.frontend.values import Captured, Scalar, settled
from treadle.compiler.types import uint64
from treadle.errors import CompileError


@portable()
def store_condition(condition: Any, value: int) -> None:
    condition._word[0] = min(uint64(value), 0xFFFFFFFF)  # So no large value passes for a small one.


@macro()
def set_conditional(condition: Any, value: int) -> None:
    """Set a graph's condition to a bool or an integer. CUDA C++: `cudaGraphSetConditional`.

    One thread sets it, or several set the same value. The nodes after this kernel see it.
    """
    if not (isinstance(condition, Captured) and hasattr(condition.obj, "_word")):
        hint = "get one from create_condition(), and pass it to the kernel"
        raise CompileError("set_conditional() takes a graph's condition first", hint=hint)
    number = settled(operand(context(), value))
    if not isinstance(number, Scalar) or number.ir.type.kind == "f":
        hint = "compare it with something, or convert it with int()"
        raise CompileError("a condition is set to a bool or an integer", hint=hint)
    context().call_builtin("store_condition", condition, number)
