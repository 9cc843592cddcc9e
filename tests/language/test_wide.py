"""`load_wide`, `store_wide` and `prefetch`."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.language.support import kernel_of


def reverser(count):
    @td.jit
    def reverse_runs(x, out):
        start = td.grid(1) * count
        td.store_wide(out, start, td.load_wide(x, start, count)[::-1])

    return reverse_runs


@pytest.mark.parametrize(
    ("dtype", "count"), [("u1", 16), ("f2", 6), ("f4", 4), ("i4", 3), ("f8", 4), ("c8", 2)]
)
def test_runs_move_whatever_their_alignment(device, dtype, count):
    kernel, size = reverser(count), 40 * count
    x = (np.arange(size + 4) % 251).astype(dtype)
    for source, target in (0, 0), (1, 0), (0, 2), (3, 1):
        out, expected = td.zeros(size + 4, dtype), np.zeros_like(x)
        kernel[1, 40](td.to_device(x)[source:], out[target:])
        expected[target:][:size] = x[source:][:size].reshape(-1, count)[:, ::-1].ravel()
        assert_array_equal(out.copy_to_host(), expected)


def test_strided_arrays_and_conversion(device):
    x, out = np.arange(64.0), np.zeros(64, "i2")
    reverser(4)[1, 8](x[::-2], out[::2])
    assert_array_equal(out[::2], x[::-2].reshape(-1, 4)[:, ::-1].ravel())
    assert not out[1::2].any()


def test_shared_and_local_arrays(device):
    @td.jit
    def rotate(x):
        tile, own, t = td.shared.array(128, td.int32), td.local.array(5, td.int32), td.threadIdx.x
        td.store_wide(tile, 4 * t, td.load_wide(x, 4 * t, 4))
        td.syncthreads()
        td.store_wide(own, 1, td.load_wide(tile, (4 * t + 4) % 128, 4))
        td.store_wide(x, 4 * t, td.load_wide(own, 1, 4))

    x = np.arange(128, dtype="i4")
    rotate[1, 32](x)
    assert_array_equal(x, np.roll(np.arange(128), -4))


def test_a_store_of_records_leaves_their_padding(device):
    whole = np.zeros(8, "i4, i4")
    whole["f0"], whole["f1"] = np.arange(8), 7
    source, target = td.to_device(whole), td.to_device(whole)
    part = whole[["f0"]].dtype
    reverser(2)[1, 4](source.view(part), target.view(part))
    assert target.copy_to_host().tolist() == [(n ^ 1, 7) for n in range(8)]


def test_the_whole_run_is_checked_before_any_of_it_moves(device):
    kernel = kernel_of("x, out, a, b", "td.store_wide(out, b, td.load_wide(x, a, 4))")
    x, out = td.to_device(np.arange(1, 9, dtype="f4")), td.zeros(12, "f4")
    for a, b in (5, 0), (0, 5), (-3, 0), (0, -1), (-9, 0), (0, 2**63 - 2):
        with pytest.raises(IndexError):
            kernel[1, 1](x, out[:8], a, b)
            device.sync()
    assert not out.copy_to_host().any()
    kernel[1, 1](x, out[:8], -4, -8)
    assert out.copy_to_host()[:5].tolist() == [5, 6, 7, 8, 0]


def test_prefetch_takes_any_index(device):
    body = "for i in (0, 3, -1, 4, 2**62, -(2**63)):\n    td.prefetch(x, i + td.grid(1))\nx[0] = 1"
    kernel_of("x", body)[1, 32](x := np.zeros(4))
    assert x.tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("td.load_wide(x, 0, 0)", "from 1 to 64 items, not 0"),
        ("td.load_wide(x, 0, 65)", "from 1 to 64 items, not 65"),
        ("td.load_wide(x, 0, td.grid(1))", "the count"),
        ("td.load_wide(x.reshape(2, 2), 0, 2)", "a 1-D array is needed"),
        ("td.load_wide(x, 0.5, 2)", "index"),
        ("td.store_wide(x, 0, ())", "from 1 to 64 items, not 0"),
        ("td.store_wide(x, 0, 1.0)", "float"),
        ("td.prefetch(1, 0)", "a 1-D array is needed"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(td.CompileError, match=message):
        kernel_of("x", body)[1, 1](np.zeros(4))


def test_a_read_only_array_is_refused(device):
    x = np.arange(4, dtype="f4")
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        reverser(4)[1, 1](x, x)


def test_a_gpu_moves_sixteen_bytes_at_once(needs_nvrtc):
    body = "i = 4 * td.grid(1)\ntd.prefetch(x, i + 512)\ntd.store_wide(y, i, td.load_wide(x, i, 4))"
    x = np.zeros(64, "f4")
    ptx = kernel_of("x, y", body).inspect(x, x.copy(), stage="asm", arch="sm_90")
    for instruction in r"ld\.global(\.nc)?\.v4", r"st\.global\.v4", r"prefetch\.L2":
        assert re.search(instruction, ptx)
    assert ".local" not in ptx
