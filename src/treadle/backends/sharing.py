"""What a back end provides for sharing with other processes, and the lending of a pool's memory."""

from __future__ import annotations

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from treadle.backends.interface import Marker, Queue, View
from treadle.backends.ledger import Entry, Hold, Ledger
from treadle.backends.memory import Kind, Pool, PoolOptions, address_of
from treadle.backends.pooling import Block
from treadle.backends.processes import Handle, own_finalizer
from treadle.backends.signals import Record
from treadle.compiler.cache import at_fork

RECALLS = 4
"""An allocation asks after so many overdue buffers, which is enough to keep their number down."""

overdue: deque[Callable[[], object]] = deque()
"""Each tries again to free what its exporter has dropped and another process still held."""
inheritable: weakref.WeakSet[SharedPool] = weakref.WeakSet()
"""The pools whose buffers a forked child can go on using."""
_bequests: dict[int, list[tuple[Ledger, _Loan, Hold]]] = {}
"""What each thread that is forking holds for its child."""


class Ticket(NamedTuple):
    """What another process needs to find a buffer in its pool."""

    place: bytes
    size: int
    entry: Entry


class Sharing(ABC):
    """How one device shares memory and events."""

    @abstractmethod
    def create_pool(self, kind: Kind, options: PoolOptions) -> SharedPool:
        """A new pool that other processes can open."""

    @abstractmethod
    def open_pool(self, kind: Kind, handle: Handle, ledger: Ledger | None) -> SharedPool:
        """Another process's pool. Without its ledger, the exporter may reuse what is imported."""

    @abstractmethod
    def create_marker(self, is_blocking: bool) -> tuple[Marker, bytes]:
        """A marker to go with a `Signal`, and the name by which other processes open it."""

    @abstractmethod
    def open_marker(self, name: bytes, is_blocking: bool) -> Marker:
        """This process's marker for another's event."""

    @abstractmethod
    def wait_for(self, queue: Queue, marker: Marker, record: Record) -> None:
        """Hold a queue back until a record is done. Its loss is an error of the queue's work."""


class SharedPool(ABC):
    """A pool as one process sees it. Its creator allocates and exports, and any process imports."""

    def __init__(self, pool: Pool, handle: Handle, ledger: Ledger | None, is_mapped: bool) -> None:
        self.pool = pool
        self.handle = handle
        self.ledger = ledger
        self._creator = None if is_mapped else os.getpid()
        self._tickets: dict[int, Ticket] = {}
        self._addresses: dict[Entry, int] = {}
        self._allocations: weakref.WeakValueDictionary[int, _Loan] = weakref.WeakValueDictionary()
        self._imports: weakref.WeakValueDictionary[Entry, _Loan] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()

    @property
    def is_mapped(self) -> bool:
        """Whether the pool is another process's."""
        return self._creator != os.getpid()

    def allocate(self, size: int, queue: Queue) -> View:
        """Bytes that go back to the pool once no process uses them."""
        recall(RECALLS)
        try:
            memory = self.pool.allocate(size, queue)
        except MemoryError:
            recall()
            memory = self.pool.allocate(size, queue)
        address, keeper = address_of(memory), own_finalizer(partial(self._take_back, memory))
        loan = self._allocations[address] = _Loan(Block(address, keeper), size)
        return self.pool.memory.view_at(address, size, loan)

    def export(self, address: int, size: int) -> Ticket:
        """The ticket of bytes that `allocate` gave."""
        assert self.ledger
        with self._lock:
            if address not in self._tickets:
                if self.is_mapped:
                    raise RuntimeError("a forked child cannot export this buffer")
                ticket = Ticket(self._locate(address), size, self.ledger.open())
                self._tickets[address], self._addresses[ticket.entry] = ticket, address
            return self._tickets[address]

    def import_(self, ticket: Ticket) -> View:
        """The bytes of a ticket of this pool, which may have come home to their exporter."""
        with self._lock:
            if (found := self._imports.get(ticket.entry)) is None:
                found = self._imports[ticket.entry] = _Loan(self._hold(ticket), ticket.size)
        return self.pool.memory.view_at(found.address, ticket.size, found)

    @abstractmethod
    def _locate(self, address: int) -> bytes:
        """Where an allocation is, in terms that hold in every process."""

    @abstractmethod
    def _attach(self, ticket: Ticket, hold: object) -> Block:
        """Map another process's allocation, and keep `hold` until it has been unmapped."""

    def _hold(self, ticket: Ticket) -> Block:
        hold = None
        if ledger := self.ledger:
            hold = own_finalizer(partial(ledger.release, ledger.hold(ticket.entry)))
        if self.is_mapped:
            return self._attach(ticket, hold)
        return Block(self._addresses[ticket.entry], hold)

    def _bequeath(self) -> Iterator[tuple[Ledger, _Loan, Hold]]:
        """Hold each buffer that this process uses, for a child that is about to inherit it."""
        if not (ledger := self.ledger):
            return
        with self._lock:
            loans = self._imports.copy()
        for entry, loan in loans.items():
            with suppress(RuntimeError):
                yield ledger, loan, ledger.hold(entry)
        for reference in self._allocations.valuerefs():
            if own := reference():
                with suppress(RuntimeError, MemoryError):
                    yield ledger, own, ledger.hold(self.export(own.address, own.size).entry)

    def _take_back(self, memory: View) -> None:
        """Let `memory` be dropped, unless a process holds it."""
        if self.ledger and (ticket := self._tickets.get(address := address_of(memory))):
            if self.ledger.try_close(ticket.entry):
                del self._tickets[address], self._addresses[ticket.entry]
            else:
                overdue.append(partial(self._take_back, memory))


class _Loan:
    """A buffer that this process uses. An imported one is mapped once, however often it arrives."""

    def __init__(self, block: Block, size: int) -> None:
        self.address, self.size, self.owners = block.address, size, [block.owner]


def recall(count: int | None = None) -> None:
    """Free what is overdue and has been given up, asking after all or at most `count`."""
    for _ in range(min(count or len(overdue), len(overdue))):
        try:
            retry = overdue.popleft()
        except IndexError:  # Another thread took the last.
            return
        retry()


def _before_fork() -> None:
    _bequests[threading.get_ident()] = [b for pool in inheritable.copy() for b in pool._bequeath()]


def _after_fork_in_child() -> None:
    overdue.clear()
    for pool in inheritable:
        pool._lock = threading.RLock()
    for ledger, loan, hold in _bequests.get(threading.get_ident(), ()):
        loan.owners.append(own_finalizer(partial(ledger.release, ledger.take_over(hold))))
    _bequests.clear()


at_fork(
    before=_before_fork,
    after_in_parent=lambda: _bequests.pop(threading.get_ident(), None),
    after_in_child=_after_fork_in_child,
)
