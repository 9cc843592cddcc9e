"""`launch`, and a kernel's attributes and occupancy."""

import ctypes
import gc
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from treadle import core
from treadle.core import CUDAError, LaunchConfig, Linker, ObjectCode, Program, launch

SOURCE = r"""
template <class T> __global__ void store(T* out, T value) { *out = value; }
struct alignas(16) Pair { double a, b; };
extern "C" {
__global__ void nothing() {}
__global__ void add(const float* a, const float* b, float* c, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) c[i] = a[i] + b[i];
}
__global__ void mixed(char a, Pair b, short c, double* out) { *out = a + b.a + b.b + c; }
__global__ void shape(unsigned* out) {
  out[0] = gridDim.x, out[1] = gridDim.y, out[2] = gridDim.z;
  out[3] = blockDim.x, out[4] = blockDim.y, out[5] = blockDim.z;
}
__global__ void __launch_bounds__(128) reverse(int* x, int gap) {
  __shared__ int fixed[128];
  extern __shared__ int dynamic[];
  fixed[threadIdx.x] = dynamic[threadIdx.x * gap] = x[threadIdx.x];
  __syncthreads();
  int other = blockDim.x - 1 - threadIdx.x;
  x[threadIdx.x] = fixed[other] + dynamic[other * gap];
}
#if __CUDA_ARCH__ >= 900
__global__ void ranks(int* out) { out[blockIdx.x] = __clusterRelativeBlockRank(); }
__global__ void __cluster_dims__(2) pairs(int* out) {
  out[blockIdx.x] = __clusterRelativeBlockRank();
}
#endif
}
"""
STORED_TYPES = ["bool", "char", "short", "int", "long long", "float", "double", "Pair"]
PTX = b"""
.version 7.0
.target sm_52
.address_size 64
.visible .entry seven(.param .u64 out) {
  .reg .u64 %address;
  ld.param.u64 %address, [out];
  st.u32 [%address], 7;
  ret;
}
"""
ONE = LaunchConfig(grid=1, block=1)


@pytest.fixture
def gpu(device):
    if not device.can_load("cubin"):
        pytest.skip("the device loads no object code")
    return device


@pytest.fixture
def code(gpu):
    names = [f"store<{name}>" for name in STORED_TYPES]
    return Program(SOURCE, "c++", {"lineinfo": True}).compile("cubin", names)


@pytest.fixture
def stream(device):
    return device.default_stream


@pytest.fixture
def clusters(device):
    if not device.properties.cluster_launch:
        pytest.skip("the device has no clusters")


@pytest.fixture
def other_gpu(gpu):
    others = [d for d in core.Device.get_all_devices() if d is not gpu and d.arch == gpu.arch]
    if not others:
        pytest.skip("there is no second such GPU")
    return others[0]


def test_a_config_keeps_three_sizes():
    with pytest.raises(td.LaunchError, match="needs grid= and block="):
        LaunchConfig(2, 64)
    config = LaunchConfig(np.int32(2), (1, 2), [3, 4, 5])
    assert (config.grid, config.cluster, config.block) == ((2, 1, 1), (1, 2, 1), (3, 4, 5))
    assert (config.shmem_size, config.is_cooperative, ONE.cluster) == (0, False, None)
    same = LaunchConfig(grid=(2, 1), cluster=(1, 2, 1), block=(3, 4, 5), shmem_size=0)
    assert config == same == pickle.loads(pickle.dumps(config)) != ONE
    assert hash(config) == hash(same)
    assert eval(repr(config)) == config


@pytest.mark.parametrize(
    "field, value",
    [
        ("grid", None),
        ("grid", 0),
        ("grid", 2.0),
        ("block", (1, 1, 1, 1)),
        ("block", ()),
        ("cluster", (2, -1)),
        ("shmem_size", -1),
        ("cluster_scheduling_policy_preference", "wide"),
    ],
)
def test_a_bad_config_is_refused(field, value):
    with pytest.raises(ValueError):
        LaunchConfig(**{"grid": 1, "block": 1, field: value})
    config = LaunchConfig(grid=1, block=1)
    with pytest.raises(ValueError):
        setattr(config, field, value)
    assert config == ONE


def test_what_is_no_config_or_kernel_is_refused(stream):
    with pytest.raises(TypeError, match="LaunchConfig"):
        launch(stream, (1, 1), td.jit(lambda: None))
    with pytest.raises(TypeError, match="Kernel"):
        launch(stream, ONE, print)


def test_a_python_kernel(device):
    @td.jit
    def count(out):
        out[td.grid(1)] += td.gridDim.x

    out, config = td.zeros(12, np.int64), LaunchConfig(grid=2, block=4)
    with device.create_stream() as stream:
        device.sync()
        launch(stream, config, count, out)
        launch(stream, config, count, out)
        config.grid = 3
        launch(stream, config, count, out)
        stream.sync()
    assert out.copy_to_host().tolist() == [7] * 8 + [3] * 4
    with pytest.raises(RuntimeError, match="closed"):
        launch(stream, config, count, out)


def test_a_python_kernel_has_attributes_and_occupancy(device):
    @td.jit
    def rotate(x):
        staged = td.shared.array(64, td.float32)
        staged[td.threadIdx.x] = x[td.threadIdx.x]
        td.syncthreads()
        x[td.threadIdx.x] = staged[td.threadIdx.x - 1]

    rotate[1, 64](td.zeros(64, np.float32))
    assert rotate.attributes[device].shared_size_bytes == 256
    resident = rotate.occupancy.max_active_blocks_per_multiprocessor
    grid, block = rotate.occupancy.max_potential_block_size(0, 64)
    assert grid == resident(block, 0) * device.properties.multiprocessor_count > 0
    size = rotate.occupancy.available_dynamic_shared_memory_per_block(1, 64)
    assert (resident(64, size), resident(64, size + 1)) == (1, 0)


def test_arrays_views_and_addresses(code, stream, rng):
    a, b = rng.random((2, 100), np.float32)
    inputs, out = td.to_device(np.stack([a, b])), td.zeros(100, np.float32)
    address, _ = out.__cuda_array_interface__["data"]
    config = LaunchConfig(grid=2, block=64)
    launch(stream, config, code.get_kernel("add"), inputs[0], inputs[1], address, 100)
    assert_array_equal(out.copy_to_host(), a + b)


def test_device_and_pinned_buffers(gpu, code):
    stream, add = gpu.create_stream(), code.get_kernel(b"add")
    pinned, memory = core.LegacyPinnedMemoryResource().allocate(32), gpu.allocate(32, stream=stream)
    items = np.from_dlpack(pinned).view(np.float32)
    items[:] = range(8)
    config = LaunchConfig(grid=1, block=8)
    launch(stream, config, add, pinned, pinned, memory, 8)
    launch(stream, config, add, memory, memory, pinned, 8)
    stream.sync()
    assert items.tolist() == list(range(0, 32, 4))


@pytest.mark.parametrize(
    "c_type, value, expected",
    [
        ("bool", True, np.True_),
        ("bool", np.True_, np.True_),
        ("char", -128, np.int8(-128)),
        ("short", np.float16(1.5), np.float16(1.5)),
        ("int", -5, np.int32(-5)),
        ("int", 2**32 - 1, np.uint32(2**32 - 1)),
        ("int", np.int32(3), np.int32(3)),
        ("int", ctypes.c_int(-9), np.int32(-9)),
        ("long long", -(2**40), np.int64(-(2**40))),
        ("long long", ctypes.c_void_p(77), np.uint64(77)),
        ("float", np.float32(0.1), np.float32(0.1)),
        ("float", ctypes.c_float(0.1), np.float32(0.1)),
        ("double", 0.1, np.float64(0.1)),
        ("Pair", 1 + 2j, np.complex128(1 + 2j)),
        ("Pair", np.array((3, 4), "f8,f8")[()], np.complex128(3 + 4j)),
    ],
    ids=lambda x: x if isinstance(x, str) else type(x).__name__,
)
def test_scalars(code, stream, c_type, value, expected):
    out = td.zeros(1, expected.dtype)
    launch(stream, ONE, code.get_kernel(f"store<{c_type}>"), out, value)
    assert out.copy_to_host()[0] == expected


def test_the_layout_of_arguments(code, stream):
    mixed, out = code.get_kernel("mixed"), td.zeros(1, np.float64)
    assert mixed.num_arguments == 4
    assert mixed.arguments_info == [(0, 1), (16, 16), (32, 2), (40, 8)]
    assert code.get_kernel("nothing").arguments_info == []
    launch(stream, ONE, code.get_kernel("nothing"))
    launch(stream, ONE, mixed, 1, 20 + 300j, 4000, out)
    assert out.copy_to_host()[0] == 4321


def test_bad_arguments_queue_nothing(gpu, code, stream):
    store, out = code.get_kernel("store<int>"), td.zeros(1, np.int32)
    buffer, closed = gpu.allocate(4, stream=stream), gpu.allocate(4, stream=stream)
    closed.close()
    with core.Device("cpu") as cpu:
        on_cpu = td.zeros(1, np.int32), cpu.allocate(4, stream=None)
    for error, text, arguments in [
        (TypeError, "takes 2 arguments, not 1", [out]),
        (TypeError, "takes 2 arguments, not 3", [out, 1, 1]),
        (TypeError, "argument 2 of .* 4 bytes, and the int64 8", [out, np.int64(1)]),
        (TypeError, "4 bytes, and the int8 1", [out, np.int8(1)]),
        (TypeError, "4 bytes, and the Buffer 8", [out, buffer]),
        (TypeError, "np.float32", [out, 1.0]),
        (TypeError, "the int 4294967296", [out, 2**32]),
        (TypeError, "the int -2147483649", [out, -(2**31) - 1]),
        (TypeError, "not str", [out, "1"]),
        (TypeError, "argument 1 of .* not ndarray", [np.zeros(1, np.int32), 1]),
        (TypeError, "not NoneType", [None, 1]),
        (RuntimeError, "closed", [closed, 1]),
        (td.LaunchError, "memory is on native:cpu", [on_cpu[0], 1]),
        (td.LaunchError, "memory is on native:cpu", [on_cpu[1], 1]),
    ]:
        with pytest.raises(error, match=text):
            launch(stream, ONE, store, *arguments)
    with pytest.raises(td.UnsupportedError, match="cannot load cubin"):
        launch(cpu.default_stream, ONE, store, on_cpu[0], 1)
    assert out.copy_to_host()[0] == 0


def test_the_shape_and_hints_reach_the_kernel(code, stream):
    out = td.zeros(6, np.uint32)
    config = LaunchConfig(
        grid=(2, 3, 1),
        block=(4, 1, 5),
        is_cooperative=True,
        cluster_scheduling_policy_preference="SPREAD",
        priority=-1,
    )
    launch(stream, config, code.get_kernel("shape"), out)
    assert out.copy_to_host().tolist() == [2, 3, 1, 4, 1, 5]


def test_a_shape_that_cannot_run_is_refused(gpu, code, stream):
    reverse, x = code.get_kernel("reverse"), td.zeros(256, np.int32)
    most = gpu.properties.max_shared_memory_per_block_optin
    for text, fields in [
        ("limit of 128", {"block": 129}),
        ("y size is 65536", {"grid": (1, 65536)}),
        (f"{most + 512} bytes of shared memory", {"shmem_size": most}),
        ("cooperative", {"grid": 1 << 20, "is_cooperative": True}),
        ("priority", {"priority": 1000}),
    ]:
        with pytest.raises(td.LaunchError, match=text):
            launch(stream, LaunchConfig(**{"grid": 1, "block": 1} | fields), reverse, x, 1)


def test_all_shared_memory_needs_no_opt_in(code, stream):
    reverse, x = code.get_kernel("reverse"), td.to_device(np.arange(64, dtype=np.int32))
    size = reverse.attributes.max_dynamic_shared_size_bytes
    launch(stream, LaunchConfig(grid=1, block=64, shmem_size=size), reverse, x, size // 4 // 64)
    assert size > 48 << 10 and x.copy_to_host().tolist() == list(range(126, -1, -2))


def test_the_grid_counts_clusters(code, stream, clusters):
    ranks, out = code.get_kernel("ranks"), td.zeros(12, np.int32)
    config = LaunchConfig(grid=3, cluster=4, block=1)
    launch(stream, config, ranks, out)
    assert out.copy_to_host().tolist() == [0, 1, 2, 3] * 3
    assert 4 <= ranks.occupancy.max_potential_cluster_size(config, stream=stream) <= 16
    larger = LaunchConfig(grid=1, cluster=8, block=1)
    many, few = (ranks.occupancy.max_active_clusters(c, stream=stream) for c in (config, larger))
    assert many > few > 0


def test_a_cluster_that_the_code_fixes(code, stream, clusters):
    pairs = code.get_kernel("pairs")
    assert pairs.attributes.required_cluster_width == 2
    assert pairs.occupancy.max_potential_cluster_size(ONE, stream=stream) == 2
    for config in LaunchConfig(grid=4, block=1), LaunchConfig(grid=2, cluster=2, block=1):
        launch(stream, config, pairs, out := td.zeros(4, np.int32))
        assert out.copy_to_host().tolist() == [0, 1, 0, 1]
    for config in LaunchConfig(grid=3, block=1), LaunchConfig(grid=1, cluster=4, block=1):
        with pytest.raises(td.LaunchError, match=r"clusters of \(2, 1, 1\)"):
            launch(stream, config, pairs, out)


def test_attributes(gpu, code):
    attributes = code.get_kernel("reverse").attributes
    assert (attributes.max_threads_per_block, attributes.shared_size_bytes) == (128, 512)
    assert attributes.binary_version == int(gpu.arch) and attributes.cache_mode_ca is False
    with core.Device("cpu"):
        assert attributes[gpu].num_regs == attributes[gpu.device_id].num_regs > 0
        with pytest.raises(td.UnsupportedError):
            attributes.num_regs
    with pytest.raises(AttributeError):
        attributes.num_regs = 1


@pytest.mark.parametrize("name, shared, limit", [("add", 0, 0), ("reverse", 20_000, 100)])
def test_occupancy_agrees_with_the_driver(gpu, code, name, shared, limit):
    from treadle.backends.cuda.driver import check, cu

    kernel = code.get_kernel(name)
    with gpu._backend.context:
        best = check(cu.cuOccupancyMaxPotentialBlockSize(kernel.handle, 0, shared, limit))
    assert kernel.occupancy.max_potential_block_size(shared, limit) == best
    assert kernel.occupancy.max_potential_block_size(lambda size: shared, limit) == best


def test_available_shared_memory_is_the_most_that_fits(code):
    occupancy = code.get_kernel("reverse").occupancy
    size = occupancy.available_dynamic_shared_memory_per_block(3, 64)
    assert occupancy.max_active_blocks_per_multiprocessor(64, size) == 3
    assert occupancy.max_active_blocks_per_multiprocessor(64, size + 1) == 2
    assert occupancy.max_active_blocks_per_multiprocessor(129, 0) == 0
    for action in (
        lambda: occupancy.available_dynamic_shared_memory_per_block(1000, 64),
        lambda: occupancy.max_active_blocks_per_multiprocessor(0, 0),
        lambda: occupancy.max_potential_block_size(1 << 40, 0),
    ):
        with pytest.raises(ValueError):
            action()


def test_ptx_and_a_pickled_kernel(gpu, stream):
    code, out = ObjectCode.from_ptx(PTX), td.zeros(1, np.int32)
    assert len({code.get_kernel("seven"), code.get_kernel("seven")}) == 1
    launch(stream, ONE, pickle.loads(pickle.dumps(code.get_kernel("seven"))), out)
    assert out.copy_to_host()[0] == 7


@pytest.mark.parametrize("target", ["ptx", "ltoir"])
def test_linked_code(gpu, stream, target):
    sources = (
        "extern __device__ int twice(int);"
        "template <int N> __global__ void call(int* x) { *x = twice(N); }",
        "__device__ int twice(int x) { return 2 * x; }",
    )
    options = {"lineinfo": True, "link_time_optimization": target == "ltoir"}
    pieces = [
        Program(source, "c++", options | {"relocatable_device_code": True}).compile(target, names)
        for source, names in zip(sources, [["call<21>"], []])
    ]
    kernel = Linker(*pieces, options=options).link("cubin").get_kernel("call<21>")
    launch(stream, ONE, kernel, out := td.zeros(1, np.int32))
    assert out.copy_to_host()[0] == 42


def test_code_that_cannot_load_says_why(gpu, code):
    elsewhere = "sm_75" if gpu.compute_capability.major != 7 else "sm_90"
    other = Program(SOURCE, "c++", {"arch": elsewhere, "lineinfo": True}).compile("cubin")
    for error, text, bad in [
        (CUDAError, "no kernel named 'missing'", code),
        (CUDAError, f'arch="sm_{gpu.arch}"', other),
        (CUDAError, "line 7", ObjectCode.from_ptx(PTX.replace(b"ld.param.u64 ", b"@@ "))),
        (CUDAError, "update the driver", ObjectCode.from_ptx(PTX.replace(b"7.0", b"9.9"))),
        (ValueError, "cut short", ObjectCode.from_cubin(code.code[:500])),
        (td.UnsupportedError, "link it", ObjectCode.from_ltoir(b"x")),
    ]:
        with pytest.raises(error, match=text):
            bad.get_kernel("missing")


def test_dropped_code_outlives_its_launches(gpu, stream):
    out = td.zeros(1, np.int32)
    kernel = ObjectCode.from_ptx(PTX).get_kernel("seven")
    launch(stream, LaunchConfig(grid=1, block=1), kernel, out)
    del kernel
    gc.collect()
    assert out.copy_to_host()[0] == 7


def test_one_kernel_and_config_serve_two_gpus(gpu, other_gpu, code):
    store = code.get_kernel("store<int>")
    with other_gpu:
        there = td.zeros(2, np.int32)
    here = td.zeros(2, np.int32)
    for i in range(2):
        launch(gpu.default_stream, ONE, store, here[i:], 1 + i)
        launch(other_gpu.default_stream, ONE, store, there[i:], 3 + i)
    assert (here.copy_to_host().tolist(), there.copy_to_host().tolist()) == ([1, 2], [3, 4])
    for memory in there, other_gpu.allocate(4, stream=None):
        with pytest.raises(td.LaunchError, match=f"memory is on {other_gpu.filter_string}"):
            launch(gpu.default_stream, ONE, store, memory, 0)
    launch(core.LEGACY_DEFAULT_STREAM, ONE, store, here, 5)
    with other_gpu:
        launch(core.LEGACY_DEFAULT_STREAM, ONE, store, there, 6)
    assert (here.copy_to_host()[0], there.copy_to_host()[0]) == (5, 6)


@pytest.mark.parametrize("is_default_stream", [True, False])
def test_another_librarys_context_stays_current(gpu, code, is_default_stream):
    from cuda.bindings import driver as cu

    from treadle.backends.cuda.driver import check

    add, total = code.get_kernel("add"), td.to_device(np.ones(1, np.float32))
    stream = gpu.default_stream if is_default_stream else gpu.create_stream()
    gpu.sync()
    launch(stream, ONE, add, total, total, total, 1)
    parameters = [None] if cu.CUDA_VERSION >= 13000 else []
    foreign = check(cu.cuCtxCreate(*parameters, 0, gpu.id))
    try:
        for _ in range(2):
            launch(stream, ONE, add, total, total, total, 1)
            assert int(check(cu.cuCtxGetCurrent())) == int(foreign)
    finally:
        check(cu.cuCtxDestroy(foreign))
    launch(stream, ONE, add, total, total, total, 1)
    gpu.sync()
    assert total.copy_to_host()[0] == 16


def test_threads_keep_their_arguments_apart(gpu, code, in_threads, frequent_thread_switches):
    store, out = code.get_kernel("store<int>"), td.zeros((8, 50), np.int32)

    def fill(thread):
        for i in range(50):
            launch(gpu.default_stream, ONE, store, out[thread, i:], 50 * thread + i)

    in_threads(8, fill)
    assert_array_equal(out.copy_to_host().ravel(), np.arange(400))


def test_exit_is_silent(gpu, run_script):
    result = run_script(f"""
        from treadle.core import Device, LaunchConfig, ObjectCode, launch
        device = Device({gpu.filter_string!r})
        device.set_current()
        stream, config = device.create_stream(), LaunchConfig(grid=1, block=1)
        kernel = ObjectCode.from_ptx({PTX!r}).get_kernel("seven")
        launch(stream, config, kernel, device.allocate(4, stream=stream))
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_drivers_pointer_is_an_address(device, cu, needs_nvrtc):
    source = 'extern "C" __global__ void seven(int* p) { *p = 7; }'
    kernel = td.core.Program(source, "c++", {"lineinfo": True}).compile("cubin").get_kernel("seven")
    buffer = device.allocate(4)
    launch(None, LaunchConfig(grid=1, block=1), kernel, cu.CUdeviceptr(buffer.handle))
    assert td.from_dlpack(buffer).view(np.int32).tolist() == [7]
