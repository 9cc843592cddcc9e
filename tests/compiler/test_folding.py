import itertools
import math
import random

import pytest

from treadle.compiler import folding, ir
from treadle.compiler.types import boolean, float64, int8, uint8

OPERATIONS = "add sub mul floordiv mod and or xor shl shr min max lt le eq ne".split()


@pytest.mark.parametrize("type_", [int8, uint8], ids=str)
@pytest.mark.parametrize("op", OPERATIONS)
def test_bounds_hold_every_result(op, type_):
    """Unsound bounds would drop checks that are needed, so try all operands within them."""
    rng = random.Random(0)
    result = boolean if op in folding.COMPARISONS else type_

    def interval():
        lo = rng.choice([type_.min, 0, 1, rng.randint(type_.min, type_.max), type_.max - 5])
        return lo, min(type_.max, lo + rng.randint(0, 9))

    for _ in range(60):
        known = [interval(), interval()]
        lo, hi = folding.bounds(op, result, [ir.phi(type_)] * 2, known)
        for pair in itertools.product(*(range(a, b + 1) for a, b in known)):
            value = folding.evaluate(op, result, [ir.constant(type_, n) for n in pair])
            assert lo <= value.attr <= hi, (known, pair)


@pytest.mark.parametrize(
    ("operands", "expected"),
    [
        ((0.1, 10.0, -1.0), 2.0**-54),
        ((1e308, 2.0, -1e308), 1e308),
        ((1e308, -4.0, 1e308), -math.inf),
        ((1e308, 4.0, -math.inf), -math.inf),
        ((-0.0, 1.0, -0.0), -0.0),
        ((-1e-200, 1e-200, 0.0), -0.0),
        ((math.inf, 0.0, 1.0), math.nan),
    ],
)
def test_a_constant_fma_rounds_once(operands, expected):
    folded = folding.evaluate("fma", float64, [ir.constant(float64, x) for x in operands])
    assert repr(folded.attr) == repr(expected)
