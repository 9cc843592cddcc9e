import numpy as np
import pytest

import treadle as td
from treadle.core import Buffer


def contents(buffer):
    return td.from_dlpack(buffer).copy_to_host().tobytes()


@pytest.mark.parametrize(
    ("value", "pattern"),
    [(7, b"\7"), (b"ab", b"ab"), (np.float32(1.5), np.float32(1.5).tobytes())],
)
def test_fill_and_copy(device, value, pattern):
    stream = device.create_stream()
    first, third = device.allocate(12, stream=stream), device.allocate(12, stream=stream)
    first.fill(value, stream=stream)
    second = first.copy_to(stream=stream)
    first.close()
    third.copy_from(second, stream=stream)
    assert contents(third) == pattern * (12 // len(pattern))
    assert third.handle != second.handle
    assert (third.size, third.device_id) == (12, device.device_id)


def test_bad_requests(device):
    buffer = device.allocate(6)
    for value, error in [(256, OverflowError), (-1, OverflowError), (1.5, TypeError)]:
        with pytest.raises(error):
            buffer.fill(value, stream=0)
    for pattern in (b"", b"abc", b"abcd"):
        with pytest.raises(ValueError, match="1, 2 or 4 bytes"):
            buffer.fill(pattern, stream=0)
    with pytest.raises(ValueError, match=r"6 bytes.* 5 bytes"):
        buffer.copy_to(device.allocate(5), stream=0)
    with pytest.raises(TypeError, match="expected a Buffer"):
        buffer.copy_from(b"abcdef", stream=0)
    with pytest.raises(ValueError, match="-1 bytes"):
        device.allocate(-1)
    with pytest.raises(MemoryError):
        device.allocate(1 << 60)


def test_a_closed_buffer_is_refused_but_its_views_live_on(device):
    with device.allocate(4) as buffer:
        buffer.fill(9, stream=0)
        view = td.from_dlpack(buffer)
    buffer.close()
    assert buffer.is_closed
    assert view.tolist() == [9] * 4
    with pytest.raises(RuntimeError, match="the buffer is closed"):
        buffer.fill(0, stream=0)
    for use in (lambda: buffer.handle, lambda: device.allocate(4).copy_from(buffer, stream=0)):
        with pytest.raises(RuntimeError, match="the buffer is closed"):
            use()


def test_an_empty_buffer(device):
    for buffer in (device.allocate(0), Buffer.from_handle(0, 0)):
        buffer.fill(b"ab", stream=0)
        assert (buffer.copy_to(stream=0).size, buffer.device) == (0, device)


def test_a_buffer_over_part_of_another(device):
    whole = device.allocate(8)
    whole.fill(0, stream=0)
    head, tail = (Buffer.from_handle(whole.handle + at, 5, owner=whole) for at in (0, 3))
    assert (tail.owner, tail.memory_resource, tail.device_id) == (whole, None, device.device_id)
    assert tail.is_host_accessible == whole.is_host_accessible
    head.fill(1, stream=0)
    tail.copy_from(head, stream=0)
    head.close()
    assert contents(whole) == b"\1" * 8


@pytest.mark.parametrize("make", [np.empty, td.pinned_array, td.managed_array])
def test_a_buffer_over_host_memory(device, make):
    host, stream = make(4, np.uint8), device.create_stream()
    buffer = Buffer.from_handle(host.ctypes.data, 4, owner=host)
    assert buffer.is_host_accessible
    source = device.allocate(4, stream=stream)
    source.fill(7, stream=stream)
    source.copy_to(buffer, stream=stream)
    stream.sync()
    assert host.tolist() == [7] * 4


def test_bad_handles(device):
    buffer = device.allocate(4)
    for arguments, error, message in [
        ((buffer.handle, 4, device.memory_resource, buffer), ValueError, "not both"),
        ((buffer.handle, 4, "pool"), TypeError, "must be a MemoryResource"),
        ((buffer.handle, -4), ValueError, "-4 bytes"),
        ((0, 4), ValueError, "null address"),
        ((-1, 4), ValueError, "not an address"),
        (("0x10", 4), TypeError, "not str"),
    ]:
        with pytest.raises(error, match=message):
            Buffer.from_handle(*arguments)
    with pytest.raises(TypeError, match="not None"):
        buffer.set_deallocation_stream(None)
    with pytest.raises(RuntimeError, match="from_handle"):
        Buffer()


def test_buffers_over_the_same_bytes_are_equal(device):
    buffer = device.allocate(8)
    alias, part = (td.core.Buffer.from_handle(buffer.handle, size) for size in (8, 4))
    assert len({buffer, alias}) == 1 and buffer != part
    alias.close()
    assert alias == alias != buffer


def test_wrapping_host_memory_on_the_cpu_starts_no_driver(run_script):
    result = run_script("""
        import sys
        import numpy as np
        from treadle.core import Buffer, Device

        Device("cpu").set_current()
        host = np.zeros(4)
        assert Buffer.from_handle(host.ctypes.data, 32).device is Device()
        assert "cuda.bindings.driver" not in sys.modules
    """)
    assert (result.returncode, result.stderr) == (0, "")
