"""Launches with host arrays, on a device that cannot reach them."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle.backends.code import Configured
from treadle.backends.interface import HostArray, Queue, Submit, View
from treadle.backends.memory import address_of, bytes_at
from treadle.backends.strides import overlapping
from treadle.core.storage import Storage

_ALIGNMENT = 16
"""A copy is as aligned, or misaligned, as the array that the kernel was compiled for."""


def staging_submitter(
    queue: Queue, kernel: Configured, written: Collection[int], always_waits: bool
) -> Submit:
    """It copies host arrays in, launches, waits, and copies out those at positions `written`."""
    submitter = cache(partial(queue.submitter, kernel))
    return partial(_launch, queue, submitter, written, always_waits)


def _launch(
    queue: Queue,
    submitter: Callable[[bool], Submit],
    written: Collection[int],
    always_waits: bool,
    arguments: tuple[Any, ...],
) -> None:
    backend, words = queue.device, list(arguments)
    hosts = {n: array for n, array in enumerate(arguments) if isinstance(array, np.ndarray)}
    views = {
        n: view for n, array in hosts.items() if (view := backend.memory.mapped(array)) is not None
    }
    copies: dict[int, View] = {}
    # Arrays that alias must still do so.
    for start, end, group in overlapping({n: _bounds(hosts[n]) for n in hosts.keys() - views}):
        lead = start % _ALIGNMENT
        memory = backend.memory.allocate(lead + end - start, queue)
        queue.upload(memory[lead:], bytes_at(start, end - start, hosts), wait=False)
        for n in group:
            host, offset = hosts[n], lead + address_of(hosts[n]) - start
            copies[n] = type(memory)(host.shape, host.dtype, memory, offset, host.strides)
    for n, view in (views | copies).items():
        words[n] = Storage(view, backend)._descriptor

    def copy_out() -> None:
        for n in copies.keys() & written:
            queue.fetch(hosts[n].view(np.ndarray), copies[n])

    try:
        submitter(always_waits or bool(hosts))(tuple(words))
    except Exception:  # As on the CPU, what a failed kernel wrote can be seen.
        copy_out()
        raise
    copy_out()


def _bounds(array: HostArray) -> tuple[int, int]:
    return byte_bounds(array) if array.size else (address_of(array),) * 2
