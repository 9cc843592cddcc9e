"""What the sanitizer says, where it works, and what it leaves alone."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.language.support import kernel_of
from treadle.arrays import assignment
from treadle.backends import watching


@td.jit
def shift(source, target):
    i = td.grid(1)
    if i + 1 < source.size:
        target[i] = source[i + 1]


@td.jit
def total(values, count, result):
    if td.grid(1) < count:
        td.atomic.add(result, 0, values[td.grid(1)])


def fault_of(launch, *arguments):
    with pytest.raises(td.SanitizerError) as caught:
        launch(*arguments)
        td.synchronize()
    return str(caught.value)


def test_a_lost_update_is_not_blamed_on_a_missing_barrier(sanitized):
    report = fault_of(kernel_of("count", "count[0] += 1")[1, 64], np.zeros(1))
    assert report.endswith("hint: give each thread an item of its own, or use td.atomic")


def test_a_race_names_both_lines_both_threads_the_array_and_the_index(sanitized):
    def put(image, row, column):
        image[row, column] = 9

    body = """
        x, y = td.grid(2)
        if (x, y) == (3, 1):
            put(image, 2, 5)
        if (x, y) == (9, 6):
            out[0] = image[2, 5]
    """
    image = np.zeros((7, 10))[::-1, ::-1].T[1:]
    lines = fault_of(kernel_of("image, out", body, put=put)[(2, 2), (8, 4)], image, np.zeros(1))
    heading, *rest = lines.splitlines()
    assert heading == "race on image[2, 5] in global memory, between two blocks"
    wanted = [
        "written by thread (3, 1, 0) of block (0, 0, 0)",
        "    image[row, column] = 9",
        "    put(image, 2, 5)",
        "read by thread (1, 2, 0) of block (1, 1, 0)",
        "    out[0] = image[2, 5]",
    ]
    assert [line for line in rest if line in wanted] == wanted


@pytest.mark.parametrize(
    ("writer", "reader"), [(0, 1), (1, 0), (5, 40), (40, 5), (3, 700), (700, 3)]
)
def test_the_order_of_the_threads_does_not_matter(sanitized, writer, reader):
    body = "if td.grid(1) == writer: a[0] = 1\nif td.grid(1) == reader: a[1] = a[0]"
    launch = kernel_of("a, writer, reader", body)[8, 96]
    assert "race on a[0]" in fault_of(launch, np.zeros(2), writer, reader)


def test_arguments_that_share_memory_share_their_shadow(sanitized):
    x = np.arange(100)
    shift[2, 32](x[:50], x[50:])
    shift[2, 32](x[::2], x[1::2])
    td.synchronize()
    assert "race on target[1]" in fault_of(shift[4, 32], x, x)


@pytest.mark.parametrize(
    ("body", "grid", "row_bytes"),
    [
        ("a[y, x] = v", (2, 2, 2), 128),
        ("a[y, x] = v", (2, 2, 1), 32),
        ("a[0, x] = v", (2, 2, 1), 128),
        ("a[y, x] = v; a[y, x + 1] = -v", (2, 2, 1), 128),
        ("a[y, x] = v; a.T[y, x] = -v", (2, 2, 1), 128),
        ("a[:, :7][y, x - 1] = v", (2, 2, 1), 128),
        ("a[y:][0, x] = v; a[y + 1 :][0, x] = -v", (2, 2, 1), 128),
    ],
)
def test_threads_that_only_seem_to_have_items_of_their_own(sanitized, body, grid, row_bytes):
    kernel = kernel_of("a", f"x, y, z = td.grid(3)\nv = 1 + x + 8 * y + 64 * z\n{body}")
    a = np.lib.stride_tricks.as_strided(np.zeros(256), (16, 16), (row_bytes, 8))
    assert "race on a[" in fault_of(kernel[grid, (4, 4)], a)


def test_a_large_launch_with_nothing_to_watch_still_checks_its_indices(sanitized, rng):
    kernel = td.jit(kernel_of("a", "a[td.grid(1)] *= 2"), boundscheck=False)
    doubled = (x := rng.random(1 << 20)).copy()
    kernel[4096, 256](doubled)
    assert_array_equal(doubled, 2 * x)
    with pytest.raises(IndexError, match="index 1048575 is out of bounds"):
        kernel[4096, 256](doubled[1:])


def test_a_long_launch_is_right_and_its_last_fault_is_found(sanitized, rng):
    x, y = rng.random(300_001), np.zeros(300_001)
    shift.forall(x.size)(x, y)
    assert_array_equal(y[:-1], x[1:])
    body = "i = td.grid(1)\nif i < y.size: y[min(i, y.size - 2)] = i"
    assert "race on y[299999]" in fault_of(kernel_of("y", body).forall(y.size), y)


@pytest.mark.parametrize("dtype", ["i4", "f8"])
def test_empty_memory_is_followed_from_launch_to_launch(sanitized, dtype):
    x, result = td.empty(101, dtype), td.zeros(1, dtype)
    shift[4, 32](np.ones(101, dtype), x)
    total[4, 32](x, 100, result)
    assert result.copy_to_host() == 100
    assert "values[100] in global memory is read before" in fault_of(total[4, 32], x, 101, result)
    x[100] = 5
    total[4, 32](x, 101, result)


def test_every_way_of_writing_from_the_host_counts(sanitized, rng):
    padded = np.dtype([("tag", "u1"), ("value", "f8")], align=True)
    records = np.zeros(3000, padded)
    records["tag"] = rng.integers(0, 256, 3000)
    copied, viewed = td.to_device(records)["tag"], td.empty(3000, "u1")
    np.from_dlpack(viewed)[:] = records["tag"]
    for x in copied, viewed:
        assert td.sum(x) == records["tag"].sum()


def test_streams_threads_and_graphs_are_checked(sanitized):
    x, stream = td.arange(64), td.stream()
    assert "race" in fault_of(shift[2, 32, stream], x, x)
    (thread := threading.Thread(target=shift[2, 32, td.stream()], args=(x, x))).start()
    assert "race" in fault_of(thread.join)
    builder = td.Device().create_graph_builder().begin_building()
    shift[2, 32, builder](x, x)
    assert "race" in fault_of(builder.end_building().complete().launch, stream)


def test_the_end_of_the_block_raises_and_turns_it_off():
    if watching.sanitizer:
        pytest.skip("the sanitizer is on for the whole run")
    with td.Device("cpu"):
        x, launch = td.arange(64), shift[2, 32]
        launch(x, x)
        with pytest.raises(td.SanitizerError), td.sanitize():
            with td.sanitize():
                pass
            launch(x, x)
        before = td.cache_info()
        launch(x, x)
        td.synchronize()
        assert td.cache_info()[:2] == before[:2]


def test_a_kernels_own_errors_and_output_stay_and_bounds_are_always_checked(sanitized, capsys):
    kernel = td.jit(kernel_of("a", "print(a[td.grid(1)])"), boundscheck=False)
    kernel[1, 2](np.arange(2))
    assert capsys.readouterr().out == "0\n1\n"
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        kernel[1, 3](np.arange(2))


def test_a_function_that_opts_out_of_checks_is_still_watched(sanitized):
    put = td.jit(kernel_of("a, i", "a[i] = 1"), device=True, boundscheck=False)
    launch = kernel_of("a", "put(a, td.grid(1))", put=put)[1, 5]
    assert "a[4] in global memory is outside the array" in fault_of(launch, np.zeros(9)[:4])


def test_an_unchecked_read_of_shared_memory_is_still_watched(sanitized):
    get = td.jit(kernel_of("s, i", "return s[i]"), device=True, boundscheck=False)
    body = """
        s, t = td.shared.array(4, td.int32), td.threadIdx.x
        s[t] = t
        td.syncthreads()
        a[t] = get(s, t + 1)
    """
    launch = kernel_of("a", body, get=get)[1, 4]
    assert "s[4] in shared memory is outside the array" in fault_of(launch, np.zeros(4))


def test_orders_that_are_passed_on_raise_no_alarm(sanitized):
    body = """
        t, block = td.threadIdx.x, td.blockIdx.x
        if t == 0 and block:
            while td.atomic.add(flags, block - 1, 0) == 0:
                pass
        td.syncthreads()
        data[block, t] = 1 + data[:block, 63 - t].sum()
        td.threadfence()
        td.syncthreads()
        if t == 0:
            td.atomic.exch(flags, block, 1)
    """
    data = td.empty((20, 64), td.int64)
    kernel_of("data, flags", body)[20, 64](data, td.zeros(20, td.int32))
    assert_array_equal(data.copy_to_host()[:, 0], 2 ** np.arange(20))

    body = """
        s, t = td.shared.array(32, td.int32), td.threadIdx.x
        s[t] = t
        if t < 2:
            td.syncwarp(3)
        if t in (1, 2):
            td.syncwarp(6)
        if t == 2:
            out[0] = s[0] + s[1]
    """
    kernel_of("out", body)[1, 32](out := np.zeros(1))
    assert out == 1


def test_another_device_says_how_to_run_on_the_cpu():
    if not (others := [device for device in td.get_devices() if device.backend != "native"]):
        pytest.skip("needs a device other than the CPU")
    with others[0], pytest.raises(td.UnsupportedError, match="TREADLE_DEVICE=cpu"), td.sanitize():
        pass
    with td.Device("cpu"), td.sanitize(), others[0]:
        with pytest.raises(td.UnsupportedError, match=r'td.Device\("cpu"\)'):
            shift[1, 1](np.zeros(2), np.zeros(2))


def test_a_large_copy_may_move_unset_items(sanitized, monkeypatch):
    monkeypatch.setattr(assignment, "_WORTH_A_COMPILE", 0)
    x = td.empty(1 << 20, td.float32)
    x[:4] = 1
    assert_array_equal(x.copy().copy_to_host()[:4], 1)
    assert_array_equal(x[::2].copy().copy_to_host()[:2], 1)
