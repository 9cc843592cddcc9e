"""A quick sample of random programs. `python -m tests.fuzz` runs more, and shrinks failures."""

import pytest

from tests.fuzz.generator import generate
from tests.fuzz.outcome import actual_outcome, difference


@pytest.mark.parametrize("seed", range(24))
def test_random_program(device, seed):
    source, expected = generate(seed)
    print(source)
    assert difference(actual_outcome(source), expected) is None
