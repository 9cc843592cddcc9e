"""The cores that the process may use, the caches and memory that they share, and pinning to them.

Only Linux tells the topology and pins threads. Elsewhere cores are only counted.
"""

from __future__ import annotations

import glob
import itertools
import os
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, NamedTuple, TypeAlias

from treadle.backends.facts import DOMAINS

Cores: TypeAlias = tuple[int, ...]
"""The system's number for the core of each compute unit. With more units than cores, they recur."""

ROOT = "/sys/devices/system"


class Cache(NamedTuple):
    level: int
    size: int
    line_size: int
    sharers: str
    """The system's list of the cores that share it, which serves as its name."""


def usable_cores(count: int) -> Cores:
    """The cores of so many compute units, with those that share the most side by side."""
    allowed = sorted(_affinity()) or range(os.cpu_count() or 1)
    cores = list(itertools.islice(itertools.cycle(allowed), count))
    firsts: dict[int, list[int]] = {core: [] for core in cores}
    for group in itertools.chain(*groups(tuple(firsts)).values()):
        for core in group:
            firsts[core].append(group[0])
    return tuple(sorted(cores, key=lambda core: (firsts[core], core)))


def groups(cores: Cores) -> dict[str, list[Cores]]:
    """For each domain that the system tells of, the largest first: the cores that share one."""
    places = {core: _domains(core) for core in set(cores)}
    found = {}
    for domain in DOMAINS:
        if all(domain in place for place in places.values()):
            names = dict.fromkeys(places[core][domain] for core in cores)
            found[domain] = [tuple(c for c in cores if places[c][domain] == n) for n in names]
    return found


def data_caches(core: int) -> list[Cache]:
    """The nearest first."""
    caches = []
    for folder in glob.glob(f"{ROOT}/cpu/cpu{core}/cache/index*"):
        kind, level, size, line, sharers = (
            _read(f"{folder}/{name}")
            for name in ("type", "level", "size", "coherency_line_size", "shared_cpu_list")
        )
        if kind in ("Data", "Unified") and level and sharers:
            kibibytes = int(size.removesuffix("K") or 0)
            caches.append(Cache(int(level), kibibytes << 10, int(line or 0), sharers))
    return sorted(caches)


def pin_thread(cores: Iterable[int]) -> None:
    """Keep the calling thread, and those that it starts, on some cores if the system allows it."""
    try:
        os.sched_setaffinity(0, cores)
    except (AttributeError, OSError):  # The system may since have taken the cores away.
        return


def pinned(function: Callable[..., None], cores: Sequence[int]) -> Callable[..., None]:
    """A function that moves its caller to some cores for the length of each call."""
    wanted = set(cores)

    def call(*arguments: Any) -> None:
        if (before := _affinity()) == wanted:
            return function(*arguments)
        try:
            pin_thread(wanted)
            return function(*arguments)
        finally:
            pin_thread(before)

    return call


def _affinity() -> Set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def _domains(core: int) -> dict[str, str]:
    """A name for the NUMA node and for each cache that a core uses."""
    names = {f"L{cache.level}_cache": cache.sharers for cache in data_caches(core)}
    if nodes := glob.glob(f"{ROOT}/cpu/cpu{core}/node[0-9]*"):
        names["numa"] = os.path.basename(nodes[0])
    return names


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8") as file:
            return file.read().strip()
    except OSError:
        return ""
