"""Sharing on the CPU: a pool is one file in memory, and an event is only its signal."""

from __future__ import annotations

import os
import struct
from functools import partial
from typing import TYPE_CHECKING, Any

from treadle.backends.interface import Marker
from treadle.backends.ledger import Ledger
from treadle.backends.memory import Kind, PoolOptions, address_of
from treadle.backends.native.memory import pinned
from treadle.backends.pooling import Block, BlockPool
from treadle.backends.processes import Handle, SharedFile, own_finalizer
from treadle.backends.sharing import SharedPool, Sharing, Ticket, inheritable
from treadle.backends.signals import Record

if TYPE_CHECKING:
    from treadle.backends.native.device import NativeDevice

_MAGIC = b"treadle pool"
_HEADER = struct.Struct(f"{len(_MAGIC)}s16s")
"""What a pool's file starts with. The second field tells one pool from another."""
_PLACE = struct.Struct("16sQ")


class NativeSharing(Sharing):
    """The markers stay in their process, where they raise its kernels' errors."""

    def __init__(self, device: NativeDevice) -> None:
        self._device = device

    def create_pool(self, kind: Kind, options: PoolOptions) -> SharedPool:
        file = SharedFile()
        header = file.map(file.extend(_HEADER.size), _HEADER.size)
        _HEADER.pack_into(header.data, 0, _MAGIC, os.urandom(16))
        return FilePool(_Arena(self._device, file, kind), options, Ledger(), is_mapped=False)

    def open_pool(self, kind: Kind, handle: Handle, ledger: Ledger | None) -> SharedPool:
        arena = _Arena(self._device, SharedFile(handle), kind)
        return FilePool(arena, PoolOptions(), ledger, is_mapped=True)

    def create_marker(self, is_blocking: bool) -> tuple[Marker, bytes]:
        return self.open_marker(b"", is_blocking), b""

    def open_marker(self, name: bytes, is_blocking: bool) -> Marker:
        return self._device.create_marker(False, is_blocking)

    def wait_for(self, queue: Any, marker: Marker, record: Record) -> None:
        queue.hold_until(record.poll)


class _Arena:
    """Cuts a file into blocks. A freed one loses its pages, and its place waits for reuse."""

    def __init__(self, device: NativeDevice, file: SharedFile, kind: Kind) -> None:
        try:
            magic, self.identity = _HEADER.unpack(file.map(0, _HEADER.size).data)
        except (OSError, ValueError):
            magic = None
        if magic != _MAGIC:
            raise ValueError("the handle is not that of a pool of the CPU")
        self.memory = device.memory
        self.file = file
        self.offsets: dict[int, int] = {}
        self._is_pinned = kind == "pinned"
        self._holes: dict[int, list[int]] = {}

    def reserve(self, size: int, wants_zeros: bool) -> Block:
        try:
            offset = self._holes[size].pop()
        except LookupError:
            offset = self.file.extend(size)
        else:
            try:
                self.file.commit(offset, size)
            except MemoryError:
                self._holes[size].append(offset)
                raise
        block = self.block_at(offset, size)
        self.offsets[block.address] = offset
        freer = own_finalizer(partial(self._free, block.address, size))
        return block._replace(owner=(block.owner, freer))

    def block_at(self, offset: int, size: int) -> Block:
        mapped = self.file.map(offset, size)
        block = Block(address_of(mapped), mapped)
        return pinned(block, size) if self._is_pinned else block

    def _free(self, address: int, size: int) -> None:
        offset = self.offsets.pop(address)
        self.file.discard(offset, size)
        self._holes.setdefault(size, []).append(offset)


class FilePool(SharedPool):
    """A buffer's place is its offset in the file."""

    def __init__(
        self, arena: _Arena, options: PoolOptions, ledger: Ledger | None, is_mapped: bool
    ) -> None:
        pool = arena.memory.watch(BlockPool(arena.memory, arena.reserve, options))
        super().__init__(pool, arena.file.handle, ledger, is_mapped)
        self._arena = arena
        inheritable.add(self)

    def _locate(self, address: int) -> bytes:
        return _PLACE.pack(self._arena.identity, self._arena.offsets[address])

    def _attach(self, ticket: Ticket, hold: object) -> Block:
        identity, offset = _PLACE.unpack(ticket.place)
        if identity != self._arena.identity:
            raise ValueError("the descriptor is of another pool's buffer")
        block = self._arena.block_at(offset, ticket.size)
        return block._replace(owner=(block.owner, hold))
