"""Prefetches, discards and advice for a GPU's managed memory."""

from __future__ import annotations

import ctypes
import mmap
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from numpy.lib.array_utils import byte_bounds

from treadle.backends.cuda import discovery, lifetime
from treadle.backends.cuda.driver import check, cu
from treadle.backends.cuda.function import direct
from treadle.backends.cuda.pools import mem_advise, mem_location, placing
from treadle.backends.memory import Location, address_of, bytes_at
from treadle.backends.paging import Advice, Paging
from treadle.compiler.interruptions import cached_property
from treadle.errors import CUDAError

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice
    from treadle.backends.interface import Queue, View

_HOST: Location = ("host", 0)
_CPU, _NOWHERE = -1, -2
"""The driver's numbers for them among the GPUs."""
_KINDS = {1: "device", 2: "host", 3: "host_numa"}
_prefetch = getattr(cu, "cuMemPrefetchAsync_v2", cu.cuMemPrefetchAsync)  # As `mem_advise`.

_advised: set[int] = set()
"""The `id` of each allocation that has been advised."""


class CudaPaging(Paging):
    def __init__(self, device: CudaDevice) -> None:
        self._device = device

    def prefetch(self, queue: Queue, pages: View, location: Location) -> None:
        if pages.size:
            with self._device.context, placing(location):
                check(
                    _prefetch(
                        address_of(pages), pages.size, mem_location(location), 0, queue.handle
                    )
                )
            queue.note_work()

    def discard(self, queue: Any, views: Sequence[View]) -> None:
        if not (spans := list(filter(None, map(_whole_pages, views)))):
            return
        if queue is self._device.default_queue:  # The driver takes no batch in that stream.
            self._relay.wait_for(queue.record())
            self.discard(self._relay, views)
            queue.wait_for(self._relay.record())
            return
        starts = [cu.CUdeviceptr(span.start) for span in spans]
        sizes = list(map(len, spans))
        queue.enqueue(cu.cuMemDiscardBatchAsync, starts, sizes, len(spans), 0)

    def advise(
        self, pages: View, advice: Advice, is_on: bool, location: Location | None = None
    ) -> None:
        if pages.size:
            name = f"CU_MEM_ADVISE_{'SET' if is_on else 'UNSET'}_{advice.upper()}"
            code, place = getattr(cu.CUmem_advise, name), mem_location(location or _HOST)
            with self._device.context, placing(location):
                check(mem_advise(address_of(pages), pages.size, code, place))

    def withdraw_advice_with(self, allocation: View) -> None:
        if (key := id(allocation)) not in _advised:
            low, high = byte_bounds(allocation)
            pages = bytes_at(low, high - low, owner=None)
            reset = partial(self._reset, pages, self.location(pages, "preferred"))

            def on_drop() -> None:
                _advised.discard(key)
                lifetime.attempt(reset)

            _advised.add(key)
            weakref.finalize(allocation, on_drop).atexit = False

    def is_read_mostly(self, pages: View) -> bool:
        return self._ask(pages, "read_mostly") == [1]

    def location(
        self, pages: View, which: Literal["preferred", "last_prefetch"]
    ) -> Location | None:
        [code], [number] = (self._ask(pages, f"{which}_location_{part}") for part in ("type", "id"))
        if (kind := _KINDS.get(code)) is None:
            return None
        return _HOST if kind == "host" else (kind, number)

    def accessors(self, pages: View) -> list[Location]:
        numbers = self._ask(pages, "accessed_by", len(discovery.gpus()) + 1)
        return [_HOST if n == _CPU else ("device", n) for n in numbers if n != _NOWHERE]

    @cached_property
    def _relay(self) -> Queue:
        return self._device.create_queue(is_blocking=False)

    def _reset(self, pages: View, preferred: Location | None) -> None:
        with suppress(CUDAError):  # If this was postponed, the pages may have been freed.
            self.advise(pages, "read_mostly", False)
            self.advise(pages, "preferred_location", preferred is not None, preferred)
            for location in (_HOST, *(("device", gpu.ordinal) for gpu in discovery.gpus())):
                self.advise(pages, "accessed_by", False, location)

    def _ask(self, pages: View, name: str, count: int = 1) -> list[int]:
        values = (ctypes.c_int32 * count)(*[_NOWHERE] * count)
        if pages.size:
            attribute = getattr(cu.CUmem_range_attribute, f"CU_MEM_RANGE_ATTRIBUTE_{name.upper()}")
            size = ctypes.c_size_t
            with self._device.context:  # Directly, as not all bindings can read a NUMA node.
                status = direct("cuMemRangeGetAttribute")(
                    values,
                    size(ctypes.sizeof(values)),
                    int(attribute),
                    ctypes.c_void_p(address_of(pages)),
                    size(pages.size),
                )
            check((status,))
        return list(values)


def _whole_pages(view: View) -> range:
    """The addresses in those pages that hold no bytes but the view's."""
    low, page = address_of(view), mmap.PAGESIZE
    return range(low + -low % page, (low + view.size) // page * page)
