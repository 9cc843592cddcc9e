"""The "trace" operation, by which a vector of threads appends an event to a log.

A log is int64 words, the first of which is where the next event goes. An event is `EVENT_WORDS`:

    its tag | the lanes that are on << 32
    its block, counted cluster by cluster, << 10 | the thread of lane 0
    the lanes in which its first flag is set | those of the second << 32
    lane 0's number, and the step from lane to lane

If the step is `SCATTERED`, the numbers of 32 lanes follow. When the log is full, the kernel sends
the host an empty record, and waits until that has set the first word to 1 again.
"""

from __future__ import annotations

from treadle.backends.native.guessing import Guesser
from treadle.backends.native.layout import HEADER_WORDS, LOG_IS_FULL
from treadle.backends.native.llvm import Slot
from treadle.compiler import ir
from treadle.compiler.types import int64

EVENT_WORDS = 5
SCATTERED = -(1 << 63)
LOG_WORDS = 1 << 15
"""The log stays in the cache until it is read."""
_FULL = LOG_WORDS - EVENT_WORDS - ir.WARP_SIZE

DRAIN = f"""
define internal i1 @drain(ptr %worker, ptr %log) cold noinline nounwind {{
  %record = alloca [{HEADER_WORDS} x i64]
  store i64 {LOG_IS_FULL}, ptr %record
  %functions = load {{i64, ptr, ptr}}, ptr %worker
  %poll = extractvalue {{i64, ptr, ptr}} %functions, 1
  %report = extractvalue {{i64, ptr, ptr}} %functions, 2
  call void %report(ptr %worker, ptr %record, i64 {HEADER_WORDS}, i64 0)
  br label %wait
wait:
  %fuel = call i64 %poll(ptr %worker)
  %may.go = icmp ne i64 %fuel, 0
  %end = load volatile i64, ptr %log
  %is.full = icmp ne i64 %end, 1
  %must.wait = and i1 %may.go, %is.full
  br i1 %must.wait, label %wait, label %done
done:
  ret i1 %may.go
}}
"""


def trace(guesser: Guesser, value: ir.Value, place: str) -> None:
    """`place` is the event's second word."""
    lanes, fn = guesser.lanes, guesser.fn
    address, number, *flags = value.args
    log = fn.pure(f"inttoptr i64 {lanes.scalar(address)} to ptr")
    end = Slot(fn, "i64", log, "frame")
    event = fn.offset(log, fn.arithmetic("mul", start := end.get(), 8))

    def put(position: int, word: str | int, type_: str = "i64") -> None:
        Slot(fn, type_, fn.offset(event, 8 * position), "frame").set(word)

    def pair(low: str | int, high: str) -> str:
        return fn.arithmetic("add", low, fn.arithmetic("shl", high, 32))

    def widened(mask: str) -> str:
        return fn.pure(f"zext {lanes.mask_name} {mask} to i64")

    def regular() -> str:
        put(3, guess.base)
        put(4, guess.stride)
        return str(EVENT_WORDS)

    def scattered() -> str:
        put(4, SCATTERED)
        put(EVENT_WORDS, lanes.vector(number, int64), lanes.many.name(int64))
        return str(EVENT_WORDS + ir.WARP_SIZE)

    put(0, pair(value.attr, widened(lanes.mask)))
    put(1, place)
    if flags:
        put(2, pair(*(widened(lanes.bits(flag)) for flag in flags)))
    if lanes.guesses.stride(number) is None:
        size = scattered()
    else:
        guess = guesser.guess(number)
        size = fn.either(guess.holds, "i64", regular, scattered)
    end.set(following := fn.arithmetic("add", start, size))
    with fn.when(fn.emit(f"icmp sgt i64 {following}, {_FULL}"), is_likely=False):
        fn.require(fn.emit(f"call i1 @drain(ptr %worker, ptr {log})"), "exit")
