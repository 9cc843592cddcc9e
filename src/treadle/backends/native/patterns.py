"""The integers that depend on the lane alone, such as `laneid ^ 4`, and so are constant vectors."""

from __future__ import annotations

from typing import TypeAlias

from treadle.compiler import folding, ir

Pattern: TypeAlias = tuple[int, ...]
LANES: Pattern = tuple(range(ir.WARP_SIZE))


def lane_patterns(program: ir.Program) -> dict[ir.Value, Pattern]:
    """What each lane holds of such values, if the program's vectors are warps."""
    values = list(ir.operations([program.root]))
    found: dict[ir.Value, list[ir.Value]] = {}
    if program.block[0] % ir.WARP_SIZE or not any(value.op in ir.WARP for value in values):
        return {}
    lanes = [ir.constant(ir.ZERO.type, lane) for lane in LANES]

    def is_thread(value: ir.Value) -> bool:
        return value.op == "thread_idx" and value.attr == 0

    def is_lane_mask(value: ir.Value) -> bool:
        return value.is_constant and 0 <= value.attr < len(LANES)

    for value in values:
        known = found
        if is_thread(value) and program.block[0] == ir.WARP_SIZE:
            found[value] = lanes
        elif value.op == "and" and is_thread(value.args[0]) and is_lane_mask(value.args[1]):
            known = {value.args[0]: lanes}  # The mask leaves nothing of the warp's number.
        is_closed = all(arg.is_constant or arg in known for arg in value.args)
        if value.args and is_closed and value.op in ir.PURE and value.type.kind != "f":
            columns = (known.get(arg) or [arg] * len(LANES) for arg in value.args)
            results = [
                folding.evaluate(value.op, value.type, a) for a in zip(*columns, strict=True)
            ]
            if results[0]:
                found[value] = results  # type: ignore[assignment]
    return {value: tuple(lane.attr for lane in lanes) for value, lanes in found.items()}
