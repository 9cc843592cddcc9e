"""Members of enums, as constants and chosen at run time."""

import enum

import numpy as np
import pytest

import treadle as td
from tests.language.support import assert_like_python, kernel_of

pytestmark = pytest.mark.usefixtures("device")


class Light(enum.Enum):
    RED = 0.5
    AMBER = 1.5
    GREEN = 4.0


class Side(enum.StrEnum):
    LEFT = "left"
    RIGHT = "right"


class Level(enum.IntEnum):
    LOW = 3
    HIGH = 9


class Rank(enum.IntEnum):
    THIRD = 3


class Access(enum.Flag):
    NONE = 0
    READ = 1
    WRITE = 2


def following(light):
    if light is Light.RED:
        return Light.GREEN
    return Light.AMBER if light == Light["GREEN"] else Light.RED


def test_a_member_is_carried_through_loops_and_calls():
    def run(steps):
        light, waited = Light.RED, 0.0
        for _ in range(steps):
            light = following(light)
            waited += light.value
        after = following(light)
        return waited, light in (Light.RED, Light.AMBER), light is not after, Light.RED != after

    assert_like_python(run, range(7), dtype=float)


def test_a_chosen_member_compares_as_the_member_does():
    def run(n):
        side, light = (Side.LEFT, Side.RIGHT)[n % 2], Light.RED if n > 1 else Light.GREEN
        kinds = isinstance(side, Side), isinstance(side, str), isinstance(side, Light)
        return side == "left", side == light, light == 0.5, light is None, bool(light), *kinds

    assert_like_python(run, range(4))


def test_members_of_an_integer_enum_are_numbers_that_know_their_class():
    def run(n):
        level = Level.HIGH
        for _ in range(n):
            level = Level.LOW if level is Level.HIGH else Level.HIGH
        same = level is Level.LOW, level is Rank.THIRD, level == Rank.THIRD
        return level.value, level + n, isinstance(level, Level), isinstance(level, Rank), *same

    assert_like_python(run, range(4))


def test_members_are_arguments():
    kernel = kernel_of("out, a, b", "out[:] = a is b, a == b")
    for a, b in (Level.LOW, Level.LOW), (Level.LOW, Level.HIGH), (Level.LOW, Rank.THIRD):
        kernel[1, 1](out := np.zeros(2, bool), a, b)
        assert out.tolist() == [a is b, a == b]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = Light.RED if n else Side.LEFT", "is Light.RED on one path and left on another"),
        ("x = Access.READ if n else Access.NONE", "on one path and Access.NONE on another"),
        ("x = (Light.RED if n else Light.GREEN) + 1", "not defined for a member of Light"),
        ("x = (Light.RED if n else Light.GREEN).name", "`name` is a str on one path"),
        ("x = Light['BLUE']", "has no item 'BLUE'"),
        ("x = (Level.LOW + n).value", "int64 has no attribute `value`"),
        ("x = Level.LOW\nfor k in range(n): x = k\nx.value", "int64 has no attribute `value`"),
    ],
)
def test_refusals(code, message):
    kernel = kernel_of("n", code, Light=Light, Side=Side, Level=Level, Access=Access)
    with pytest.raises(td.CompileError) as caught:
        kernel[1, 1](1)
    assert message in caught.value.message
