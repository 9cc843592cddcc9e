"""The driver takes code without its length, so one that was cut short must never reach it."""

from __future__ import annotations

import struct

_ELF = struct.Struct("<32x2Q6x4H2x")  # Offsets of the two tables, then each one's size and count.
_FATBIN = struct.Struct("<6xHQ")  # The sizes of the header and of what follows it.


def check_whole(image: bytes) -> None:
    """Refuse a cubin or a fatbin that is shorter than its header says."""
    header = image[: _ELF.size].ljust(_ELF.size, b"\0")
    if image.startswith(b"\x7fELF"):
        segments, sections, *sizes = _ELF.unpack(header)
        needed = max(_ELF.size, segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3])
    elif image.startswith(b"\x50\xed\x55\xba"):
        needed = max(_FATBIN.size, sum(_FATBIN.unpack_from(header)))
    else:
        return
    if len(image) < needed:
        raise ValueError(f"the code is cut short: it has {len(image)} bytes of {needed}")
