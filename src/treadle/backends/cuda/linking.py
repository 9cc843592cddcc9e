"""nvJitLink, which links device code and assembles PTX with no driver and no GPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from treadle.backends.cuda import images, toolkit
from treadle.errors import CUDAError


class Linked(NamedTuple):
    """What the linker made and said."""

    code: bytes = b""
    info_log: str = ""
    error_log: str = ""
    failure: str = ""
    """The status of a link that made nothing."""


def link(inputs: Iterable[tuple[bytes, str, str]], options: Sequence[str], target: str) -> Linked:
    """Link inputs, each its code, format and name, to "cubin" or "ptx"."""
    linker = toolkit.load("nvjitlink")
    try:
        handle = linker.create(len(options), list(options))
    except linker.nvJitLinkError as error:
        major, minor = linker.version()
        raise CUDAError(
            f"nvJitLink {major}.{minor} refuses {' '.join(options)}: {error}. If it does not know "
            f"the architecture, run {toolkit.INSTALL}"
        ) from None
    code, failure = b"", ""
    try:
        try:
            for image, kind, name in inputs:
                images.check_whole(image)
                data = image + b"\0" if kind == "ptx" else image
                kind_code = getattr(linker.InputType, kind.upper())
                linker.add_data(handle, kind_code, data, len(data), name)
            linker.complete(handle)
            code = toolkit.output(linker, handle, f"linked_{target}")
        except linker.nvJitLinkError as error:
            failure = str(error)
        info_log, error_log = (
            toolkit.text_of(toolkit.output(linker, handle, log))
            for log in ("info_log", "error_log")
        )
    finally:
        linker.destroy(handle)
    return Linked(code.rstrip(b"\0") if target == "ptx" else code, info_log, error_log, failure)
