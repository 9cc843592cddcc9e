"""Compiled code kept between processes. Whatever goes wrong with the folder is a cache miss.

An entry is a file that holds a checksum and then the data. Entries are spread over 16 folders by
their first digit and each folder is bounded on its own, so a store scans a sixteenth of the cache.
"""

from __future__ import annotations

import os
import re
import stat
from _blake2 import blake2s  # What hashlib exports, without the milliseconds of loading OpenSSL.
from contextlib import suppress
from typing import NamedTuple

from treadle.compiler.interruptions import uninterrupted

MAX_BYTES = 256 << 20

_SHARDS = 16
_DISK_BLOCK = 4096
_CHECKSUM_BYTES = 32
# An entry, or the draft of one that a killed process left behind.
_OWN_FILE = r"[0-9a-f]+\.treadle(\.[0-9a-f]+)?"


class Entry(NamedTuple):
    """A file of the cache."""

    last_use_ns: int
    size: int
    path: str


def folder() -> str:
    """Where the entries are: TREADLE_CACHE_DIR, or else the user's cache folder."""
    if chosen := os.environ.get("TREADLE_CACHE_DIR"):
        return os.path.expanduser(chosen)
    with uninterrupted():
        import platformdirs
    return platformdirs.user_cache_dir("treadle", appauthor=False)


def key_of(*parts: str) -> str:
    """A key for everything that decides an entry."""
    return blake2s("\0".join(parts).encode()).hexdigest()


def load(key: str) -> bytes | None:
    """The data stored for `key`, a hex digest, or None if it is absent or damaged."""
    path = _path(key)
    try:
        with open(path, "rb") as file:
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, data):
        return None
    with suppress(OSError):
        os.utime(path)  # Eviction goes by this time.
    return data


def store(key: str, data: bytes) -> None:
    """Keep `data` for `key`, a hex digest, if the folder can take it."""
    if _CHECKSUM_BYTES + len(data) > MAX_BYTES // _SHARDS:
        return
    path = _path(key)
    shard = os.path.dirname(path)
    draft = f"{path}.{os.urandom(8).hex()}"
    try:
        os.makedirs(shard, exist_ok=True)
        with open(draft, "xb") as file:
            file.write(_checksum(key, data) + data)
        os.replace(draft, path)
        _evict(shard)
    except OSError:
        with suppress(OSError):
            os.remove(draft)


def entries() -> list[Entry]:
    """The cache's own files. Unlike a compile, this raises if the folder cannot be read."""
    try:
        shards = set(os.listdir(folder())) & {f"{digit:x}" for digit in range(_SHARDS)}
    except FileNotFoundError:
        return []
    paths = (os.path.join(folder(), shard) for shard in sorted(shards))
    return [entry for path in filter(os.path.isdir, paths) for entry in _entries_in(path)]


def clear() -> list[Entry]:
    """Remove the cache's own files, and return them. Processes that use it just compile again."""
    found = entries()
    for entry in found:
        with suppress(FileNotFoundError):
            os.remove(entry.path)
    return found


def find_obstacle() -> str | None:
    """Why nothing can be stored, or None."""
    with uninterrupted():
        import tempfile
    try:
        os.makedirs(folder(), exist_ok=True)
        with tempfile.TemporaryFile(dir=folder(), buffering=0) as file:
            file.write(bytes(_DISK_BLOCK))
    except OSError as error:
        return error.strerror
    return None


def _path(key: str) -> str:
    return os.path.join(folder(), key[0], f"{key}.treadle")


def _checksum(key: str, data: bytes) -> bytes:
    return blake2s(f"{key}\n".encode() + data).digest()


def _entries_in(shard: str) -> list[Entry]:
    found = []
    for name in filter(re.compile(_OWN_FILE).fullmatch, os.listdir(shard)):
        path = os.path.join(shard, name)
        with suppress(OSError):  # Another process may be evicting.
            if stat.S_ISREG((status := os.lstat(path)).st_mode):
                found.append(Entry(status.st_mtime_ns, status.st_size, path))
    return found


def _evict(shard: str) -> None:
    """Delete the least recently used entries of a shard until it is within its bound."""
    room = MAX_BYTES // _SHARDS
    for _, size, path in sorted(_entries_in(shard), reverse=True):
        room -= max(size, _DISK_BLOCK)
        if room < 0:
            with suppress(OSError):
                os.remove(path)
