"""A user's object code on a GPU, and its kernels, whose arguments only the driver can list."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from treadle.backends.cuda import images
from treadle.backends.cuda.driver import check, cu
from treadle.backends.cuda.function import Config, CudaFunction, Module
from treadle.backends.interface import Submit
from treadle.backends.loading import Entry, Library, ParamInfo
from treadle.errors import UnsupportedError

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice
    from treadle.backends.cuda.queue import CudaQueue

_FIRST_DRIVER_WITH_PARAMETERS = 12040


class CudaLibrary(Library):
    def __init__(self, device: CudaDevice, image: bytes) -> None:
        if check(cu.cuDriverGetVersion()) < _FIRST_DRIVER_WITH_PARAMETERS:
            raise UnsupportedError("object code needs a driver for CUDA 12.4 or later: update it")
        images.check_whole(image)
        self._module = Module(device, image)
        self.handle = int(self._module.handle)

    def entry(self, name: str) -> CudaEntry:
        return CudaEntry(self._module, name)


class CudaEntry(CudaFunction, Entry):
    def __init__(self, module: Module, name: str) -> None:
        super().__init__(module, name)
        with self.device.context:
            self.parameters = tuple(self._list_parameters())
        self._spare_frames: list[tuple[Any, Any]] = []

    def submitter(self, queue: CudaQueue, config: Config) -> Submit:
        start, spare = self.starter(queue, config), self._spare_frames

        def submit(arguments: tuple[bytes, ...]) -> None:
            # The driver reads a frame without the GIL, so each launch in progress has its own.
            try:
                values, table = frame = spare.pop()
            except IndexError:
                values, table = frame = self._new_frame()
            values.raw = b"".join(arguments)
            start(table)
            spare.append(frame)

        return submit

    def _new_frame(self) -> tuple[Any, Any]:
        """Room for the arguments, and the table of pointers to them."""
        sizes = [parameter.size for parameter in self.parameters]
        values = ctypes.create_string_buffer(sum(sizes))
        first = ctypes.addressof(values)
        table = (ctypes.c_void_p * (len(sizes) + 1))(*itertools.accumulate(sizes, initial=first))
        return values, ctypes.byref(table)

    def _list_parameters(self) -> Iterator[ParamInfo]:
        for index in itertools.count():
            outcome = cu.cuFuncGetParamInfo(self.handle, index)
            if outcome[0] == cu.CUresult.CUDA_ERROR_INVALID_VALUE:  # The only sign of the end.
                return
            yield ParamInfo(*check(outcome))
