"""Turns byte offsets back into subscripts, in which vectorisers recognise adjacent items."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from treadle.compiler import folding, ir
from treadle.compiler.passes.dead_code import remove_dead_code
from treadle.compiler.types import int64

_MAX_DEPTH = 6


def use_subscripts(program: ir.Program) -> None:
    """Give each access an `item` for its address, if some of its offset counts whole items."""
    for construct in list(ir.walk([program.root])):
        for body in construct.bodies:
            body[:] = [new for statement in body for new in _rewritten(statement)]
    remove_dead_code(program)


def _rewritten(access: ir.Statement) -> ir.Body:
    if not isinstance(access, ir.Value) or access.op not in ("load", "store", "atomic"):
        return [access]
    base, offset, *operands = access.args
    size, added = (operands[0] if operands else access).type.itemsize, ir.Body()

    def emit(op: str, a: ir.Value, b: ir.Value) -> ir.Value:
        bounds = folding.bounds(op, int64, (a, b), [(a.lo, a.hi), (b.lo, b.hi)])
        added.append(value := ir.Value(op, int64, (a, b), span=access.span).within(*bounds))
        return value

    def total(terms: list[ir.Value]) -> ir.Value:
        return reduce(lambda a, b: emit("add", a, b), terms) if terms else ir.ZERO

    counts, rest = [], []
    for term in _terms(offset):
        factor = term.args[1] if term.op == "mul" else term
        if not factor.is_constant or factor.attr % size:
            rest.append(term)
            continue
        step = ir.constant(int64, factor.attr // size)
        count = term.args[0] if term.args else step
        counts.append(emit("mul", count, step) if term.args and step.attr != 1 else count)
    if size == 1 or not access.attr.is_aligned or all(count.is_constant for count in counts):
        return [access]
    item = ir.Value("item", ir.address, (base, total(rest), total(counts)), span=access.span)
    access.args = item, ir.ZERO, *operands
    return [*added, item, access]


def _terms(value: ir.Value, depth: int = _MAX_DEPTH) -> Iterator[ir.Value]:
    if value.op == "add" and depth:
        for arg in value.args:
            yield from _terms(arg, depth - 1)
    else:
        yield value
