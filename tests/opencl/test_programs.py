"""`Program` for OpenCL C, and the kernels that it gives."""

import ctypes
import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from treadle.core import Device, LaunchConfig, Program, launch
from treadle.core.typing import CompilerBackendType, ObjectCodeFormatType

ONE = LaunchConfig(grid=1, block=1)

KERNELS = """
typedef struct { float weight; long count; } Pair;

kernel void scale(global float* x, float factor, int n) {
  size_t i = get_global_id(0);
  if (i < n) x[i] *= factor;
}

kernel void gather(global long* out, char a, ushort b, long c, float3 d, Pair e,
                   constant int* table, global int* absent) {
  out[0] = a, out[1] = b, out[2] = c, out[3] = d.z, out[4] = e.weight, out[5] = e.count;
  out[6] = table[1], out[7] = absent == 0;
}

kernel void reverse(local int* tile, global int* x, local int* doubled) {
  size_t t = get_local_id(0), other = get_local_size(0) - 1 - t;
  tile[t] = x[get_global_id(0)];
  doubled[t] = 2 * tile[t];
  barrier(CLK_LOCAL_MEM_FENCE);
  x[get_global_id(0)] = tile[other] + doubled[other];
}

kernel __attribute__((reqd_work_group_size(4, 2, 1))) void place(global int* out) {
  local int groups[8];
  groups[get_local_id(1) * 4 + get_local_id(0)] = get_group_id(0) + 10 * get_group_id(1);
  barrier(CLK_LOCAL_MEM_FENCE);
  out[get_global_id(1) * get_global_size(0) + get_global_id(0)] = groups[7 - get_local_id(0)];
}
"""
STORE = "kernel void store(global int* x) { *x = VALUE; }"


@pytest.fixture
def code(device):
    return Program(KERNELS, "opencl").compile("opencl")


def stored(code):
    launch(0, ONE, code.get_kernel("store"), out := td.zeros(1, td.int32))
    return out.item()


def value_with(source=STORE, **options):
    return stored(Program(source, "opencl", options).compile("opencl"))


def test_compile_and_launch(device, code):
    assert code.code_type is ObjectCodeFormatType.OPENCL
    assert Program(KERNELS, "opencl").backend is CompilerBackendType.OPENCL
    x, stream = td.to_device(np.arange(100, dtype=np.float32)), device.create_stream()
    launch(stream, LaunchConfig(grid=2, block=64), code.get_kernel("scale"), x, np.float32(2), 99)
    assert x.copy_to_host(stream=stream).tolist() == [*range(0, 198, 2), 99]


def test_every_kind_of_argument(device, code):
    class Pair(ctypes.Structure):
        _fields_ = (("weight", ctypes.c_float), ("count", ctypes.c_int64))

    kernel, out, table = code.get_kernel("gather"), td.zeros(8, td.int64), device.allocate(8)
    table.fill(np.int32(77), stream=0)
    vector = np.array((1, 2, 3, 0), "f4, f4, f4, f4")[()]
    launch(0, ONE, kernel, out, -3, np.uint16(65535), -(2**40), vector, Pair(5, 2**33), table, 0)
    assert out.tolist() == [-3, 65535, -(2**40), 3, 5, 2**33, 77, 1]
    assert [size for _, size in kernel.arguments_info] == [8, 1, 2, 8, 16, 16, 8, 8]


def test_bad_arguments_queue_nothing(code):
    kernel, x, two = code.get_kernel("scale"), td.ones(64, td.float32), np.float32(2)
    with Device("cpu"):
        elsewhere = td.ones(64, td.float32)
    for arguments, message in [
        ((x, two), "takes 3 arguments, not 2"),
        ((x, 2.0, 1), "argument 2 of scale.*np.float32"),
        ((np.ones(1, np.float32), two, 1), "not ndarray"),
        ((elsewhere, two, 1), "the memory is on native"),
        ((4096, two, 1), "0x1000 is not in the memory of"),
        ((x[1:], two, 1), "starts 4 bytes into its memory"),
    ]:
        with pytest.raises(td.LaunchError, match=message):
            launch(0, ONE, kernel, *arguments)
    assert_array_equal(x.copy_to_host(), 1)


def test_an_aligned_view_is_passed_in_place(code):
    x = td.ones(2048, td.float32)
    launch(0, ONE, code.get_kernel("scale"), x[1024:], np.float32(3), 1)
    assert_array_equal(x.copy_to_host(), np.where(np.arange(2048) == 1024, 3, 1))


def test_each_local_pointer_gets_the_dynamic_shared_memory(device, code):
    kernel, host = code.get_kernel("reverse"), np.arange(16, dtype=np.int32)
    assert kernel.num_arguments == 1
    launch(0, LaunchConfig(grid=2, block=8, shmem_size=32), kernel, x := td.to_device(host))
    assert_array_equal(x.copy_to_host(), 3 * host.reshape(2, 8)[:, ::-1].ravel())
    with pytest.raises(td.LaunchError, match="shmem_size"):
        launch(0, ONE, kernel, x)
    most = device.properties.max_shared_memory_per_block
    with pytest.raises(td.LaunchError, match="over the limit"):
        launch(0, LaunchConfig(grid=1, block=1, shmem_size=most * 3 // 4), kernel, x)


def test_a_grid_counts_work_groups(code):
    kernel, out = code.get_kernel("place"), td.zeros((6, 8), td.int32)
    launch(0, LaunchConfig(grid=(2, 3), block=(4, 2)), kernel, out)
    assert_array_equal(out.copy_to_host(), np.arange(8) // 4 + 10 * (np.arange(6)[:, None] // 2))
    assert kernel.attributes.shared_size_bytes >= 32
    with pytest.raises(td.LaunchError, match=r"requires blocks of \(4, 2, 1\)"):
        launch(0, LaunchConfig(grid=1, block=8), kernel, out)


@pytest.mark.parametrize("option", [{"is_cooperative": True}, {"cluster": 2}], ids=str)
def test_what_opencl_lacks_is_refused(code, option):
    config, x = LaunchConfig(grid=1, block=1, **option), td.ones(1, td.float32)
    with pytest.raises(td.UnsupportedError, match="cooperative|cluster"):
        launch(0, config, code.get_kernel("scale"), x, np.float32(2), 1)


def test_a_kernel_is_captured_in_a_graph(device, code):
    x, builder = td.ones(1, td.float32), device.create_graph_builder().begin_building()
    launch(builder, ONE, code.get_kernel("scale"), x, np.float32(3), 1)
    graph = builder.end_building().complete()
    graph.launch()
    graph.launch()
    assert x.item() == 9


def test_an_unknown_kernel_lists_those_that_exist(code):
    with pytest.raises(td.TreadleError, match="'scael'; it has gather, place, reverse, scale"):
        code.get_kernel("scael")


def test_an_image_cannot_be_passed(device):
    if not device._backend.cl_device.image_support:
        pytest.skip("the device has no images")
    code = Program("kernel void draw(write_only image2d_t to) {}", "opencl").compile("opencl")
    with pytest.raises(td.UnsupportedError, match="image2d_t"):
        code.get_kernel("draw")


# Options and logs


def test_macros(device):
    source = f"#ifdef GONE\n#error\n#endif\n{STORE}"
    macros = [("VALUE", "ON + sizeof(\"a 'b'\")"), "ON", "GONE"]
    assert value_with(source, define_macro=macros, undefine_macro="GONE") == 7


def test_flags_reach_the_compiler(device):
    source = f"#ifdef __FAST_RELAXED_MATH__\n#define VALUE __OPENCL_C_VERSION__\n#endif\n{STORE}"
    assert value_with(source, use_fast_math=True, std="CL1.2", max_register_count=32) == 120


def test_an_included_file_is_never_stale(device, tmp_path):
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}\n")
        assert value_with(f'#include "value.h"\n{STORE}', include_path=str(tmp_path)) == value


@pytest.mark.parametrize(
    ("options", "message"),
    [({"define_macro": ("A", "1\n2")}, "must be one line"), ({"std": "CL1.2 -w"}, "no spaces")],
)
def test_an_option_cannot_smuggle_in_another(device, options, message):
    with pytest.raises(ValueError, match=message):
        value_with(**options)


def test_an_error_holds_the_log_with_the_users_lines(device):
    options = {"name": "mine.cl", "define_macro": "SHIFTS_NO_LINE"}
    with pytest.raises(td.CompileError, match=r"mine\.cl:3:.*'VALUE'"):
        Program(f"\n\n{STORE}", "opencl", options).compile("opencl")


def test_warnings_go_to_the_log_also_from_the_cache(device):
    program = Program(f"#warning mind the gap\n#define VALUE 1\n{STORE}", "opencl")
    counts = []
    for _ in range(2):
        program.compile("opencl", logs=(log := io.StringIO()))
        assert "mind the gap" in log.getvalue()
        counts.append(td.cache_info().compilations)
    assert counts[0] == counts[1]


def test_only_an_opencl_device_compiles_or_loads_it(code):
    with pytest.raises(ValueError, match="choose from 'opencl'"):
        Program(KERNELS, "opencl").compile("cubin")
    with Device("cpu"):
        with pytest.raises(td.UnsupportedError, match="make an OpenCL device current"):
            Program(KERNELS, "opencl").compile("opencl")
        with pytest.raises(td.UnsupportedError, match="needs an OpenCL device"):
            code.get_kernel("scale")


# Pickles


def test_a_pickled_kernel_runs_with_no_compilation(code):
    before, x = td.cache_info().compilations, td.to_device(np.float32([2]))
    kernel = pickle.loads(pickle.dumps(code.get_kernel("scale")))
    launch(0, ONE, kernel, x, np.float32(4), 1)
    assert (x.item(), td.cache_info().compilations) == (8, before)


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        (b'"format": 1', b'"format": 9', ValueError, "format 9: upgrade treadle"),
        (b'"driver": "', b'"driver":"X', td.UnsupportedError, "compiled for X.*compile it again"),
    ],
)
def test_a_pickle_that_does_not_suit_is_refused(code, old, new, error, message):
    copy = pickle.loads(pickle.dumps(code).replace(old, new, 1))
    with pytest.raises(error, match=message):
        copy.get_kernel("scale")
