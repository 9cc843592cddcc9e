"""Shared and local arrays, loads, stores and atomics, in C."""

from __future__ import annotations

from treadle.backends.c.dialect import Dialect, type_name
from treadle.backends.c.variables import Code
from treadle.compiler import ir
from treadle.compiler.passes.unroll import trip_count
from treadle.compiler.types import sized

_MAX_ZEROED = 512
"""A local array of up to so many bytes may become registers."""


def array_name(array: ir.Allocation) -> str:
    return f"{array.space}{array.number}".replace("-", "_")


def declaration(dialect: Dialect, array: ir.Allocation, can_fail: bool) -> str:
    key, size = "dynamic shared" if array.size is None else array.space, array.size or 1
    if key == "local" and can_fail:  # An item that is known to be unset could undo a check.
        key = "zeroed local" if size <= _MAX_ZEROED else "opaque local"
    return dialect.spell(key, ir.void, name=array_name(array), size=size, alignment=array.alignment)


def access(code: Code, value: ir.Value, is_waiting: bool) -> str:
    """A load, store or atomic. In a loop that waits, a load must really happen in each pass."""
    op, (base, offset, *items), (space, is_aligned, kind) = value.op, value.args, value.attr
    type_ = items[-1].type if items else value.type
    parts = base.args if base.op == "item" else (base, offset)
    place = [code.operand(part, code.held(part)) for part in parts]
    if op == "prefetch":
        return code.spell(op, type_, *place)
    item = code.type_of(items[-1] if items else value) if type_ is ir.address else type_name(type_)
    is_cell = base.op == "allocate" and base.attr.number < 0  # It is a resumable kernel's.
    manner = "cell " if is_cell else "item " if base.op == "item" else ""
    pointer = code.spell(f"{manner}pointer", type_, *place, space=space, T=item)
    operands = [code.operand(item) for item in items]
    if op == "atomic":
        return _atomic(code, value, pointer, operands)
    if op == "load" and (kind == "cv" or (is_waiting and space != "local")):
        op, kind = "volatile load", ""
    if not is_aligned:
        return code.spell(f"unaligned {op}", type_, *place, *operands, space=space)
    if kind and space == "global":
        return code.spell(f"hinted {op}", type_, pointer, *operands, hint=kind)
    return code.spell(op, type_, pointer, *operands, space=space)


def copy(code: Code, value: ir.Value) -> str:
    base, offset, local = value.args
    operands = code.operand(base), code.operand(offset, code.held(offset)), code.operand(local)
    return code.dialect.spell("copy", ir.void, *operands, **value.attr._asdict())


def should_unroll(loop: ir.Loop) -> bool:
    """A local array stays in registers only if every index into it becomes a constant."""
    accesses = (op for op in ir.operations([loop]) if isinstance(op.attr, ir.Access))
    is_indexed = any(op.attr.space == "local" and not op.args[1].is_constant for op in accesses)
    return is_indexed and trip_count(loop, lambda value: value) is not None


def _atomic(code: Code, value: ir.Value, pointer: str, operands: list[str]) -> str:
    type_, (space, _, kind) = value.type, value.attr
    kind = kind if type_.kind == "f" else kind.removeprefix("nan")
    if space != "local" and code.dialect.find(f"atomic {kind}", type_):
        return code.spell(f"atomic {kind}", type_, pointer, *operands, space=space)
    following = code.spell(f"after {kind}", type_, "old", *operands)
    key = "local update" if space == "local" else "atomic update"
    word, listed = type_name(sized("u", type_.bits)), ", ".join(operands)
    return code.spell(
        key, type_, pointer, following, word=word, kind=kind, space=space, operands=listed
    )
