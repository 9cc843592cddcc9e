"""Stream compaction: `if keep: shared[start + popc(ballot(keep) & lanemask_lt())] = value`.

Each register's kept items are moved to its front, and the registers are stored over each other's
ends. That writes too far, so the memory after the last item is read first and put back.
"""

from __future__ import annotations

from treadle.backends.native.addresses import Address
from treadle.backends.native.lanes import Guess, Lanes
from treadle.backends.native.llvm import mangled, type_name
from treadle.backends.native.patterns import LANES
from treadle.compiler import ir
from treadle.compiler.types import ScalarType, int32, int64, sized, uint8

_LANES_BELOW = tuple((1 << lane) - 1 for lane in LANES)


def packed_start(address: Address) -> Guess | None:
    """Where the items go, if a store is a compaction of the lanes that are on."""
    lanes, fn, size = address.lanes, address.fn, address.type.itemsize
    if address.space != "shared" or [scale for _, scale in address.terms] != [size]:
        return None

    def is_made_by(op: str, value: ir.Value) -> bool:
        return value.op == op and value in lanes.computed

    rank, pointer, holds = address.terms[0][0], address.pointer, "true"
    if rank.op in ("index", "wrap") and is_made_by("add", rank.args[0]):
        rank, start = sorted(rank.args[0].args, key=lanes.is_uniform)
        if not lanes.is_uniform(start):
            return None
        pointer = fn.offset(pointer, fn.arithmetic("mul", lanes.scalar(start), size))
        holds = lanes.one.compare("le", int64, "0", lanes.scalar(start))
    while rank.op == "convert" and rank.type.kind != "f" and rank.args[0].type.kind != "f":
        rank = rank.args[0]
    if not (is_made_by("popc", rank) and is_made_by("and", rank.args[0])):
        return None
    below, kept = sorted(rank.args[0].args, key=lanes.is_uniform)
    is_rank = lanes.guesses.patterns.get(below) == _LANES_BELOW and lanes.is_uniform(kept)
    if not is_rank or kept.type.bits != lanes.width:
        return None
    is_mask = lanes.one.compare("eq", kept.type, lanes.scalar(kept), lanes.mask)
    return Guess(pointer, size, fn.both(holds, is_mask))


def store_packed(address: Address, pointer: str, vector: str) -> None:
    lanes, fn, type_ = address.lanes, address.fn, address.type
    has_permutes = lanes.target.has("avx2")
    step = lanes.target.register_bits // max(32, type_.bits) if has_permutes else 1

    def after(bits: str) -> str:
        count = lanes.count_bits("ctpop", bits)
        return fn.offset(pointer, fn.arithmetic("mul", count, type_.itemsize))

    end = after(lanes.mask)
    beyond = address.load(end, step)
    for first in range(0, lanes.width, step):
        part = lanes.permuted(vector, type_, list(range(first, first + step)))
        if has_permutes:
            bits = lanes.one.plain("lshr", lanes.mask_type, lanes.mask, first)
            part = _compressed(lanes, part, type_, step, bits)
        earlier = lanes.one.plain("and", lanes.mask_type, lanes.mask, (1 << first) - 1)
        address.store(after(earlier), part, step)
    address.store(end, beyond, step)


def _compressed(lanes: Lanes, part: str, type_: ScalarType, count: int, bits: str) -> str:
    """One register, with the items whose bit is set at its front."""
    fn, own = lanes.fn, sized("i", type_.bits)
    word = sized("i", max(32, type_.bits))

    def cast(op: str, value: str, source: str, target: str) -> str:
        return value if source == target else fn.pure(f"{op} {source} {value} to {target}")

    names = type_name(type_, count), type_name(own, count), type_name(word, count)
    words = cast("zext", cast("bitcast", part, *names[:2]), *names[1:])
    bits = cast("trunc", bits, lanes.mask_name, f"i{count}")
    if lanes.target.has("avx512f"):
        mask = f"<{count} x i1>", cast("bitcast", bits, f"i{count}", f"<{count} x i1>")
        name = f"llvm.x86.avx512.mask.compress.{mangled(word, count)}"
        # Merging into the source, since zeroing has a false dependency on some processors.
        words = fn.emit(fn.call(names[2], name, (names[2], words), (names[2], words), mask))
    else:
        eight, row = type_name(int32, 8), cast("zext", bits, f"i{count}", "i64")
        entry = fn.offset(_table(lanes, count), fn.arithmetic("mul", row, 8))
        order = fn.emit(f"load {type_name(uint8, 8)}, ptr {entry}, align 8")
        order = cast("zext", order, type_name(uint8, 8), eight)
        operands = (eight, cast("bitcast", words, names[2], eight)), (eight, order)
        moved = fn.emit(fn.call(eight, "llvm.x86.avx2.permd", *operands))
        words = cast("bitcast", moved, eight, names[2])
    return cast("bitcast", cast("trunc", words, names[2], names[1]), names[1], names[0])


def _table(lanes: Lanes, count: int) -> str:
    """For each mask of `count` items, the order of a register's eight words that packs them."""
    name, words = f"@packings{count}", 8 // count
    if name not in lanes.fn.declarations:
        rows = (bytes(n for n in range(8) if m >> n // words & 1) for m in range(1 << count))
        text = "".join(f"\\{byte:02x}" for row in rows for byte in row.ljust(8, b"\0"))
        constant = f'[{8 << count} x i8] c"{text}", align 64'
        lanes.fn.declarations[name] = f"{name} = private unnamed_addr constant {constant}"
    return name
