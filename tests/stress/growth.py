"""What a process holds while it is idle, and whether that grows."""

import ctypes
import gc
import sys
from typing import NamedTuple

import psutil

import treadle as td


class Holdings(NamedTuple):
    megabytes: int
    objects: int
    files: int
    threads: int

    def __str__(self):
        return "{:4} MB private, {:7} objects, {:2} files, {:2} threads".format(*self)


SLACK = Holdings(megabytes=16, objects=30_000, files=0, threads=0)
"""The caches are bounded, but hold larger kernels at one time than at another."""


def measure():
    gc.collect()
    td.Device().memory_resource.trim()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    process = psutil.Process()
    # Less the pages of files: NVRTC's and LLVM's code alone comes to 100 MB, a little at a time.
    memory = process.memory_info()
    resident = memory.rss - getattr(memory, "shared", 0) >> 20
    return Holdings(resident, sys.getallocatedblocks(), process.num_fds(), process.num_threads())


def grown(samples):
    """What stayed higher through the last quarter than it ever was in the first half."""
    early, late = samples[: len(samples) // 2], samples[len(samples) * 3 // 4 :]
    most, least = map(max, zip(*early, strict=True)), map(min, zip(*late, strict=True))
    return [
        f"{name} grew from {before} to {after}"
        for name, before, after, slack in zip(Holdings._fields, most, least, SLACK, strict=True)
        if after > before + slack
    ]
