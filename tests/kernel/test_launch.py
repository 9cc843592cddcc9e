"""Launch shapes, `forall`, `jit`'s options, `inspect`, and how errors look."""

import os
import pickle
import traceback

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td

pytestmark = pytest.mark.usefixtures("device")


@td.jit
def shape(out):
    """Writes the shape of its launch."""
    out[0], out[1], out[2] = td.gridDim.x, td.gridDim.y, td.gridDim.z
    out[3], out[4], out[5] = td.blockDim.x, td.blockDim.y, td.blockDim.z


def launched(launch):
    launch(out := np.zeros(6, int))
    return out.tolist()


def test_every_spelling_of_a_shape():
    assert launched(shape[3, 4]) == [3, 1, 1, 4, 1, 1]
    assert launched(shape[np.int32(5), np.uint8(4), 0]) == [5, 1, 1, 4, 1, 1]
    assert launched(shape[(2, 3), (4,), None, 16]) == [2, 3, 1, 4, 1, 1]
    assert launched(shape[[2, 3, 4], [5, 6, 7], td.stream()]) == [2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (4, r"shape\[grid, block\]"),
        ((4,), r"shape\[grid, block\]"),
        ((1, 1, 0, 0, 0), r"shape\[grid, block\]"),
        ((0, 1), "grid size must be at least 1, not 0"),
        ((1, (4, -1)), "block size must be at least 1, not -1"),
        ((10 / 4, 1), "must be an integer, not 2.5; use //"),
        (("1", 1), "must be an integer"),
        ((None, 1), "must be an integer"),
        ((np.arange(2), 1), "must be an integer"),
        (((), 1), "1, 2 or 3 sizes"),
        ((1, (1, 1, 1, 1)), "1, 2 or 3 sizes"),
        ((2**31, 1), "grid's x size"),
        ((10**30, 1), "grid's x size"),
        (((1, 65536), 1), "grid's y size"),
        ((1, 1025), "block's x size"),
        ((1, (1, 1, 65)), "block's z size"),
        ((1, (33, 32)), "1056 threads"),
        ((1, 1, 0, -1), "shared memory must be at least 0"),
        ((1, 1, 0, 1 << 30), "shared memory are over the limit"),
    ],
)
def test_a_bad_shape(config, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        shape[config]
    assert isinstance(caught.value, td.LaunchError)


def test_a_bad_stream():
    with pytest.raises(TypeError, match="Stream"):
        shape[1, 1, 1024]


def test_no_shape():
    with pytest.raises(td.LaunchError, match="needs a launch configuration"):
        shape(np.zeros(6))


@pytest.mark.heavy
def test_a_grid_of_over_four_billion_threads():
    @td.jit
    def mark_last(out):
        if td.threadIdx.x == 1023 and td.blockIdx.x == td.gridDim.x - 1:
            out[0] = td.grid(1)

    mark_last[2**22 + 1, 1024](out := np.zeros(1, np.int64))
    assert out[0] == 2**32 + 1023


def test_the_largest_grid_ends_at_its_first_error(device):
    if not device._backend.shares_host_memory:
        pytest.skip("a driver runs the other blocks")

    @td.jit
    def overrun(out):
        out[td.grid(1)] = 1

    with pytest.raises(IndexError):
        overrun[(2**31 - 1, 65535, 65535), 1024](np.zeros(10))


@pytest.mark.parametrize("blocks", [1, 2, 3, 7, 1000, 100_003])
def test_every_block_runs_once(blocks):
    @td.jit
    def count(visits):
        td.atomic.add(visits, td.blockIdx.x, 1)

    count[blocks, 3](visits := np.zeros(blocks, np.int32))
    assert_array_equal(visits, 3)


def test_dynamic_shared_memory_up_to_the_limit(device):
    @td.jit
    def last(out):
        items = td.shared.array(0, td.int32)
        items[items.size - 1] = items.size
        out[0] = items[-1]

    for size in (4, device.properties.max_shared_memory_per_block_optin):
        last[1, 1, 0, size](out := np.zeros(1))
        assert out[0] == size // 4


def test_too_much_shared_or_local_memory(device):
    @td.jit
    def hoard():
        td.shared.array(shared, td.uint8)[td.threadIdx.x] = 1
        td.local.array(local, td.uint8)[td.threadIdx.x] = 1

    shared, local = 1024, 1
    with pytest.raises(td.LaunchError, match="shared memory are over"):
        hoard[1, 1, 0, device.properties.max_shared_memory_per_block_optin]()
    shared = device.properties.max_shared_memory_per_block + 1
    with pytest.raises(td.CompileError, match=r"(?s)shared arrays are over.*td\.shared.*hint"):
        hoard[1, 1]()
    shared, local = 1, 1 << 20
    with pytest.raises(td.CompileError, match=r"(?s)local arrays are over.*td\.local"):
        hoard[1, 1]()


def test_forall():
    assert launched(shape.forall(256)) == [1, 1, 1, 256, 1, 1]
    assert launched(shape.forall(257)) == [2, 1, 1, 256, 1, 1]
    assert launched(shape.forall(9, tpb=4, stream=td.stream(), sharedmem=8)) == [3, 1, 1, 4, 1, 1]
    assert launched(shape.forall(0)) == [0] * 6
    for bad in (-1, 2.5):
        with pytest.raises(td.LaunchError, match="ntasks"):
            shape.forall(bad)


def test_a_new_grid_compiles_nothing(builds):
    kernel = td.jit(shape.py_func)
    assert [launched(kernel[n, 4])[0] for n in range(1, 200)] == list(range(1, 200))
    assert builds() == 1


@pytest.mark.parametrize("bounds", [4, (4, 2)])
def test_launch_bounds(bounds):
    kernel = td.jit(launch_bounds=bounds)(shape.py_func)
    assert launched(kernel.forall(9)) == [3, 1, 1, 4, 1, 1]
    with pytest.raises(td.LaunchError, match="6 threads is over the launch bound of 4"):
        kernel[1, (2, 3)]


def test_options_of_numba_are_accepted():
    names = ["debug", "lineinfo", "cache", "inline", "forceinline", "opt", "lto", "max_registers"]
    kernel = td.jit(shape.py_func, **dict.fromkeys(names, True))
    assert launched(kernel[3, 4]) == [3, 1, 1, 4, 1, 1]


def test_bad_uses_of_jit():
    with pytest.raises(TypeError, match="fastmaht"):
        td.jit(fastmaht=True)
    with pytest.raises(td.UnsupportedError, match="link"):
        td.jit(link=["helpers.cu"])
    with pytest.raises(ValueError, match="launch_bounds"):
        td.jit(launch_bounds=0)
    for not_python in (print, dict, np.add):
        with pytest.raises(TypeError, match="a function written in Python"):
            td.jit(not_python)


def test_boundscheck_and_fastmath_belong_to_each_kernel():
    def peek(x, out):
        out[0] = x[2] / out[0]

    whole, out = td.arange(4, dtype=np.float32), np.ones(1, np.float32)
    td.jit(boundscheck=False)(peek)[1, 1](whole[:2], out)
    assert out[0] == 2
    with pytest.raises(IndexError):
        td.jit(peek)[1, 1](whole[:2], out)
    plain, fast = (td.jit(peek, fastmath=flag) for flag in (False, True))
    assert plain.inspect(whole, out, stage="source") != fast.inspect(whole, out, stage="source")


def test_a_kernel_looks_like_its_function():
    assert (shape.__name__, shape.__doc__) == ("shape", "Writes the shape of its launch.")
    assert repr(shape) == "<treadle.Kernel shape>"


def test_a_device_function_runs_on_the_host_but_is_not_launched():
    twice = td.jit(device=True)(lambda v: 2 * v)
    assert twice(v=4) == 8
    with pytest.raises(td.LaunchError, match="device=True"):
        twice[1, 1]


def test_inspect_shows_each_stage_and_runs_nothing(device):
    @td.jit
    def fill(x):
        x[td.grid(1)] = 123456 + td.blockDim.x

    x = np.zeros(256, np.int32)
    texts = [fill.inspect(x, stage=stage) for stage in ("ir", "source")]
    try:
        texts.append(fill.inspect(x, stage="asm"))
    except td.UnsupportedError as error:
        assert device.can_load("opencl") and "only in binary" in str(error)
    assert len(set(texts)) == len(texts) and all(str(123456 + 256) in text for text in texts)
    assert not x.any()
    assert str(123456 + 8) in fill.inspect(x, block=8)
    fill[1, 4](x)
    fill[1, 2](x)
    fill[1, 4](x)
    assert str(123456 + 4) in fill.inspect(x, stage="ir")
    with pytest.raises(ValueError, match="'ir', 'source', 'asm'"):
        fill.inspect(x, stage="ptx")


@td.jit
def unsupported(x):
    x[0] = {1: 2}


@pytest.mark.parametrize(
    "act",
    [
        lambda: unsupported[1, 1](np.zeros(1)),
        lambda: unsupported.inspect(np.zeros(1)),
        lambda: shape[1, 1]("text"),
        lambda: shape[1, 1](np.zeros(1)),
    ],
)
def test_a_traceback_stays_out_of_the_compiler(act):
    with pytest.raises((td.TreadleError, IndexError)) as caught:
        act()
    text = "".join(traceback.format_exception(caught.value))
    assert f"compiler{os.sep}" not in text and "compiler.py" not in text
    assert text.count("Traceback") == 1


def test_a_compile_error_points_at_its_line_and_pickles():
    with pytest.raises(td.CompileError) as caught:
        unsupported[1, 1](np.zeros(1))
    line = unsupported.py_func.__code__.co_firstlineno + 2
    assert f"line {line}, in unsupported\n    x[0] = {{1: 2}}\n           ^^^^^^" in str(
        caught.value
    )
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("block", [(32, 1, 1), (3, 5, 2), (16, 16, 1)])
def test_an_error_names_its_thread(block):
    thread = tuple(size - 1 for size in block)

    @td.jit
    def fail():
        b, t = td.blockIdx, td.threadIdx
        if b.x == 2 and b.y == 1 and t.x == thread[0] and t.y == thread[1] and t.z == thread[2]:
            raise ValueError("here")

    with pytest.raises(ValueError, match="here") as caught:
        fail[(4, 3), block]()
        td.synchronize()
    assert f"thread {thread} of block (2, 1, 0)" in str(caught.value)


def test_every_line_is_printed_once(capsys):
    @td.jit
    def speak():
        print(td.grid(1))

    speak[300, 32]()
    td.synchronize()
    assert sorted(map(int, capsys.readouterr().out.split())) == list(range(9600))


def test_every_public_name_resolves():
    assert set(td.__all__) < set(dir(td))
    assert all(hasattr(td, name) for name in dir(td))
    with pytest.raises(AttributeError, match="syncthread"):
        td.syncthread
