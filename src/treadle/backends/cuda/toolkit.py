"""Loads NVIDIA's compilers and linker, which need no driver, or says how to install them."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any

from treadle.compiler.interruptions import uninterrupted
from treadle.errors import CUDAError

INSTALL = 'pip install ".[cuda]" in treadle\'s source folder (".[cuda12]" for a CUDA 12 driver)'

# Each tool's name, a call that makes the bindings load it, and what installs it.
_TOOLS = {
    "nvrtc": ("NVRTC", "nvrtcVersion", INSTALL),
    "nvjitlink": ("nvJitLink", "version", INSTALL),
    "nvvm": ("libNVVM", "version", f'{INSTALL}, and pip install "cuda-toolkit[nvvm]"'),
}


@cache
def load(tool: str) -> Any:
    """The module of `cuda.bindings` for a tool whose library is there."""
    title, probe, remedy = _TOOLS[tool]
    try:
        with uninterrupted():
            bindings = import_module(f"cuda.bindings.{tool}")
            getattr(bindings, probe)()
    except (ImportError, RuntimeError) as error:
        raise CUDAError(f"NVIDIA's {title} could not be loaded: run {remedy}") from error
    return bindings


def text_of(log: bytes | bytearray) -> str:
    """A tool's log, without the zero that ends it."""
    return log.rstrip(b"\0").decode(errors="replace")


def output(bindings: Any, handle: int, name: str) -> bytes:
    """A result or a log of nvJitLink or libNVVM, which both give its size first."""
    data = bytearray(getattr(bindings, f"get_{name}_size")(handle))
    if data:
        getattr(bindings, f"get_{name}")(handle, data)
    return bytes(data)
