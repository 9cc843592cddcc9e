"""The halves of a product of two unsigned 32-bit words, as in hashes and random generators.

x86 multiplies every other word of a register. So the operands are spread over two registers and
the halves are gathered again, by shuffles that stay within 128 bits, which are the cheap ones.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.backends.native.llvm import integers, literal, type_name
from treadle.compiler import ir
from treadle.compiler.types import int32, int64, uint32, uint64

if TYPE_CHECKING:
    from treadle.backends.native.lanes import Lanes


def half_of_product(lanes: Lanes, wide: ir.Value) -> str | None:
    """The vector of `wide`'s low word, if it is such a product, or one shifted down by 32."""
    is_high = (
        wide.op == "shr" and wide in lanes.computed and wide.args[1].lo == wide.args[1].hi == 32
    )
    product = wide.args[0] if is_high else wide
    is_product = (
        product.op == "mul" and product in lanes.computed and product.type in (int64, uint64)
    )
    if not (is_product and lanes.target.is_x86 and product not in lanes.guesses):
        return None
    if product.hi <= uint32.max or any(x.lo < 0 or x.hi > uint32.max for x in product.args):
        return None
    fn, width = lanes.fn, lanes.width
    words, pairs = type_name(uint32, width), type_name(uint64, width // 2)

    def spread(operand: ir.Value, first: int) -> str:
        sources = [n // 4 * 4 + first + n % 4 // 2 for n in range(width)]
        doubled = lanes.permuted(lanes.vector(operand, uint32), uint32, sources)
        as_pairs = fn.pure(f"bitcast {words} {doubled} to {pairs}")
        return fn.pure(f"and {pairs} {as_pairs}, {literal(uint64, uint32.max, width // 2)}")

    def products(first: int) -> str:
        a, b = (spread(operand, first) for operand in product.args)
        return fn.pure(f"bitcast {pairs} {fn.pure(f'mul {pairs} {a}, {b}')} to {words}")

    order = (n // 4 * 4 + n % 4 // 2 * width + n % 2 * 2 + is_high for n in range(width))
    both = f"{words} {products(0)}, {words} {products(2)}"
    return fn.pure(f"shufflevector {both}, <{width} x i32> {integers(int32, order)}")
