"""What an OpenCL device cannot do is refused at the user's line, or else done by the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from treadle.backends.opencl.source import NO_COOPERATION, Target
from treadle.compiler import folding, ir
from treadle.compiler.passes.dead_code import remove_dead_code
from treadle.compiler.types import float32, float64
from treadle.errors import UnsupportedError

Compute = Callable[[Sequence[Any]], float]

_MOVES = frozenset({"load", "store", "select", "shuffle", "bitcast", "print", "check"})
"""These need only the bits of a float64."""
_ON_HOST: dict[str, Callable[..., Any]] = {
    name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")
}


def check_supported(program: ir.Program, target: Target) -> None:
    for value in ir.operations([program.root]):
        if value.op == "grid_barrier":
            why = "in OpenCL, blocks cannot wait for each other"
            _refuse(value, f"{target.name} has no grid barrier: {why}", "use two kernels")
        if value.op == "atomic" and value.type.bits == 64 and value.attr.space != "local":  # noqa: SIM102
            if not target.has_int64_atomics:
                _refuse(value, f"{target.name} has no 64-bit atomics", "use an array of 32 bits")
        if not target.has_float64 and _computes_in_float64(value):
            hint = "use float32 arrays, and td.float32(x) where a Python float meets an integer"
            _refuse(value, f"{target.name} has no float64", hint)
    if program.is_cooperative:
        raise UnsupportedError(NO_COOPERATION)


def _refuse(value: ir.Value, message: str, hint: str) -> NoReturn:
    parts = message, value.span and value.span.render(), f"hint: {hint}"
    raise UnsupportedError("\n".join(filter(None, parts)))


def _computes_in_float64(value: ir.Value) -> bool:
    if value.op in _MOVES:
        return False
    return any(each.type is float64 for each in (value, *value.args))


def leave_float64_to_host(program: ir.Program) -> tuple[ir.Program, dict[ir.Value, Compute]]:
    """Make parameters of what follows from the arguments alone through float64, as `dt / 2` does.

    This changes the program. With each new parameter comes the function that computes it.
    """
    places = {param: n for n, param in enumerate(program.params)}
    known: dict[ir.Value, tuple[str, tuple[ir.Value, ...]]] = {}
    for value in ir.operations([program.root]):
        is_given = all(arg.is_constant or arg in places or arg in known for arg in value.args)
        if value.args and is_given and value.op in ir.PURE and _can_evaluate(value):
            known[value] = value.op, value.args
    needed = {
        arg
        for user in ir.walk([program.root])
        for arg in user.args
        if arg in known and (user not in known) and _passes_float64(arg, known)
    }
    derived = {value: _computer(value, known, places) for value in known if value in needed}
    for body in (body for construct in ir.walk([program.root]) for body in construct.bodies):
        body[:] = [statement for statement in body if statement not in derived]
    for value in derived:
        value.op, value.args, value.attr = "param", (), "host"
    remove_dead_code(program)
    return program._replace(params=(*program.params, *derived)), derived


def _can_evaluate(value: ir.Value) -> bool:
    ones = [ir.constant(arg.type, 1) for arg in value.args]
    return value.type is not ir.address and _evaluate(value.op, value, ones) is not None


def _ancestry(value: ir.Value, known: dict[ir.Value, Any]) -> set[ir.Value]:
    found, pending = set(), [value]
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += known[value][1] if value in known else ()
    return found


def _passes_float64(value: ir.Value, known: dict[ir.Value, Any]) -> bool:
    return any(earlier.type is float64 for earlier in _ancestry(value, known))


def _computer(value: ir.Value, known: dict[ir.Value, Any], places: dict[ir.Value, int]) -> Compute:
    ancestry = _ancestry(value, known)
    inputs = [(param, n) for param, n in places.items() if param in ancestry]
    steps = [(step, known[step]) for step in known if step in ancestry]

    def compute(words: Sequence[Any]) -> float:
        found = {param: ir.constant(param.type, words[n]) for param, n in inputs}
        for step, (op, args) in steps:
            found[step] = _evaluate(op, step, [found.get(arg, arg) for arg in args]) or ir.ZERO
        is_number = value.type in (float32, float64)
        return found[value].attr if is_number else ir.bits_of(found[value])

    return compute


def _evaluate(op: str, like: ir.Value, args: list[ir.Value]) -> ir.Value | None:
    if op == "bitcast":
        return ir.constant(like.type, args[0].type(args[0].attr).view(like.type.dtype).item())
    if like.type is float64 and op in _ON_HOST:
        with np.errstate(all="ignore"):
            return ir.constant(float64, _ON_HOST[op](*(arg.attr for arg in args)))
    return folding.evaluate(op, like.type, args)
