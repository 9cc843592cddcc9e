"""A user's OpenCL C: its object code, and its kernels on a device.

Object code is a line of JSON and then the driver's binary. The line lists each kernel's parameters,
which a driver need only tell for a program that it built from source.
"""

from __future__ import annotations

import json
import re
import struct
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.backends.geometry import Geometry
from treadle.backends.interface import Submit
from treadle.backends.loading import Entry, Library, ParamInfo
from treadle.backends.opencl import building, driver
from treadle.backends.opencl.arguments import out_of_reach
from treadle.backends.opencl.driver import cl
from treadle.backends.opencl.function import Config, OpenCLFunction
from treadle.backends.opencl.inheritance import inherited
from treadle.errors import ArgumentError, LaunchError, TreadleError, UnsupportedError

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice
    from treadle.backends.opencl.queue import OpenCLQueue

FORMAT = 1
"""Users store object code in pickles, so every earlier format must go on working."""

_POINTER_SIZE = struct.calcsize("P")
_SIZES = {"char": 1, "short": 2, "half": 2, "int": 4, "float": 4, "long": 8, "double": 8}
_BUILT_IN = re.compile(rf"u?({'|'.join(_SIZES)})(2|3|4|8|16)?")
_OPAQUE = re.compile(r"image\w+_t|sampler_t|queue_t")


def compile_source(device: OpenCLDevice, text: str, options: Sequence[str]) -> tuple[bytes, str]:
    """Object code, and the compiler's log. A parameter is "buffer", "local", or a scalar's size."""
    program = building.from_source(device, text, [*options, "-cl-kernel-arg-info"])
    names = filter(None, program.get_info(cl.program_info.KERNEL_NAMES).split(";"))
    kernels = {name: _types_of(cl.Kernel(program, name)) for name in names}
    types = {type_ for types in kernels.values() for type_ in types} - {"buffer", "local"}
    sizes = _sizes_of(device, text, options, types)
    header = {
        "format": FORMAT,
        "driver": device.identity,
        "kernels": {name: [sizes.get(t, t) for t in types] for name, types in kernels.items()},
    }
    code = json.dumps(header).encode() + b"\n" + building.binary_of(program)
    return code, building.log_of(device, program)


def _types_of(kernel: Any) -> list[str]:
    spaces, info, types = cl.kernel_arg_address_qualifier, cl.kernel_arg_info, []
    for n in range(kernel.num_args):
        name, space = (kernel.get_arg_info(n, q) for q in (info.TYPE_NAME, info.ADDRESS_QUALIFIER))
        if space == spaces.PRIVATE or _OPAQUE.fullmatch(name):
            types.append(name)
        else:
            types.append("local" if space == spaces.LOCAL else "buffer")
    return types


def _sizes_of(
    device: OpenCLDevice, text: str, options: Sequence[str], types: set[str]
) -> dict[str, int]:
    """No query tells the size of a struct or a typedef, so a kernel is made to."""
    sizes, unknown = {}, []
    for name in sorted(types):
        if match := _BUILT_IN.fullmatch(name):
            sizes[name] = _SIZES[match[1]] * (4 if match[2] == "3" else int(match[2] or 1))
        elif not _OPAQUE.fullmatch(name):
            unknown.append(name)
    if unknown:
        body = "".join(f"treadle_out[{n}] = sizeof({name}); " for n, name in enumerate(unknown))
        probe = f"{text}\nkernel void treadle_sizes(global uint* treadle_out) {{ {body}}}"
        kernel = cl.Kernel(building.from_source(device, probe, options), "treadle_sizes")
        queue, found = cl.CommandQueue(device.cl_context), np.empty(len(unknown), np.uint32)
        kernel.set_arg(0, out := device.memory.buffer(found.nbytes))
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
        cl.enqueue_copy(queue, found, out)
        sizes.update(zip(unknown, found.tolist(), strict=True))
    return sizes


class OpenCLLibrary(Library):
    def __init__(self, device: OpenCLDevice, image: bytes) -> None:
        line, _, binary = image.partition(b"\n")
        header = json.loads(line)
        if header["format"] != FORMAT:
            raise ValueError(f"this OpenCL code is in format {header['format']}: upgrade treadle")
        if header["driver"] != device.identity:
            raise UnsupportedError(
                f"the code was compiled for {header['driver']}, and not for {device.identity}: "
                "compile it again with this device current"
            )
        self._device, self._kernels = device, header["kernels"]
        inherited(self)
        self._program = building.from_binary(device, binary, ())
        self.handle = self._program.int_ptr

    def entry(self, name: str) -> OpenCLEntry:
        if name not in self._kernels:
            names = ", ".join(sorted(self._kernels)) or "none"
            raise TreadleError(f"the code has no kernel named {name!r}; it has {names}")
        return OpenCLEntry(self._device, self._program, name, self._kernels[name])


class OpenCLEntry(OpenCLFunction, Entry):
    """A `local` pointer is no argument of a launch: each is given the dynamic shared memory."""

    def __init__(self, device: OpenCLDevice, program: Any, name: str, kinds: list[Any]) -> None:
        super().__init__(device, program, name)
        self.handle, self._name = self.kernel.int_ptr, name
        self._locals = [n for n, kind in enumerate(kinds) if kind == "local"]
        self._places = [(n, kind == "buffer") for n, kind in enumerate(kinds) if kind != "local"]
        self._alignment = device.cl_device.mem_base_addr_align // 8
        parameters, end = [], 0
        for kind in (kind for kind in kinds if kind != "local"):
            if isinstance(size := _POINTER_SIZE if kind == "buffer" else kind, str):
                raise UnsupportedError(
                    f"{name} has a parameter of type {kind}, which a launch cannot pass"
                )
            end += -end % (size & -size)
            parameters.append(ParamInfo(end, size))
            end += size
        self.parameters = tuple(parameters)

    def configure(self, geometry: Geometry) -> Config:
        if self._locals and not geometry.shared_bytes:
            raise LaunchError(f"{self._name} takes local memory: give its size as shmem_size")
        total = geometry.shared_bytes * max(1, len(self._locals))
        config = super().configure(geometry._replace(shared_bytes=total))
        return config._replace(shared_bytes=geometry.shared_bytes)

    def submitter(self, queue: OpenCLQueue, config: Config) -> Submit:
        kernel, places, buffer_at = self.kernel, self._places, self._buffer_at
        set_object, set_bytes = kernel.set_arg, kernel._set_arg_buf
        global_size, local_size, shared_bytes = config
        shared = cl.LocalMemory(shared_bytes)

        def submit(values: tuple[bytes, ...]) -> None:
            driver.refuse_after_fork()
            kept = []  # A kernel does not hold a sub-buffer until it is queued.
            with driver.lock:
                try:
                    for (position, is_buffer), value in zip(places, values, strict=True):
                        if is_buffer:
                            kept.append(buffer_at(int.from_bytes(value, sys.byteorder)))
                            set_object(position, kept[-1])
                        else:
                            set_bytes(position, value)
                    for position in self._locals:
                        set_object(position, shared)
                except cl.Error as error:
                    raise driver.error_of(error) from None
                queue.enqueue(cl.enqueue_nd_range_kernel, kernel, global_size, local_size)

        return submit

    def _buffer_at(self, address: int) -> Any:
        buffer, offset = self.device.memory.addresses.locate(address)
        if buffer is None and address:
            raise out_of_reach(self.device, address)
        if offset % self._alignment:
            raise ArgumentError(
                f"{self._name} is given a view that starts {offset} bytes into its memory, and "
                f"OpenCL needs a multiple of {self._alignment}: "
                "pass a copy, or the whole array and an index"
            )
        return buffer.get_sub_region(offset, buffer.size - offset) if offset else buffer
