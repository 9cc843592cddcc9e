"""Builds OpenCL C for a device, through the disk cache.

This uses the class beneath `pyopencl.Program`, which has no cache, options or warnings of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from treadle.backends.opencl import driver
from treadle.backends.opencl.driver import cl
from treadle.compiler import disk_cache
from treadle.compiler.cache import counters
from treadle.errors import CompileError

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice


def cache_key(device: OpenCLDevice, text: str, options: Sequence[str]) -> str:
    return disk_cache.key_of(text, *options, device.identity)


def build(device: OpenCLDevice, text: str, options: Sequence[str]) -> Any:
    """The built program of a source that includes no file."""
    key = cache_key(device, text, options)
    if binary := disk_cache.load(key):
        with suppress(CompileError):  # A driver may change and keep its version.
            program = from_binary(device, binary, options)
            counters.disk_hits += 1
            return program
    program = from_source(device, text, options)
    counters.compilations += 1
    if binary := binary_of(program):
        disk_cache.store(key, binary)
    return program


def from_source(device: OpenCLDevice, text: str, options: Sequence[str]) -> Any:
    driver.refuse_after_fork()
    return _built(device, cl._cl._Program(device.cl_context, text), options)


def from_binary(device: OpenCLDevice, binary: bytes, options: Sequence[str]) -> Any:
    driver.refuse_after_fork()
    try:
        program = cl._cl._Program(device.cl_context, [device.cl_device], [binary])
    except cl.Error as error:
        raise CompileError(f"{device.hardware.name} cannot load this code: {error}") from None
    return _built(device, program, options)


def binary_of(program: Any) -> bytes:
    return bytes(program.get_info(cl.program_info.BINARIES)[0])


def log_of(device: OpenCLDevice, program: Any) -> str:
    return str(program.get_build_info(device.cl_device, cl.program_build_info.LOG)).strip()


def _built(device: OpenCLDevice, program: Any, options: Sequence[str]) -> Any:
    try:
        program._build(" ".join(options).encode(), [device.cl_device])
    except cl.Error as error:
        log = log_of(device, program) or error
        raise CompileError(
            f"the OpenCL compiler of {device.hardware.name} failed:\n{log}"
        ) from None
    return program
