"""Indexing, views, records, and the arrays that a kernel allocates."""

import itertools
import re
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.language.support import TYPES, assert_values, evaluate, kernel_of

pytestmark = pytest.mark.usefixtures("device")
PARTICLE = np.dtype([("id", "i2"), ("size", "f4"), ("at", "f8", (2,))], align=True)


def assert_like_numpy(function, *arrays):
    """One thread must leave the arrays as the function leaves them in Python."""
    copies = [array.copy() for array in arrays]
    td.jit(function)[1, 1](*arrays)
    function(*copies)
    for found, expected in zip(arrays, copies):
        assert_array_equal(found, expected)


def test_views_are_numpys():
    a = np.arange(120, dtype=np.int32).reshape(4, 5, 6)[::-1, :, 1:]
    dense, z = np.arange(12, dtype=np.float32), np.complex64([1 + 2j, 3 + 4j])
    texts = """
        a[1, 2, 3]; a[-1][-2][n]; a[(n, 0, -n)]; a[n, ::-2, 1:][1, 2]; a[..., n][1, 2]; a.T[4, 1, 0]
        a[None, n, :, None][0, 3, 0, 1]; a[1:, n].shape[0]; a[:, 9:].size; a.strides[0]; a.ndim
        len(a[0]); a.nbytes; a.itemsize; a.transpose().shape[0]; a[td.uint8(n), np.int16(-1), 0]
        dense.reshape(3, -1)[n, 1]; dense.reshape((n, 3, n)).ravel()[7]
        dense[:0].reshape(3, 0).size; dense.T[n]
        dense.view(np.int32)[n]; dense.view(np.uint8)[7]; dense[1:11].view(np.float64)[n]
        z.imag[1]; z.real[0]; z.view(np.float32)[3]; dense.view(np.complex64)[n]; a[cell, 0, cell]
    """
    args = {"a": a, "dense": dense, "z": z, "n": 2, "cell": np.array(1)}
    texts = re.split(r"[;\n] *", texts.strip())
    assert_values({text: eval(text, {"np": np, "td": td}, args) for text in texts}, **args)


def test_an_array_with_no_axes_stands_for_its_item():
    expressions = [
        "abs(n)", "np.sign(n)", "np.fmod(n, 3)", "np.reciprocal(n)", "round(n, ndigits=-1)",
        "n.astype(np.int8)", "type(n)(2.5)", "abs(z)", "z.conjugate()", "n if a[0] else 0.5",
        "z if a[1] else 1", "np.where(a[1], n, a[0])", "(n, a[0])[a[1]]", "least(n, a)",
        "a.reshape(two, 1)[1, 0]", "td.int2(n, two).y", "td.load_wide(a, two - 2, 2)[1]", "half(n)",
        "isinstance(n, int)", "isinstance(z, td.complex64)", "yes is True",
        "two if a[0] else z", "(pair(n, 1) if a[0] else pair(2, 1)).x",
    ]  # fmt: skip

    def least(start, items):
        best = start, -1
        for i, item in enumerate(items):
            best = min(best[0], item), i
        return best[0]

    half = td.jit("float32(float32)", device=True)(lambda x: x / 2)
    numbers = {"n": np.int64(-(2**60) - 1), "z": np.complex64(3 + 4j), "two": np.int64(2)}
    numbers["yes"] = np.True_
    rest = {"a": np.array([1, 0]), "least": least, "half": half}
    rest["pair"] = namedtuple("Pair", "x y")
    arrays = {name: td.asarray(number) for name, number in numbers.items()}
    assert_values(evaluate(expressions, **numbers, **rest), **arrays, **rest)


def test_slices_clamp_as_in_python():
    @td.jit
    def cut(a, bounds, out):
        i = td.grid(1)
        start, stop, step = bounds[i]
        for k, part in enumerate((a[start:stop:step], a[start::step], a[:stop:step])):
            for item in part:
                out[i, k] = 10 * out[i, k] + item

    ends = [-(2**63), -7, -5, -1, 0, 2, 5, 2**63 - 1]
    bounds = list(itertools.product(ends, ends, [-(2**63), -2, -1, 1, 3, 2**63 - 1]))
    cut[1, len(bounds)](np.arange(1, 6), np.array(bounds), out := np.zeros((len(bounds), 3), int))
    text = "12345"
    parts = [(text[a:b:step], text[a::step], text[:b:step]) for a, b, step in bounds]
    assert out.tolist() == [[int(part or 0) for part in row] for row in parts]


def test_stores_to_slices_broadcast():
    def fill(m, cube):
        m[:] = 1, 2
        m[0, ::-1] = m[1, 0], 7
        cube[0] = ((1, 2), (3, 4))
        cube[1, :, 1] = 5
        cube[2].fill(6)
        cube[3, ...] = 8, 9

    assert_like_numpy(fill, np.zeros((2, 2)), np.zeros((4, 2, 2), np.int8))


def test_every_type_loads_and_stores(rng):
    @td.jit
    def reverse(sources, targets):
        i = td.grid(1)
        for source, target in zip(sources, targets):
            target[i] = source[-1 - i]

    sources = tuple(rng.integers(0, 100, 37).astype(dtype) for dtype in TYPES)
    targets = tuple(map(np.zeros_like, sources))
    reverse[1, 37](sources, targets)
    for source, target in zip(sources, targets):
        assert_array_equal(target, source[::-1])


def test_stores_convert():
    @td.jit
    def store(x, small, flags, cell):
        i = td.grid(1)
        small[i] = flags[i] = cell[()] = x[i]

    x = np.array([-1.9, 300, np.nan, 0, -1e30])
    store[1, 5](x, small := np.ones(5, np.int8), flags := np.zeros(5, bool), cell := np.array(7j))
    assert small.tolist() == [-1, 127, 0, 0, -128]
    assert flags.view(np.uint8).tolist() == [1, 1, 1, 0, 1]
    assert cell.imag == 0


def test_a_reversed_device_array():
    a = td.to_device(np.arange(6))[::-2]
    assert a.copy_to_host().tolist() == [5, 3, 1]
    kernel_of("a", "a[td.grid(1)] += 1")[1, 3](a)
    assert a.copy_to_host().tolist() == [6, 4, 2]


def test_a_misaligned_field():
    packed = np.zeros(40, "u1,f8")
    packed["f1"] = -np.arange(1, 41)
    body = "i = td.grid(1); out[i] = abs(field[i]), abs(packed[i].f1)"
    kernel_of("field, packed, out", body)[1, 40](packed["f1"], packed, out := np.zeros((40, 2)))
    assert out.T.tolist() == [list(range(1, 41))] * 2


def test_any_byte_but_zero_is_true():
    @td.jit
    def count(flags, out, total):
        i = td.grid(1)
        if flags[i]:
            out[i] = flags[i] == True  # noqa: E712
        td.atomic.add(total, 0, flags[i])

    count[1, 4](np.uint8([0, 2, 128, 1]).view(bool), out := np.zeros(4), total := np.zeros(1, int))
    assert (out.tolist(), total[0]) == ([0, 1, 1, 1], 3)


def test_read_only_arrays_can_only_be_read():
    frozen, other = np.ones(1), np.zeros(1)
    frozen.flags.writeable = False
    copy = kernel_of("source, target", "view = target[:]; view[0] = source[0] + 1")
    copy[1, 1](frozen, other)
    with pytest.raises(td.LaunchError, match="read-only"):
        copy[1, 1](other, frozen)
    assert (frozen[0], other[0]) == (1, 2)


def test_padded_records():
    dtype = np.dtype(
        {"names": ["n", "x"], "formats": ["i2", "f4"], "offsets": [0, 12], "itemsize": 24}
    )
    records = np.full(48, 0xAB, np.uint8).view(dtype)
    records["n"], records["x"] = (1, 2), (0.5, 1.5)
    assert_values({"sum(r.n)": 3, "r[0].x + r[1]['x']": np.float32(2)}, r=records)


def test_records_are_written_in_place():
    def change(p, q):
        item = p[1]
        item["id"] = 5
        item["at"][1] += 2.5
        p[0] = item
        p[2] = (7, 0.5, (1, 2))
        p["size"][3] = p.size + p[2][1]
        q[:] = (1, 2, 3)
        n, _, at = p[2]
        q[n - 7]["at"] = at[1], at[0]

    assert_like_numpy(change, np.zeros(4, PARTICLE), np.zeros(3, PARTICLE))


def test_records_as_arguments_and_at_joins():
    @td.jit
    def choose(particles, spare, out):
        i = td.grid(1)
        heaviest = particles[0]
        for particle in particles[:i]:
            if particle.size > heaviest.size:
                heaviest = particle
        chosen = heaviest if i else spare
        out[i] = chosen
        if i == 3:
            heaviest.at[0] = 9

    body = np.array([(1, 2, 0), (2, 5, 0), (3, 4, 0)], PARTICLE)
    choose[1, 4](body, np.array([(8, 1, (2, 3))], PARTICLE)[0], out := np.zeros(4, PARTICLE))
    assert out["id"].tolist() == [8, 1, 2, 2] and out["at"][0].tolist() == [2, 3]
    assert body["at"][:, 0].tolist() == [0, 9, 0]


def test_each_thread_may_choose_its_array():
    @td.jit
    def scatter(a, b):
        i = td.grid(1)
        (a if i % 2 else b[::-1])[i] += 1
        td.syncthreads()
        (a, b)[i % 3 == 0][i] += 10
        for _ in range(i):
            a, b = b, a
        a[i] += 100

    a, b = np.zeros((2, 40), int)
    scatter[1, 40](a, b)
    i = np.arange(40)
    assert_array_equal(a, i % 2 + 10 * (i % 3 != 0) + 100 * (i % 2 == 0))
    assert_array_equal(b, i % 2 + 10 * (i % 3 == 0) + 100 * (i % 2))


@pytest.mark.parametrize("value, use", [("a", "x[0]"), ("a[None]", "x[0, 0]"), ("r[0]", "x.id")])
def test_an_unset_array_never_reaches_memory(value, use):
    body = f"for _ in range(n - td.grid(1)): x = {value}\n{use} = 1"
    kernel = td.jit(kernel_of("a, r, n", body), boundscheck=False)
    a, records = np.zeros(2), np.zeros(1, PARTICLE)
    kernel[1, 2](a, records, 2)
    assert a[0] + records[0]["id"] == 1
    with pytest.raises(UnboundLocalError, match="`x` is read before it is assigned"):
        kernel[1, 2](a, records, 1)


BAD_ACCESSES = [
    ("a[i + 1] = 1", "index 6 is out of bounds for axis 0 of an array of shape (6,)"),
    ("a[0] = a[-2 - i]", "index -7 is out of bounds for axis 0 of an array of shape (6,)"),
    ("m[1, i - 2] += 1", "index (1, 3) is out of bounds for axis 1 of an array of shape (2, 3)"),
    ("a[td.uint64(0 - (i == 5))] = 1", f"index {2**64 - 1} is out of bounds"),
    ("a[(i == 5) * 2**62] = 1", f"index {2**62} is out of bounds"),
    ("a[1:][i] = 1", "index 5 is out of bounds for axis 0 of an array of shape (5,)"),
    ("td.atomic.add(a, i + 1, 1)", "index 6 is out of bounds"),
    ("td.shared.array(5, td.int8)[i] = 1", "index 5 is out of bounds"),
    ("td.local.array(5, td.int8)[i] = 1", "index 5 is out of bounds"),
    ("while i > 4 and a[i] != 99: i += 1", "index 6 is out of bounds"),
]


@pytest.mark.parametrize("line, message", BAD_ACCESSES, ids=[row[0] for row in BAD_ACCESSES])
def test_a_bad_index_is_reported_and_touches_nothing(line, message):
    memory = np.zeros((5, 6))
    with pytest.raises(IndexError, match=re.escape(message)) as caught:
        kernel_of("a, m", f"i = td.grid(1)\n{line}")[2, 3](memory[1], memory[3].reshape(2, 3))
    assert f"line 3, in kernel\n    {line}\n" in str(caught.value)
    assert "thread (2, 0, 0) of block (1, 0, 0)" in str(caught.value)
    assert not memory[::2].any()


def test_an_error_on_device_arrays_waits_for_a_synchronisation():
    a, fill = td.zeros(3), kernel_of("a", "a[td.grid(1)] = 1")
    fill[1, 4](a)
    with pytest.raises(IndexError):
        td.synchronize()
    fill[1, 3](a)
    assert a.copy_to_host().tolist() == [1, 1, 1]


def test_without_checks_an_index_may_leave_its_view():
    kernel = td.jit(kernel_of("a", "a[:2][3] = 1; a[-1] = 2"), boundscheck=False)
    kernel[1, 1](a := np.zeros(5))
    assert a.tolist() == [0, 0, 0, 1, 2]


def test_local_arrays_are_private():
    @td.jit
    def work(out):
        i = td.grid(1)
        m, other = td.local.array((3, 4), td.int16), td.local.array((3, 4), "i2")
        z, records = td.local.array(2, np.complex64), td.local.array(2, PARTICLE)
        m[:], other[:], z[:], records[:] = i, -1, 1j, (i, 0.5, (1, 2))
        m[i % 3, i % 4] = 1000
        records[i % 2].at[1] = z.imag[i % 2] + i
        either = m if i % 2 else other
        out[i] = (
            sum(m.ravel()),
            either.T[0, 1],
            sum(records.at[:, 1]),
            records[1].id + records[0].size,
        )

    work[2, 35](out := np.zeros((70, 4)))
    expected = [
        [11 * i + 1000, (1000 if i % 12 == 4 else i) if i % 2 else -1, i + 3, i + 0.5]
        for i in range(70)
    ]
    assert out.tolist() == expected


def test_packed_records_in_local_and_shared_memory():
    @td.jit
    def work(out):
        i = td.grid(1)
        own, common = td.local.array(2, "u1,f8,i2"), td.shared.array(40, "u1,f8,i2")
        own[0], own[1] = (i, i / 3, -i), (1, 2, 3)
        common[39 - i] = own[i % 2]
        td.syncthreads()
        out[i] = common[i]

    work[1, 40](out := np.zeros(40, "u1,f8,i2"))
    assert out.tolist()[::-1] == [(1, 2, 3) if i % 2 else (i, i / 3, -i) for i in range(40)]


def test_static_shared_arrays():
    side = 5

    def scratch(dtype):
        return td.shared.array(side * side, dtype, alignment=64)

    @td.jit
    def transpose(a, out):
        x, y = td.threadIdx.x, td.threadIdx.y
        tile = td.shared.array((side, side + 1), a.dtype)
        tile[y, x] = a[td.blockIdx.x, y, x]
        scratch(td.int32).reshape(side, side)[y, x] = 100 * x
        scratch(td.float32)[side * y + x] = 0.5
        td.syncthreads()
        out[td.blockIdx.x, y, x] = tile[x, y] + scratch(td.int32)[y] + scratch(td.float32)[x]

    a = np.arange(75.0).reshape(3, 5, 5)
    transpose[3, (5, 5)](a, out := np.zeros_like(a))
    assert_array_equal(out, a.transpose(0, 2, 1) + 100 * np.arange(5)[:, None] + 0.5)


def test_dynamic_shared_arrays_overlap():
    @td.jit
    def carve(out, skip):
        i = td.threadIdx.x
        raw, words = td.shared.array(0, td.uint8), td.shared.array(0, td.int32)
        fixed = td.shared.array(4, td.int32)
        floats = raw[skip : skip + 32].view(td.float64).reshape(2, 2)
        words[i], fixed[i], floats[i // 2, i % 2] = i + 1, -1, i
        td.syncthreads()
        td.atomic.add(floats, (0, 0), 1)
        td.syncthreads()
        out[i] = len(raw), len(words), raw[4 * i], floats.T[i // 2, i % 2], fixed[i]

    carve[1, 4, 0, 54](out := np.zeros((4, 5)), 16)
    assert out.T.tolist() == [[54] * 4, [13] * 4, [1, 2, 3, 4], [4, 2, 1, 3], [-1] * 4]
    with pytest.raises(ValueError, match="not aligned for float64"):
        carve[1, 4, 0, 54](out, 17)


def test_constant_arrays_and_cache_hints():
    table = np.arange(8.0)

    @td.jit
    def copy(out):
        i, c = td.grid(1), td.const.array_like(table)
        td.stcg(out, (0, i), td.ldca(c, i))
        td.stcs(out, (1, i), td.ldcg(c, i) + td.ldcs(c, i))
        td.stwb(out[2], i, td.ldlu(c, -1 - i))
        td.stwt(out[3], i, td.ldcv(c, 1))

    copy[1, 8](out := np.zeros((4, 8)))
    assert_array_equal(out, [table, 2 * table, table[::-1], np.ones(8)])
