"""PyTorch, CuPy and JAX. A test is skipped where its library is absent, or lacks the device."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.runtime.sharing import (
    N,
    address,
    copy,
    described,
    fill_slowly,
    has_cuda_interface,
    require_capsules,
    require_cuda_interface,
    warm_up,
)
from treadle.core.utils import StridedMemoryView

DTYPES = ["bool", "uint8", "int16", "int32", "float16", "float32", "complex64"]


@pytest.fixture
def torch(device):
    torch = pytest.importorskip("torch")
    if has_cuda_interface() and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    place = torch.device("cuda", device.id) if has_cuda_interface() else torch.device("cpu")
    with torch.cuda.device(device.id if has_cuda_interface() else -1):
        yield SimpleNamespace(
            module=torch,
            put=lambda host: torch.tensor(host, device=place),
            get=lambda tensor: tensor.cpu().numpy(),
            address=lambda tensor: tensor.data_ptr(),
            from_dlpack=torch.from_dlpack,
            from_interface=lambda array: torch.as_tensor(array, device=place),
            new_stream=torch.cuda.Stream,
            adopt_stream=lambda stream: torch.cuda.ExternalStream(stream.handle),
            on=torch.cuda.stream,
        )


@pytest.fixture
def cupy(device):
    require_cuda_interface()
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Device(device.id):
        yield SimpleNamespace(
            module=cupy,
            put=cupy.array,
            get=cupy.asnumpy,
            address=lambda array: array.data.ptr,
            from_dlpack=cupy.from_dlpack,
            from_interface=cupy.asarray,
            new_stream=lambda: cupy.cuda.Stream(non_blocking=True),
            adopt_stream=lambda stream: cupy.cuda.Stream.from_external(stream),
            on=lambda stream: stream,
        )


@pytest.fixture
def jax(device, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or it takes 75% of the GPU.
    jax = pytest.importorskip("jax")
    try:
        place = jax.devices("cuda")[device.id] if has_cuda_interface() else jax.devices("cpu")[0]
    except RuntimeError:
        pytest.skip("this JAX has no CUDA")
    return SimpleNamespace(
        module=jax,
        put=lambda host: jax.device_put(host, place),
        get=np.asarray,
        address=lambda array: array.unsafe_buffer_pointer(),
        from_dlpack=jax.numpy.from_dlpack,
    )


@pytest.fixture(params=["torch", "cupy", "jax"])
def library(request, device):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["torch", "cupy"])
def mutable(request, device):
    return request.getfixturevalue(request.param)


@pytest.fixture
def streamed(device, mutable):
    """A library that has streams, with every kernel of these tests loaded."""
    require_cuda_interface()
    warm_up()
    array = mutable.put(np.zeros(N, np.int32))
    array += 8
    device.sync()
    return mutable


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_pass_both_ways_without_a_copy(device, library, dtype):
    require_capsules()
    host = np.arange(12).reshape(3, 4).astype(dtype)
    theirs = library.put(host)
    imported = td.from_dlpack(theirs)
    assert (address(imported), imported.device) == (library.address(theirs), device)
    assert_array_equal(imported.copy_to_host(), host, strict=True)
    ours = td.to_device(host)
    exported = library.from_dlpack(ours)
    assert library.address(exported) == address(ours)
    del ours
    assert_array_equal(library.get(exported), host, strict=True)


def test_an_empty_array_comes_in(library):
    assert td.from_dlpack(library.put(np.zeros((0, 3), np.float32))).shape == (0, 3)


def test_a_kernel_reads_their_arrays(library):
    seen = td.zeros(N, td.int32)
    copy[1, N](library.put(np.arange(N, dtype=np.int32)), seen)
    assert seen.tolist() == list(range(N))


def test_a_kernel_writes_their_strided_arrays(mutable):
    array = mutable.put(np.zeros((N, 3), np.int32))
    fill_slowly[1, N](array[:, 1], 8)
    assert mutable.get(array).tolist() == [[0, 8, 0]] * N


def test_they_write_our_strided_arrays(mutable):
    require_capsules()
    array = td.zeros((2, 3), td.int32)
    mutable.from_dlpack(array.T[1:])[0] += 5
    assert array.tolist() == [[0, 5, 0]] * 2


def test_they_see_a_slow_kernels_work(device, library):
    require_capsules()
    array = td.zeros(N, td.int32)
    library.get(library.from_dlpack(td.zeros(N, td.int32)))  # Their first use is slow.
    device.sync()
    fill_slowly[1, N, device.create_stream()](array, 8)
    assert_array_equal(library.get(library.from_dlpack(array)), 8)


def test_a_strided_view_of_their_arrays(device, library):
    array = library.put(np.zeros((2, 3), np.float32))
    stream = device.create_stream()
    view = StridedMemoryView.from_any_interface(array, stream.handle)
    assert (view.ptr, view.strides, view.dtype) == (library.address(array), (3, 1), np.float32)
    assert view.device_id == (device.device_id if has_cuda_interface() else -1)


# Streams


@pytest.mark.parametrize("protocol", ["from_dlpack", "from_interface"])
def test_their_stream_waits_for_ours(device, streamed, protocol):
    if protocol == "from_interface" and streamed.module.__name__ == "torch":
        theirs = streamed.module.cuda.default_stream()  # It may not read the interface's stream.
    else:
        theirs = streamed.new_stream()
    array = td.zeros(N, td.int32)
    device.sync()
    fill_slowly[1, N, device.create_stream()](array, 8)
    with streamed.on(theirs):
        shared = getattr(streamed, protocol)(
            array if protocol == "from_dlpack" else described(array)
        )
        assert streamed.address(shared) == address(array)
        assert_array_equal(streamed.get(shared), 8)


@pytest.mark.parametrize("is_default", [True, False])
def test_our_stream_waits_for_theirs(device, streamed, is_default):
    theirs = streamed.new_stream()
    ours = device.default_stream if is_default else device.create_stream()
    array, scratch, seen = streamed.put(np.zeros(N, np.int32)), *td.zeros((2, N), td.int32)
    device.sync()
    for total in (8, 16):
        with streamed.on(theirs):
            fill_slowly[1, N, device.create_stream(theirs)](scratch, 0)
            array += 8
            copy[1, N, ours](array, seen)
        assert_array_equal(seen.copy_to_host(stream=ours), total)


@pytest.mark.parametrize("maker", ["they", "we"])
def test_one_stream_serves_both(device, streamed, maker):
    if maker == "they":
        ours = device.create_stream(theirs := streamed.new_stream())
    else:
        theirs = streamed.adopt_stream(ours := device.create_stream())
    array = streamed.put(np.zeros(N, np.int32))
    device.sync()
    with streamed.on(theirs), td.use_stream(ours):
        fill_slowly[1, N](array, 8)
        array += 8
        assert_array_equal(streamed.get(array), 16)


def test_their_memory_is_not_reused_while_a_kernel_needs_it(device, streamed):
    stream, scratch, seen = device.create_stream(), *td.zeros((2, N), td.int32)
    array = streamed.put(np.full(N, 3, np.int32))
    device.sync()
    fill_slowly[1, N, stream](scratch, 0)
    copy[1, N, stream](array, seen)
    del array
    successors = [streamed.put(np.full(N, 9, np.int32)) for _ in range(8)]
    assert_array_equal(seen.copy_to_host(stream=stream), 3)


def test_their_cuda_array_interface(streamed):
    array = streamed.put(np.arange(6, dtype=np.int32).reshape(2, 3))
    assert td.as_cuda_array(described(array.T)).tolist() == [[0, 3], [1, 4], [2, 5]]


# What is particular to each


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda t: t.requires_grad_(), BufferError, r"requires grad.*detach\(\)"),
        (lambda t: t.bfloat16(), TypeError, "bfloat16 is not supported"),
        (lambda t: (t * 1j).conj(), BufferError, "resolve_conj"),
        (lambda t: (t * 1j).conj().imag, BufferError, "resolve_neg"),
        (lambda t: t.to_sparse(), BufferError, "sparse"),
        (lambda t: t.to("meta"), BufferError, "meta"),
    ],
)
def test_tensors_that_cannot_be_shared(torch, change, error, message):
    tensor = change(torch.put(np.ones(N, np.float32)))
    with pytest.raises(error, match=message):
        td.from_dlpack(tensor)
    with pytest.raises((error, td.TreadleError), match=message):
        copy[1, N](tensor, td.zeros(N, td.float32))


def test_a_subclass_of_tensor_goes_by_its_own_methods(torch):
    weights = torch.module.nn.Parameter(torch.put(np.zeros(N, np.float32)), requires_grad=False)
    fill_slowly[1, N](weights, 8)
    assert_array_equal(torch.get(weights), 8)


def test_an_import_outlives_a_change_to_the_tensor(torch):
    tensor = torch.put(np.arange(6))
    array = td.from_dlpack(tensor)
    tensor.unsqueeze_(0)
    del tensor
    torch.put(np.zeros(6, np.int64))
    assert array.tolist() == list(range(6))


def test_a_pinned_tensor_is_a_host_array(torch):
    require_cuda_interface()
    tensor = torch.module.zeros(N, dtype=torch.module.int32, device="cpu").pin_memory()
    fill_slowly[1, N](tensor, 8)
    assert_array_equal(tensor.numpy(), 8)
    assert StridedMemoryView.from_dlpack(tensor, -1).is_device_accessible


def test_cupys_reversed_and_managed_arrays(device, cupy):
    assert td.from_dlpack(cupy.put(np.arange(4))[::-1]).tolist() == [3, 2, 1, 0]
    managed = cupy.module.ndarray(N, np.int32, cupy.module.cuda.malloc_managed(4 * N))
    fill_slowly[1, N](managed, 8)
    assert_array_equal(cupy.get(managed), 8)


def test_jax_arrays_are_read_only(jax):
    array = jax.put(np.zeros(N, np.int32))
    assert not td.from_dlpack(array).flags["WRITEABLE"]
    with pytest.raises(ValueError, match="read-only"):
        fill_slowly[1, N](array, 8)


def test_a_kernel_waits_for_jax(device, jax):
    warm_up()
    step = lambda _, x: x * 3 + 1
    work = jax.module.jit(lambda x: jax.module.lax.fori_loop(0, 100, step, x)[:: x.size // N])
    start, stream, seen = (
        np.arange(N << 15, dtype=np.int32),
        device.create_stream(),
        td.zeros(N, "i4"),
    )
    expected, operand = jax.get(work(jax.put(start))), jax.put(start)
    work(jax.put(start + 1)).block_until_ready()  # Leaves other numbers in the memory.
    device.sync()
    copy[1, N, stream](work(operand), seen)
    assert_array_equal(seen.copy_to_host(stream=stream), expected)
