"""The devices that may use another's pool."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableSet, Set
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from treadle.core.device import Device, device_of
from treadle.errors import UnsupportedError

if TYPE_CHECKING:
    from treadle.core.pools import DeviceMemoryResource

Peer: TypeAlias = Device | int | str


class PeerSet(MutableSet[Device]):
    """A live set, which takes whatever names a device. The pool's own device is never in it.

    Each change is one call to the driver, since that remaps all of the pool's memory.
    """

    __slots__ = ("_resource",)

    def __init__(self, resource: DeviceMemoryResource) -> None:
        self._resource = resource

    def add(self, value: Peer) -> None:
        """Let a device use the pool's memory, both present and future."""
        self.update([value])

    def discard(self, value: Peer) -> None:
        """Take a device's access away, once the work that it has now is done."""
        self.difference_update([value])

    def clear(self) -> None:
        """Take every device's access away."""
        self._assign(())

    def update(self, *others: Iterable[Peer]) -> None:
        """Add several devices."""
        self._assign(set(self).union(*map(_devices, others)))

    def difference_update(self, *others: Iterable[Peer]) -> None:
        """Discard several devices."""
        self._assign(set(self).difference(*map(_devices, others)))

    def intersection_update(self, *others: Iterable[Peer]) -> None:
        """Keep only the devices that are in all of `others`."""
        self._assign(set(self).intersection(*map(_devices, others)))

    def symmetric_difference_update(self, other: Iterable[Peer]) -> None:
        """Add those of `other` that are absent, and discard the rest of them."""
        self._assign(set(self) ^ _devices(other))

    def __ior__(self, other: Set[Any]) -> Self:  # type: ignore[misc]
        self.update(other)
        return self

    def __isub__(self, other: Set[Any]) -> Self:
        self.difference_update(other)
        return self

    def __iand__(self, other: Set[Any]) -> Self:
        self.intersection_update(other)
        return self

    def __ixor__(self, other: Set[Any]) -> Self:  # type: ignore[misc]
        self.symmetric_difference_update(other)
        return self

    def __contains__(self, value: object) -> bool:
        return any(value in (peer, peer.device_id, peer._label) for peer in self)

    def __iter__(self) -> Iterator[Device]:
        return iter(sorted(map(device_of, self._resource._pool.peers), key=int))

    def __len__(self) -> int:
        return len(self._resource._pool.peers)

    def __repr__(self) -> str:
        return f"<peers {{{', '.join(peer._label for peer in self)}}}>"

    @classmethod
    def _from_iterable(cls, it: Iterable[Any]) -> set[Any]:
        return set(it)

    def _assign(self, peers: Iterable[Peer]) -> None:
        pool, home = self._resource._pool, self._resource.device
        wanted = _devices(peers) - {home}
        for peer in wanted:
            if not peer.can_access_peer(home):
                raise UnsupportedError(f"peer access: {peer!r} cannot use the memory of {home!r}")
        if (backends := frozenset(peer._backend for peer in wanted)) != pool.peers:
            pool.set_peers(backends)


def _devices(peers: Iterable[Peer]) -> set[Device]:
    if isinstance(peers, str) or not isinstance(peers, Iterable):
        raise TypeError(f"expected a collection of devices, not {peers!r}")
    return set(map(Device, peers))
