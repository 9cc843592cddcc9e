"""Warp operations. A kernel that has one runs each warp as one vector."""

from __future__ import annotations

from treadle.backends.native.lanes import Lanes
from treadle.backends.native.masks import ALL
from treadle.backends.native.patterns import LANES
from treadle.compiler import ir
from treadle.compiler.types import boolean, int32, int64, uint32

_SOURCES = {"up": "sub", "down": "add", "xor": "xor"}


def warp_operation(lanes: Lanes, value: ir.Value) -> None:
    if value.op == "active_lanes":
        lanes.scalars[value] = lanes.mask
    elif value.op == "ballot":
        _restricted(lanes, value, lanes.masked(lanes.bits(value.args[1])))
    elif value.op == "match":
        _match(lanes, value)
    elif value.op == "shuffle" and lanes.is_uniform(value):
        lanes.scalars[value] = lanes.scalar(value.args[1])
    elif value.op == "shuffle":
        lanes.vectors[value] = _shuffle(lanes, value), value.type


def _restricted(lanes: Lanes, value: ir.Value, bits: str) -> None:
    mask = value.args[0]
    if lanes.is_uniform(value):
        lanes.scalars[value] = lanes.one.plain("and", uint32, bits, lanes.scalar(mask))
    else:
        lanes.vectors[value] = (
            lanes.many.plain("and", uint32, lanes.splat(bits, uint32), lanes.vector(mask)),
            uint32,
        )


def _match(lanes: Lanes, value: ir.Value) -> None:
    mask, key = value.args
    keys = lanes.vector(key)

    def peers(lane: str) -> str:
        same = lanes.many.compare(
            "eq", key.type, keys, lanes.splat(lanes.lane(key, lane), key.type)
        )
        return lanes.masked(lanes.to_bits(same))

    lanes.vectors[value] = (
        lanes.many.plain("and", uint32, lanes.collect(uint32, peers), lanes.vector(mask)),
        uint32,
    )


def _shuffle(lanes: Lanes, value: ir.Value) -> str:
    one, many, type_, mode = lanes.one, lanes.many, value.type, value.attr
    own, operand = lanes.vector(value.args[1]), value.args[2]
    known = [operand.attr] * len(LANES) if operand.is_constant else None
    if known := known or list(lanes.guesses.patterns.get(operand, ())):
        pairs = enumerate(known)
        sources = [{"index": n, "up": k - n, "down": k + n, "xor": k ^ n}[mode] for k, n in pairs]
        sources = [source if source in LANES else k for k, source in enumerate(sources)]
        moved = lanes.permuted(own, type_, sources)
        if lanes.mask == ALL:
            return moved
        return many.select(
            lanes.permuted(lanes.spread(lanes.mask, type_), boolean, sources), type_, moved, own
        )

    def is_present(source: str) -> str:
        bit = one.plain(
            "lshr",
            uint32,
            lanes.mask,
            one.convert(one.plain("and", int64, source, 31), int64, int32),
        )
        return lanes.fn.both(
            one.plain("icmp ult", int64, source, ir.WARP_SIZE), one.convert(bit, uint32, boolean)
        )

    if mode == "index" and lanes.is_uniform(operand):
        source, name = lanes.scalar(operand), many.name(type_)
        moved = lanes.splat(lanes.extract(own, type_, source), type_)
        return lanes.fn.pure(f"select i1 {is_present(source)}, {name} {moved}, {name} {own}")

    def fetch(lane: str) -> str:
        source = lanes.lane(operand, lane)
        source = source if mode == "index" else one.plain(_SOURCES[mode], int64, lane, source)
        return lanes.extract(own, type_, one.select(is_present(source), int64, source, lane))

    return lanes.collect(type_, fetch)
