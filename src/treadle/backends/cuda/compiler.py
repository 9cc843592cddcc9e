"""Turns a program into PTX or a cubin, through the disk cache. It needs NVRTC, but no GPU."""

from __future__ import annotations

import re

from treadle.backends.c.printer import Printed
from treadle.backends.cuda import emitter, nvrtc
from treadle.compiler import disk_cache, ir
from treadle.compiler.cache import counters
from treadle.errors import CompileError, UnsupportedError

MAX_PARAMETER_WORDS = 4092
"""A launch passes 32,764 bytes, of which the hidden parameter takes 24."""


def source_for(program: ir.Program, arch: str) -> Printed:
    """CUDA C++ for an architecture such as "sm_90", if that can run the program."""
    if not (match := re.fullmatch(r"sm_([0-9]{2,3})[af]?", arch)):
        raise ValueError(f"an architecture is written like 'sm_90', not {arch!r}")
    feature, least = ("clusters", 90) if program.cluster != (1, 1, 1) else ("kernels", 70)
    if int(match[1]) < least:
        raise UnsupportedError(f"{feature} need sm_{least} or later, not {arch}: use a newer GPU")
    if (words := len(program.params)) > MAX_PARAMETER_WORDS:
        message = f"arguments and captures take {words} words, over CUDA's {MAX_PARAMETER_WORDS}"
        raise CompileError(message, program.root.span, hint="pass many numbers as an array")
    return emitter.emit(program)


def options_for(source: Printed, arch: str) -> tuple[str, ...]:
    """NVRTC's options. Line tables let profilers show the Python source, and `-minimal` spares it
    the declarations of textures and of the device runtime."""
    fusing = f"-fmad={source.fuses}".lower()
    return f"-arch={arch}", "-std=c++17", "-lineinfo", "-minimal", "-w", fusing


def cache_key(source: Printed, arch: str, target: str) -> str:
    return _key(source.text, options_for(source, arch), target)


def _key(text: str, options: tuple[str, ...], target: str) -> str:
    return disk_cache.key_of(text, target, *options, f"NVRTC {nvrtc.version()}")


def build(source: Printed, arch: str, target: str) -> bytes:
    """The "cubin" or "ptx" of a source."""
    return build_text(source.text, source.symbol, options_for(source, arch), target)


def build_text(text: str, name: str, options: tuple[str, ...], target: str) -> bytes:
    key = _key(text, options, target)
    if code := disk_cache.load(key):
        counters.disk_hits += 1
        return code
    code = nvrtc.compile_source(text, f"{name}.cu", options, target).code
    disk_cache.store(key, code)
    counters.compilations += 1
    return code
