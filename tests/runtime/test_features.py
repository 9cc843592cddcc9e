"""Each row of the table in docs/devices.md is tried on each device."""

import operator
import re
from pathlib import Path

import numpy as np
import pytest

import treadle as td
from treadle.backends import SCORES
from treadle.core import DeviceMemoryResource, LaunchConfig, Program, launch
from treadle.core.utils import StridedMemoryView

PAGE = (Path(__file__).parents[2] / "docs/devices.md").read_text(encoding="utf-8")
TRIALS = {}


def table(first_heading):
    """The rows by their first cell, each a dict by the other headings."""
    lines = re.search(rf"^\| {first_heading} \|.*\n(\|.*\n)+", PAGE, re.MULTILINE)[0].splitlines()
    headings, _, *rows = (line.strip("| ").split(" | ") for line in lines)
    return {name: dict(zip(headings[1:], cells, strict=True)) for name, *cells in rows}


def trial(feature):
    return lambda function: TRIALS.setdefault(feature, function)


@td.jit
def triple(x):
    x[td.grid(1)] *= 3


@td.jit
def count_threads(total):
    td.atomic.add(total, 0, 1)


def check_tripling(x):
    x[...] = 7
    triple[1, len(x)](x)
    td.synchronize()
    assert x.tolist() == [21] * len(x)


def check_counting(dtype):
    total = np.zeros(1, dtype)
    count_threads[3, 32](total)
    assert total[0] == 96


def check_program(device, source, language, target, **options):
    kernel = Program(source, language, options).compile(target).get_kernel("put")
    x = td.zeros(1, td.int32)
    launch(device.default_stream, LaunchConfig(grid=1, block=1), kernel, x)
    assert x.tolist() == [7]


@trial("Shared memory, barriers and 32-lane warps")
def _(device):
    @td.jit
    def mirror(out):
        i, tile = td.threadIdx.x, td.shared.array(64, td.int32)
        tile[i] = i
        td.syncthreads()
        out[i] = td.shfl_xor_sync(0xFFFFFFFF, tile[63 - i], 31)

    mirror[1, 64](out := np.zeros(64, np.int32))
    assert out.tolist() == [*range(32, 64), *range(32)]


@trial("Bounds checks and `print`")
def _(device):
    @td.jit
    def overrun(x):
        print("length", len(x))
        x[len(x)] = 1

    with pytest.raises(IndexError):
        overrun[1, 1](np.zeros(2, np.int32))
    return "length 2\n"


@trial("float16")
def _(device):
    check_tripling(td.empty(4, td.float16))


@trial("float64")
def _(device):
    check_tripling(np.empty(4, np.float64))


@trial("32-bit atomics, on floats too")
def _(device):
    check_counting(np.float32)


@trial("64-bit atomics")
def _(device):
    check_counting(np.int64)


@trial("Grid barrier")
def _(device):
    @td.jit
    def swap(x):
        other = x[1 - td.blockIdx.x]
        td.cg.this_grid().sync()
        x[td.blockIdx.x] = other

    swap[2, 1](x := np.array([1, 2]))
    assert x.tolist() == [2, 1]


@trial("Clusters")
def _(device):
    @td.jit
    def number(out):
        out[td.blockIdx.x] = td.clusterIdx.x

    out = np.zeros(4, np.int32)
    launch(device.default_stream, LaunchConfig(grid=2, cluster=2, block=1), number, out)
    assert out.tolist() == [0, 0, 1, 1]


@trial("Algorithms and array functions")
def _(device):
    assert td.cumulative_sum(td.to_device(np.int32([3, 1, 2]))).tolist() == [3, 4, 6]


@trial("Streams and timed events")
def _(device):
    start, end = td.event(), td.event()
    with td.use_stream(td.stream()):
        start.record()
        check_counting(np.float32)
        end.record()
    end.sync()
    assert end - start > 0


@trial("Graphs, with conditions")
def _(device):
    @td.jit
    def step(condition, x):
        x[0] += 1
        td.set_conditional(condition, x[0] < 5)

    x, builder = td.zeros(1, td.int32), device.create_graph_builder().begin_building()
    condition = builder.create_condition(default_value=1)
    body = builder.while_loop(condition).begin_building()
    step[1, 1, body](condition, x)
    body.end_building()
    builder.end_building().complete().launch()
    assert x.tolist() == [5]


@trial("Managed arrays in kernels")
def _(device):
    check_tripling(td.managed_array(4, np.float32))


@trial("Memory and events shared between processes")
def _(device):
    with DeviceMemoryResource(device, {"ipc_enabled": True}) as pool:
        with pool.allocate(16, stream=0) as buffer:
            assert buffer.ipc_descriptor.size == 16
        assert device.create_event({"ipc_enabled": True}).ipc_descriptor


@trial("Kernels in CUDA C++")
def _(device):
    source = 'extern "C" __global__ void put(int* x) { *x = 7; }'
    check_program(device, source, "c++", "cubin", lineinfo=True)


@trial("Kernels in OpenCL C")
def _(device):
    check_program(device, "kernel void put(global int* x) { *x = 7; }", "opencl", "opencl")


@trial("Tensor maps")
def _(device):
    matrix = td.zeros((16, 16), td.float32)
    assert StridedMemoryView(matrix).as_tensor_map((8, 8)).device is device


@trial("Sub-devices")
def _(device):
    with device.create_sub_devices(partition=1)[0]:
        check_counting(np.float32)


@trial("Monitoring, by `to_system_device()`")
def _(device):
    assert device.to_system_device().to_cuda_device() is device


def test_the_tables_are_complete():
    assert list(table("Feature")) == list(TRIALS)
    scores = {name.strip("`"): int(row["Score"]) for name, row in table("Devices").items()}
    assert scores == {":".join(kind): score for kind, score in SCORES.items()}


@pytest.mark.parametrize("feature", TRIALS)
def test_a_feature_is_there_as_the_table_says(device, feature, request, capsys):
    if "CUDA C++" in feature:
        request.getfixturevalue("needs_nvrtc")
    cell = table("Feature")[feature][device.backend]
    if cell == "yes" or (cell != "no" and operator.attrgetter(cell.strip("`"))(device)):
        printed = TRIALS[feature](device)
        assert capsys.readouterr().out == (printed or "")
    else:
        with pytest.raises(td.UnsupportedError):
            TRIALS[feature](device)
