"""Names machine code for Linux's `perf`, which looks for a process's own in /tmp/perf-PID.map."""

from __future__ import annotations

import os
import struct
import warnings
from collections.abc import Iterator, Mapping

from treadle.compiler.cache import at_fork

_SECTION = struct.Struct("<4xI16xQQI20x")  # ELF's: type, offset, size, linked section.
_SYMBOL = struct.Struct("<IB3xQQ")  # ELF's: name, type, offset, size.
_SYMBOL_TABLE, _FUNCTION = 2, 2

_lines: list[str] = []
_kept: list[object] = []


def is_wanted() -> bool:
    """`perf record` gives the first to what it starts. The second is Python's own switch."""
    asked = os.environ.get("PYTHONPERFSUPPORT", "") not in ("", "0")
    return asked or "PERF_BUILDID_DIR" in os.environ


def announce(name: str, code: bytes, addresses: Mapping[str, int], owner: object) -> None:
    """List the functions of loaded object code, given where some of its symbols are."""
    if not code.startswith(b"\x7fELF\x02\x01"):
        return
    functions = list(_functions(code))
    start = next(addresses[symbol] - at for symbol, at, _ in functions if symbol in addresses)
    label = name if name.isprintable() else ascii(name)[1:-1]
    lines = [
        f"{start + at:x} {size:x} treadle::{label}{'' if symbol == 'kernel' else f'::{symbol}'}\n"
        for symbol, at, size in functions
    ]
    _kept.append(owner)  # A line cannot be taken back, so no other code may get these addresses.
    _lines.extend(lines)
    _write(lines)


def _functions(code: bytes) -> Iterator[tuple[str, int, int]]:
    """The name, offset and size of each. All are in one section."""
    first, count = struct.unpack_from("<40xQ12xH", code)
    sections = list(_SECTION.iter_unpack(code[first : first + count * _SECTION.size]))
    _, offset, length, link = next(s for s in sections if s[0] == _SYMBOL_TABLE)
    names = code[sections[link][1] :]
    for name, kind, at, size in _SYMBOL.iter_unpack(code[offset : offset + length]):
        if kind & 15 == _FUNCTION and size:
            yield names[name : names.index(0, name)].decode(), at, size


def _write(lines: list[str]) -> None:
    if not lines:
        return
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW  # Python may write there too.
    try:
        with open(os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600), "wb") as file:
            file.write("".join(lines).encode())
    except OSError as error:
        warnings.warn(f"perf will not know the kernels' names: {error}", stacklevel=1)


at_fork(after_in_child=lambda: _write(_lines))
