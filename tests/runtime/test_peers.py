"""One device's use of another's memory."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.runtime.guest import add, filled, read
from tests.runtime.holding import hold_briefly
from treadle.core import DeviceMemoryResource, LaunchConfig, Program, launch

SOURCE = 'extern "C" __global__ void move(char* a, char* b) { a[threadIdx.x] = b[threadIdx.x]; }'


@pytest.fixture
def peer(device):
    for other in td.get_devices():
        if other is not device and other.can_access_peer(device):
            yield other
            other.sync()
            DeviceMemoryResource(device).peer_accessible_by = []
            return
    pytest.skip("no other device can use this one's memory")


def test_a_pool_starts_with_no_peers(device):
    pool = DeviceMemoryResource(device, {})
    peers = pool.peer_accessible_by
    peers.add(device)
    assert peers == set() and device not in peers and "nonsense" not in peers
    for other in td.get_devices():
        if not other.can_access_peer(device):
            with pytest.raises(td.UnsupportedError, match="peer access"):
                peers.add(other)
    with pytest.raises(TypeError, match="collection of devices"):
        pool.peer_accessible_by = 1
    pool.close()
    with pytest.raises(RuntimeError, match="closed"):
        len(peers)


def test_the_set_is_live(device, peer):
    pool, twin = DeviceMemoryResource(device), DeviceMemoryResource(device)
    peers = twin.peer_accessible_by
    pool.peer_accessible_by = [peer.device_id, device]
    assert list(peers) == [peer] and peer.device_id in peers and peers | {1.5} == {peer, 1.5}
    pool.peer_accessible_by -= {peer}
    assert not peers
    pool.peer_accessible_by ^= {peer.device_id}
    pool.peer_accessible_by &= {peer.filter_string}
    assert peers == {peer}
    peers.clear()
    pool.peer_accessible_by |= {peer}
    assert peers.pop() is peer and not pool.peer_accessible_by


@pytest.mark.parametrize("options", [None, {}])
def test_a_peer_uses_buffers_while_it_has_access(device, peer, needs_nvrtc, options):
    pool, stream = DeviceMemoryResource(device, options), peer.create_stream()
    with peer:
        kernel = Program(SOURCE, "c++", {"lineinfo": True}).compile("cubin").get_kernel("move")
        target = filled(peer.memory_resource, 0)

    def move(source):
        hold_briefly(stream)
        launch(stream, LaunchConfig(grid=1, block=8), kernel, target, source)

    buffer = filled(pool, 1)
    with pytest.raises(td.LaunchError, match="the memory is on"):
        move(buffer)
    pool.peer_accessible_by.add(peer)
    move(filled(pool, 2))  # It is freed behind the peer's work.
    assert (read(filled(pool, 3)), read(target)) == ({3}, {2})
    buffer.fill(4, stream=stream)
    move(buffer)
    pool.peer_accessible_by.discard(peer)  # And so is access taken away.
    assert read(target) == {4}
    with pytest.raises(td.LaunchError, match="the memory is on"):
        move(buffer)


def test_a_python_kernel_takes_a_peers_array(device, peer):
    items = td.to_device(np.arange(4))
    device.memory_resource.peer_accessible_by = [peer]
    add[1, 3, peer.default_stream](items[1:], 10)
    device.memory_resource.peer_accessible_by = []
    assert items.tolist() == [0, 11, 12, 13]
    with pytest.raises(td.LaunchError, match="another device"):
        add[1, 3, peer.default_stream](items[1:], 10)


@pytest.mark.parametrize("is_granted", [False, True])
def test_copies_between_peers_avoid_the_host(device, peer, is_granted, monkeypatch):
    device.memory_resource.peer_accessible_by = [peer] * is_granted
    host = np.arange(24, dtype=np.int32).reshape(4, 6)
    source, buffer = td.to_device(host), filled(device.memory_resource, 5)
    with peer:
        plain, strided, wide = td.zeros((4, 6), "i4"), td.zeros((6, 8), "i4"), td.zeros((3, 6))
        landing = filled(peer.memory_resource, 0)
    with monkeypatch.context() as patch:
        patch.setattr(type(device.default_stream._queue), "download", None)
        plain[...], strided[:, ::2], wide[...] = source, source.T, source[1]
        plain[:0] = source[:0]
        landing.copy_from(buffer, stream=peer.default_stream)
    assert_array_equal(plain.copy_to_host(), host)
    assert_array_equal(strided.copy_to_host()[:, ::2], host.T)
    assert_array_equal(wide.copy_to_host(), [host[1]] * 3)
    assert read(landing) == {5} and not strided.copy_to_host()[:, 1::2].any()
