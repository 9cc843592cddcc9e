"""How values and control flow differ between threads that run side by side.

A value has a *stride* if in lane k it is `base + k * stride`, wrapping as its type does. Stride 0
is uniform, another stride is affine, and the rest is varying. A construct is *divergent* if its
threads may reach its end at different moments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from treadle.compiler import folding, ir
from treadle.compiler.types import int32, int64

Stride = int | None


class Uniformity:
    """The analysis over a warp or vector whose lanes lie along `axis`, or over the whole block."""

    def __init__(
        self, program: ir.Program, axis: int | None = None, divergent: Iterable[ir.Construct] = ()
    ) -> None:
        self.axis = axis
        self._is_by_warps = axis == 0 and program.block[0] % ir.WARP_SIZE == 0
        self.divergent: set[ir.Construct] = set()
        self._strides: dict[ir.Value, Stride] = {}
        self._enclosing: list[ir.Construct] = []
        for construct in divergent:
            self._diverge(construct)
        self._is_changing = True
        while self._is_changing:  # Starts from "all uniform", and only ever gives that up.
            self._is_changing = False
            self._visit([program.root])

    def stride(self, value: ir.Value) -> Stride:
        return self._strides.get(value, 0)

    def _visit(self, body: ir.Body) -> None:
        for statement in body:
            if isinstance(statement, ir.Value):
                self._strides[statement] = self._of_operation(statement)
            elif isinstance(statement, ir.Jump):
                self._jump(statement)
            else:
                if isinstance(statement, ir.Loop):
                    self._join(statement.params, statement.args)
                elif statement.args and self.stride(statement.args[0]) != 0:
                    self._diverge(statement)
                self._enclosing.append(statement)
                for arm in statement.bodies:
                    self._visit(arm)
                self._enclosing.pop()

    def _jump(self, jump: ir.Jump) -> None:
        for construct in reversed(self._enclosing):
            if construct is jump.target:
                break
            if construct in self.divergent:
                self._diverge(jump.target)
        self._join(jump.phis, jump.args)

    def _diverge(self, construct: ir.Construct) -> None:
        if construct not in self.divergent:
            self.divergent.add(construct)
            self._strides.update(dict.fromkeys(construct.results))
            self._is_changing = True

    def _join(self, phis: tuple[ir.Value, ...], values: tuple[ir.Value, ...]) -> None:
        for phi, value in zip(phis, values, strict=True):
            stride = self.stride(value)
            if self._strides.setdefault(phi, stride) not in (stride, None):
                self._strides[phi] = None
                self._is_changing = True

    def _of_operation(self, value: ir.Value) -> Stride:
        op, args = value.op, value.args
        if op in ("thread_idx", "global_idx"):
            return None if self.axis is None else int(value.attr == self.axis)
        if op in ("atomic", "match") or (op == "load" and value.attr.space == "local"):
            return None
        if op in ir.WARP and self.axis is None:
            return None
        if op == "barrier_count" or (self._is_by_warps and _tells_only_the_warp(value)):
            return 0
        deciding = {"index": args[:2], "ballot": args[:1], "shuffle": args[1:2]}.get(op, args)
        if all(self.stride(arg) == 0 for arg in deciding):
            return 0
        return linear_stride(value, self.stride)


def _tells_only_the_warp(value: ir.Value) -> bool:
    """Whether a value is like `threadIdx.x // 32`, `threadIdx.x & -32` or `threadIdx.x < 32`."""
    if value.op not in ("shr", "and", "lt", "le"):
        return False
    a, b = value.args
    index, bound = (b, a) if a.is_constant else (a, b)
    if index.op not in ("thread_idx", "global_idx") or not bound.is_constant:
        return False
    if value.op == "shr":
        return index is a and bool(bound.attr >= 5)
    if value.op == "and":
        return bool(bound.attr % ir.WARP_SIZE == 0)
    return bool((bound.attr + ((value.op == "le") == (index is a))) % ir.WARP_SIZE == 0)


def linear_stride(value: ir.Value, stride_of: Callable[[ir.Value], Stride]) -> Stride:
    """The stride of an operation that is linear in operands with strides."""
    if value.op not in ("add", "sub", "mul", "convert") or value.type.kind not in "iu":
        return None
    strides = [stride for arg in value.args if (stride := stride_of(arg)) is not None]
    if len(strides) < len(value.args) or value.type.bits < 32:
        return None
    first, last = value.args[0], value.args[-1]
    if value.op == "convert":
        stride = strides[0] if value.type.bits <= first.type.bits else None
    elif value.op == "mul":
        stride = strides[0] * last.attr if last.is_constant else None
    else:
        stride = strides[0] + strides[1] if value.op == "add" else strides[0] - strides[1]
    return stride and folding.wrapped(stride, int64 if value.type.bits == 64 else int32)
