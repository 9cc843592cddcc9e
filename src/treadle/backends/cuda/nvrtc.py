"""NVRTC, which compiles CUDA C++ with no driver and no GPU."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle.backends.cuda import toolkit
from treadle.errors import NVRTCError

_ARCH_OPTION = re.compile(r"(?:-arch|--gpu-architecture)[= ]((?:sm|compute)_(\d+)\w*)")


class Compiled(NamedTuple):
    """What a compiler made and said."""

    code: bytes
    log: str
    lowered_names: dict[str, str]
    """The symbol of each name expression."""


def version() -> tuple[int, int]:
    """NVRTC's major and minor version."""
    major, minor = _call("Version")
    return major, minor


def compile_source(
    source: str,
    name: str,
    options: Sequence[str],
    target: str,
    name_expressions: Sequence[str] = (),
) -> Compiled:
    """Compile to "ptx", "cubin" or "ltoir". A refusal is an `NVRTCError` that holds the log."""
    nvrtc = toolkit.load("nvrtc")
    (program,) = _call("CreateProgram", source.encode(), name.encode(), 0, [], [])
    try:
        for expression in name_expressions:
            _call("AddNameExpression", program, expression.encode())
        flags = [option.encode() for option in options]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = toolkit.text_of(_output(program, "ProgramLog"))
        if status:
            _check_arch(options)
            raise NVRTCError(f"{name} did not compile ({status.name}):\n{log.rstrip()}")
        lowered_names = {
            expression: _call("GetLoweredName", program, expression.encode())[0].decode()
            for expression in name_expressions
        }
        code = _output(program, target.upper())
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return Compiled(code.rstrip(b"\0") if target == "ptx" else code, log, lowered_names)


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *values = getattr(toolkit.load("nvrtc"), f"nvrtc{name}")(*arguments)
    if status:
        raise NVRTCError(f"nvrtc{name} failed with {status.name}")
    return list(values)


def _output(program: Any, kind: str) -> bytes:
    (size,) = _call(f"Get{kind}Size", program)
    output = bytearray(size)
    if size:
        _call(f"Get{kind}", program, output)
    return bytes(output)


def _check_arch(options: Sequence[str]) -> None:
    (known,) = _call("GetSupportedArchs")
    for match in filter(None, map(_ARCH_OPTION.fullmatch, options)):
        if (number := int(match[2])) in known:
            continue
        major, minor = version()
        older = "older GPUs need CUDA 12's: pip install \".[cuda12]\" in treadle's source folder"
        newer = 'newer GPUs need a newer one: pip install --upgrade "cuda-toolkit[nvrtc,nvjitlink]"'
        raise NVRTCError(
            f"NVRTC {major}.{minor} does not know {match[1]}, only "
            f"{', '.join(f'sm_{arch}' for arch in known)}; {older if number < known[0] else newer}"
        )
