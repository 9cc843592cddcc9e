"""Control flow and variables. Most tests run one function in a kernel and in Python."""

import itertools
import re

import numpy as np
import pytest

import treadle as td
from tests.language.support import assert_like_python, assert_values, define, kernel_of

pytestmark = pytest.mark.usefixtures("device")
MIN, MAX = -(2**63), 2**63 - 1


def branches(n):
    if n % 3 == 0:
        if n > 20:
            return -1
        kind = 1
    elif n % 3 == 1 and not n & 4:
        kind = 2
    else:
        kind = 3 if 5 < n <= 30 else n or 9
    return kind * 100 + (n > 7 and n % 5)


def collatz(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def loop_exits(n):
    total = 0
    for i in range(n):
        if i % 4 == 1:
            continue
        for j in range(i, -1, -2):
            if i * j == 48:
                break
            if i + j == 51:
                return -total
            total += j
        else:
            total += 1000
            continue
        total *= 2
    while n > 3:
        n -= 7
        if n == 5:
            break
    else:
        total += 7
    return total


def reused_counter(n):
    total = 0
    for k in range(3):
        total += k
    k = 0
    while k < n:
        total += 100
        k += 1
    return total


def loop_variable(n):
    i = -1
    for i in range(n):
        n -= 1
        i *= 2
    return i + n


def assignments(n):
    a = b = n
    a, (b, c) = b + 1, (a + 2, 3)
    first, *middle, last = a, b, c, n
    [d, e] = middle
    f: int = 4
    for _ in range(n):
        a, b = b, (a + b) % 1000
    if (g := a - b) > 0 and (f := g):
        pass
    return a + 2 * b + 3 * d + 5 * e + 7 * first + 11 * last + f + g


def tuple_loops(n):
    total = 0
    for place, (weight, offset) in enumerate(zip((1, 2.5, n), (4, 5, 6, 7)), 1):
        if weight == n - 3:
            continue
        if weight > 30:
            break
        total += place * weight + offset
    for item in reversed((n, 1)):
        total = 2 * total + item
    return 2 * total


def tuples_at_joins(n):
    best = (0, (0, 0.0))
    for i in range(n):
        if i * 7 % 11 > best[0]:
            best = (i * 7 % 11, (i, i / 2))
    pair = (1, n) if n % 2 else (n, 2)
    return best[0] + best[1][0] + 2 * best[1][1] + pair[0] * pair[n % 2]


def closures(n):
    def scaled(x, by=n):
        return x * by + offset

    shadowing = lambda: (lambda step: step)(1) + step
    total = step = 0
    for offset in range(3):
        total += scaled(2) + shadowing()
        step = n + offset
    return total


def set_in_an_earlier_pass(n):
    total = 0
    for i in range(n):

        def doubled():
            return 2 * previous[0] + previous[1]

        if i:
            total += doubled()
        previous = i, n
    return total


def type_changes(n):
    x = n
    x = x > 3
    x = (x, 1.5)
    x = x[0] + x[1]
    y = 1
    for _ in range(n % 5):
        y = y / 2
    if n % 2:
        scratch = (1, 2)
        x += scratch[1]
    else:
        scratch = 3
    return 16 * (x + y)


@pytest.mark.parametrize(
    "function",
    [
        branches, collatz, loop_exits, reused_counter, loop_variable, assignments, tuple_loops,
        tuples_at_joins, closures, set_in_an_earlier_pass, type_changes,
    ],
)  # fmt: skip
def test_like_python(function):
    assert_like_python(function, range(45))


def test_ranges_near_the_ends_of_int64():
    def walk(start, stop, step):
        count = last = 0
        for last in range(start, stop, step):
            count += 1
        backwards = 0
        for backwards in reversed(range(start, stop, step)):
            pass
        return count, last, len(range(start, stop, step)), backwards

    ends = [MIN, MIN + 2, -3, 0, 5, MAX - 2, MAX]
    steps = [MIN, -(2**62), -2, -1, 1, 3, 2**62 + 1, MAX]
    rows = [row for row in itertools.product(ends, ends, steps) if not range(*row)[20:]]
    assert_like_python(walk, *zip(*rows))


def test_a_path_that_never_assigned_gives_zero():
    def unset(n):
        if n > 0:
            x, pair = 2.5, (n, 1j)
        for i in range(n):
            y = i + 7
        if False:
            z = 1
        return x + y + z + pair[0] + pair[1].imag + i

    body = "out[td.grid(1)] = unset(td.grid(1))"
    kernel_of("out", body, unset=unset)[1, 3](out := np.ones(3))
    assert out.tolist() == [0, 11.5, 14.5]


def test_types_promote_where_paths_join():
    names = define("""
        def pick(flag, a, b):
            if flag:
                x = a
            else:
                x = b
            return x

        def add_up(n, item):
            total = 0
            for _ in range(n):
                total += item
            return total
    """)
    expected = {
        "pick(yes, td.int8(1), td.int8(2))": np.int8(1),
        "pick(yes, td.int8(1), td.uint8(2))": np.int32(1),
        "pick(yes, 1, td.float32(2))": np.float32(1),
        "pick(yes, 0.5, td.float16(2))": np.float16(0.5),
        "pick(yes, td.float32(1), 2j)": np.complex64(1),
        "((0, 1.0) if yes else (td.int32(1), td.float32(2)))[0]": np.int32(0),
        "((0, 1.0) if yes else (td.int32(1), td.float32(2)))[1]": np.float32(1),
        "add_up(3 * yes, td.int32(2**30))": 3 * 2**30,
        "add_up(3 * yes, td.float32(2))": np.float32(6),
    }
    functions = {name: names[name] for name in ("pick", "add_up")}
    assert_values(expected, yes=True, **functions)


def test_short_circuits_guard_their_operands():
    @td.jit
    def guarded(a, out):
        i = td.grid(1)
        out[i] = (i < len(a) and a[i] > 0, i >= len(a) or a[i] > 0, 0 <= i < len(a) > a[i])

    guarded[1, 4](np.array([0, 5]), out := np.zeros((4, 3), bool))
    assert out.astype(int).tolist() == [[0, 0, 1], [1, 1, 0], [0, 1, 0], [0, 1, 0]]


def test_loops_over_arrays(rng):
    def walk(a, m, out):
        for i, (x, row) in enumerate(zip(a, m)):
            for y in row:
                out[i] += x * y
        for k, x in enumerate(reversed(a[1:]), start=1):
            out[0] += k * x
        for left, right in m[:, :2]:
            out[1] += left - right
        out[2] += sum(a) + any(a) + all(m[0])

    a, m = rng.integers(9, size=5), rng.integers(9, size=(4, 3))
    found, expected = np.zeros((2, 4), int)
    td.jit(walk)[1, 1](a, m, found)
    walk(a, m, expected)
    np.testing.assert_array_equal(found, expected)


def test_print(capsys):
    @td.jit
    def report(x, records):
        i = td.grid(1)
        if i == 1:
            print("plain", i, x[i], x[i] > 0, td.uint64(-1), 1 - 2j, None, 2**70)
            print(f"{i=} {x[i]:6.2f}|{255 + i:#x}|{'a'!r:>4}", x.shape, (i, "b"), sep=";", end="!")
            print(records[0], x.dtype, sep=None, end=None)
            print()

    report[1, 4](np.float32([0, 0.1]), np.array([(1, 2.5)], "i2,f8"))
    assert capsys.readouterr().out == (
        f"plain 1 0.1 True {2**64 - 1} (1.0-2.0j) None {2**70}\n"
        "i=1   0.10|0x100| 'a';(2,);(1, 'b')!(1, 2.5) float32\n\n"
    )


def test_every_thread_prints_whole_lines(capsys):
    kernel_of("out", "print('thread', td.grid(1))")[3, 37](np.zeros(1))
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(f"thread {i}" for i in range(111))


class Custom(Exception):
    pass


def refuse(n):
    raise Custom(f"no {n}")


FAILURES = [
    ("assert i != 5", AssertionError, "assertion failed"),
    ("assert i != 5, 'five'", AssertionError, "five"),
    ("assert i != 5, f'got {a[i - 5]}'", AssertionError, "got 1.0"),
    ("if i == 5: raise Custom", Custom, "raise Custom"),
    ("if i == 5: raise ValueError('bad', i)", ValueError, "bad, 5"),
    ("if i == 5: raise Custom('bad', code=i)", Custom, "bad, code=5"),
    ("a[0] = refuse(i) + 1 if i == 5 else 1", Custom, "no 5"),
    ("while i == 5 and refuse(i): pass", Custom, "no 5"),
    ("for _ in range(0, 1, i - 5): pass", ValueError, "range() step cannot be zero"),
    ("range(td.uint64(i == 5) << 63)", OverflowError, f"cannot hold {2**63}"),
    ("a[:: i - 5]", ValueError, "slice step cannot be zero"),
    ("x, y = a[: 2 + (i == 5)]", ValueError, "cannot unpack 3 values into 2"),
    ("a[: 2 + (i == 5)] = 1, 1", ValueError, "cannot assign 2 items to an axis of length 3"),
    ("zip(a, a[int(i == 5) :], strict=True)", ValueError, "zip() arguments differ in length"),
    ("a.reshape(2, 2 + (i == 5))", ValueError, "cannot reshape 4 items into shape (2, 3)"),
    ("a[:: 1 + (i == 5)].reshape(-1, 1)", ValueError, "reshape needs a C-contiguous array"),
    ("a[0] = (1, 1)[2 * (i == 5)]", IndexError, "index 2 is out of bounds for axis 0 of a tuple"),
]


@pytest.mark.parametrize("line, exception, message", FAILURES, ids=[row[0] for row in FAILURES])
def test_failures_name_their_line_and_thread(line, exception, message):
    kernel = kernel_of("a", f"i = td.grid(1)\n{line}", refuse=refuse, Custom=Custom)
    with pytest.raises(exception, match=re.escape(message)) as caught:
        kernel[2, 4](np.ones(4))
    assert f"line 3, in kernel\n    {line}\n" in str(caught.value)
    assert "thread (1, 0, 0) of block (1, 0, 0)" in str(caught.value)
    kernel[1, 4](np.ones(4))


def test_a_kernel_that_always_raises():
    with pytest.raises(Custom, match="no 3"):
        kernel_of("a", "for a[refuse(3)] in 1, 2: pass\na[0] = 1", refuse=refuse)[1, 1](np.ones(1))


def test_targets_and_defaults_are_evaluated_as_in_python():
    def steps(out):
        def count():
            out[0] += 1
            return out[0]

        def digits(a=count(), b=count(), *, c=count()):
            return a * 100 + b * 10 + c

        out[1], at, last = digits(), 2, 1
        for out[at] in range(1, 4):
            at += 1
        if out[0]:
            last = 5
        out[(last := 7) if out[7] else 6] = 1
        if out is None:
            print([MAX for MAX in out])
        out[last] = MAX

    found, expected = np.zeros((2, 8), int)
    td.jit(steps)[1, 1](found)
    steps(expected)
    assert found.tolist() == expected.tolist()
