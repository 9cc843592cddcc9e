"""The one registry of in-memory caches, each of them bounded, and the lock that compiles hold."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar, cast

K = TypeVar("K")
V = TypeVar("V")
F = TypeVar("F", bound=Callable[..., Any])

_registry: set[weakref.ref[Cache[Any, Any] | _Memo]] = set()
_clock = itertools.count()


class _Entry(Generic[K, V]):
    __slots__ = ("key", "last_use", "value")

    def __init__(self, key: K, value: V) -> None:
        self.key = key
        self.value = value
        self.last_use = next(_clock)


class Cache(Generic[K, V]):
    """A mapping that forgets the least recently used entries once it passes its capacity.

    Every step is one atomic dict operation, so there is no lock that a fork could inherit or a
    finalizer could deadlock on.
    """

    def __init__(self, name: str, capacity: int) -> None:
        self.name = name
        self.capacity = capacity
        self._entries: dict[K, _Entry[K, V]] = {}
        _registry.add(weakref.ref(self, _registry.discard))

    def get(self, key: K) -> V | None:
        """The value kept for `key`, or None."""
        entry = self._entries.get(key)
        if entry is None:
            return None
        entry.last_use = next(_clock)
        return entry.value

    def put(self, key: K, value: V) -> None:
        """Keep `value` for `key`."""
        self._entries[key] = _Entry(key, value)
        if len(self._entries) > self.capacity:
            # An eighth goes at once, which spreads the cost of the sort over many insertions.
            entries = sorted(self._entries.values(), key=attrgetter("last_use"), reverse=True)
            for entry in entries[self.capacity - self.capacity // 8 :]:
                self._entries.pop(entry.key, None)

    def clear(self) -> None:
        """Forget every entry."""
        self._entries.clear()

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<Cache {self.name!r}: {len(self)} of {self.capacity}>"


class _Memo:
    """Lets the registry count and clear a function's `lru_cache`."""

    def __init__(self, function: Any) -> None:
        self.clear, self._info = function.cache_clear, function.cache_info
        _registry.add(weakref.ref(self, _registry.discard))

    def __len__(self) -> int:
        return int(self._info().currsize)


def memoized(capacity: int) -> Callable[[F], F]:
    """`functools.lru_cache`, which is quicker than a `Cache`, in the registry."""

    def decorate(function: F) -> F:
        cached: Any = functools.lru_cache(capacity)(function)
        cached.memo = _Memo(cached)
        return cast(F, cached)

    return decorate


class Counters:
    """What this process has had to compile, and what the disk cache has spared it."""

    __slots__ = ("compilations", "disk_hits")

    def __init__(self) -> None:
        self.compilations = 0
        self.disk_hits = 0


class CacheInfo(NamedTuple):
    """The state of the caches."""

    compilations: int
    """Back-end compiles in this process."""
    disk_hits: int
    """Compiles that the disk cache spared."""
    entries: int
    """Entries in all the in-memory caches."""


def _caches() -> list[Cache[Any, Any] | _Memo]:
    return [cache for ref in _registry.copy() if (cache := ref()) is not None]


def clear_all_caches() -> None:
    """Empty every in-memory cache."""
    for cache in _caches():
        cache.clear()


def cache_info() -> CacheInfo:
    """Count this process's compilations, disk cache hits and cached entries."""
    return CacheInfo(counters.compilations, counters.disk_hits, sum(map(len, _caches())))


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, on the systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


counters = Counters()

# Held across a fork, so that no child inherits a compiler in the middle of its work.
compile_lock = threading.RLock()
at_fork(
    before=compile_lock.acquire,
    after_in_parent=compile_lock.release,
    after_in_child=compile_lock.release,
)
