"""Exchanges within a warp. `mask` has a bit for each lane that takes part.

A shuffle moves a number, a tuple or a record. From a lane that is absent it gives the caller's own.
"""

from __future__ import annotations

from typing import Any

from treadle.compiler import ir
from treadle.compiler.frontend import joins, memory, numbers, operators
from treadle.compiler.frontend.builtin import context, macro, portable
from treadle.compiler.frontend.values import Value, describe
from treadle.compiler.types import int64, sized, uint32
from treadle.errors import CompileError
from treadle.lang.indices import laneid
from treadle.lang.operations import emit, integer, truth


def _shuffle(mode: str, mask: Value, value: Value, operand: Value) -> Value:
    out, lanes = context().out, integer(mask, uint32, "a mask")
    value = memory.by_value(out, value)
    if not joins.leaves(value):
        raise CompileError(f"cannot shuffle {describe(value)}")
    operand = out.apply("and", integer(operand, int64, "a lane"), ir.constant(int64, 31))
    leaves = (
        out.emit("shuffle", v.type, lanes, v, operand, attr=mode) for v in joins.leaves(value)
    )
    return joins.with_leaves(joins.merged([value], ""), leaves)


@macro()
def shfl_sync(mask: int, value: Any, src_lane: int) -> Any:
    """The value of lane `src_lane`, modulo 32. CUDA C++: `__shfl_sync`."""
    return _shuffle("index", mask, value, src_lane)


@macro()
def shfl_up_sync(mask: int, value: Any, delta: int) -> Any:
    """The value of the lane `delta` below, which is 0 to 31. CUDA C++: `__shfl_up_sync`."""
    return _shuffle("up", mask, value, delta)


@macro()
def shfl_down_sync(mask: int, value: Any, delta: int) -> Any:
    """The value of the lane `delta` above, which is 0 to 31. CUDA C++: `__shfl_down_sync`."""
    return _shuffle("down", mask, value, delta)


@macro()
def shfl_xor_sync(mask: int, value: Any, lane_mask: int) -> Any:
    """The value of lane `laneid ^ lane_mask`. CUDA C++: `__shfl_xor_sync`."""
    return _shuffle("xor", mask, value, lane_mask)


@macro()
def activemask() -> Any:
    """The lanes that run this call together, as uint32. CUDA C++: `__activemask`."""
    return emit("active_lanes", uint32)


@portable()
def lanemask_lt() -> Any:
    """The lanes below this one, as uint32. PTX: `%lanemask_lt`."""
    return (uint32(1) << laneid) - 1


@macro()
def ballot_sync(mask: int, predicate: Any) -> Any:
    """The lanes whose predicate is true, as uint32. CUDA C++: `__ballot_sync`."""
    return emit("ballot", uint32, integer(mask, uint32, "a mask"), truth(predicate))


@portable()
def any_sync(mask: int, predicate: Any) -> bool:
    """Whether the predicate is true in any lane. CUDA C++: `__any_sync`."""
    return bool(ballot_sync(mask, predicate))


@portable()
def all_sync(mask: int, predicate: Any) -> bool:
    """Whether the predicate is true in every lane. CUDA C++: `__all_sync`."""
    return not any_sync(mask, not predicate)


@portable()
def eq_sync(mask: int, predicate: Any) -> bool:
    """Whether the predicate is the same in every lane. CUDA C++: `__uni_sync`."""
    return all_sync(mask, predicate) | all_sync(mask, not predicate)


@macro()
def match_any_sync(mask: int, value: Any) -> Any:
    """The lanes whose value has the same bits as this one's. CUDA C++: `__match_any_sync`."""
    bits = numbers.real(operators.operand(context(), value)).ir
    if bits.type.kind == "f":
        bits = context().out.emit("bitcast", sized("u", bits.type.bits), bits)
    return emit("match", uint32, integer(mask, uint32, "a mask"), bits)


@portable()
def match_all_sync(mask: int, value: Any) -> tuple[Any, bool]:
    """`(lanes, True)` if those lanes all have one value, else `(0, False)`.

    CUDA C++: `__match_all_sync`.
    """
    lanes = ballot_sync(mask, True)
    is_same = match_any_sync(mask, value) == lanes
    return lanes if is_same else 0, is_same
