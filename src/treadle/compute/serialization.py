"""Algorithm objects as bytes, with their compiled code.

A blob is a heading, then deflated JSON: the algorithm's name, its fixed options, and its entries of
the disk cache. An entry's key covers all that decides it, so code that does not fit where the blob
is opened is never found, and the first call compiles its own.
"""

from __future__ import annotations

import base64
import json
import re
import zlib

from treadle import compute
from treadle.compiler import disk_cache
from treadle.compute.objects import Algorithm

FORMAT = 1
_HEADING = b"treadle algorithm "
_MAX_BYTES = 256 << 20


def serialize(algorithm: Algorithm) -> bytes:
    """An object from a `make_` function, as bytes for `deserialize`."""
    if not isinstance(algorithm, Algorithm):
        raise TypeError(f"serialize takes what a make_ function gave, not {algorithm!r}")
    entries = {key: disk_cache.load(key) for key in sorted(algorithm._cache_keys)}
    code = {key: base64.b64encode(data).decode() for key, data in entries.items() if data}
    contents = {"name": algorithm._name, "fixed": algorithm._fixed, "code": code}
    return b"%s%d\n%s" % (_HEADING, FORMAT, zlib.compress(json.dumps(contents).encode()))


def deserialize(blob: bytes) -> Algorithm:
    """The object that `serialize` was given. A blob holds machine code, so it must be trusted."""
    heading, _, packed = bytes(memoryview(blob)).partition(b"\n")
    if not (match := re.fullmatch(_HEADING + rb"([0-9]{1,9})", heading)):
        raise ValueError("the blob is not an algorithm that treadle serialized")
    if int(match[1]) > FORMAT:
        raise ValueError(f"the blob has format {int(match[1])}, which needs a newer treadle")
    try:
        inflater = zlib.decompressobj()
        contents = json.loads(inflater.decompress(packed, _MAX_BYTES))
        name, fixed = contents["name"], dict(contents["fixed"])
        code = {key: base64.b64decode(text) for key, text in contents["code"].items()}
        is_sound = inflater.eof and all(re.fullmatch("[0-9a-f]{64}", key) for key in code)
    except (zlib.error, ValueError, LookupError, TypeError, AttributeError):
        is_sound = False
    if not is_sound or f"make_{name}" not in compute.__all__:
        raise ValueError("the blob is damaged or cut short")
    for key, data in code.items():
        disk_cache.store(key, data)
    return Algorithm(name, fixed, frozenset(code))
