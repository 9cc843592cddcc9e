"""Launches with host arrays, on a device that cannot reach them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle.backends.code import Configured
from treadle.backends.interface import HostArray, Queue, View
from treadle.backends.memory import address_of, bytes_at
from treadle.core.storage import Storage

_ALIGNMENT = 16
"""A copy is as aligned, or misaligned, as the array that the kernel was compiled for."""


def launch_staged(
    queue: Queue,
    kernel: Configured,
    written: Collection[int],
    waits: bool,
    arguments: tuple[Any, ...],
) -> None:
    """Copy host arrays in, launch, wait, and copy out those at the positions `written`."""
    backend, words = queue.device, list(arguments)
    hosts = {n: array for n, array in enumerate(arguments) if isinstance(array, np.ndarray)}
    views = {
        n: view for n, array in hosts.items() if (view := backend.memory.mapped(array)) is not None
    }
    copies: dict[int, View] = {}
    for start, end, group in _overlapping({n: hosts[n] for n in hosts.keys() - views.keys()}):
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
        queue.submitter(kernel, waits or bool(hosts))(tuple(words))
    except Exception:  # As on the CPU, what a failed kernel wrote can be seen.
        copy_out()
        raise
    copy_out()


def _overlapping(arrays: dict[int, HostArray]) -> Iterator[tuple[int, int, list[int]]]:
    """Ranges of bytes, each with the arrays in it, so that arrays which alias still do."""
    start, end, group = 0, 0, list[int]()
    for (low, high), n in sorted((_bounds(array), n) for n, array in arrays.items()):
        if group and low >= end:
            yield start, end, group
            group = []
        start, end = (start, max(end, high)) if group else (low, high)
        group.append(n)
    if group:
        yield start, end, group


def _bounds(array: HostArray) -> tuple[int, int]:
    return byte_bounds(array) if array.size else (address_of(array),) * 2
