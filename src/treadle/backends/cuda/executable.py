"""A Python kernel, loaded on a GPU."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.backends.code import Executable
from treadle.backends.cuda import compiler
from treadle.backends.cuda.function import Config, CudaFunction, Module
from treadle.backends.cuda.mailbox import Sender, enrol
from treadle.backends.geometry import Geometry
from treadle.backends.interface import Submit
from treadle.backends.records import Reader
from treadle.compiler import ir
from treadle.compiler.types import float32

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice
    from treadle.backends.cuda.queue import CudaQueue

_CODES = {"i": "q", "u": "Q", "f": "d"}
_SINGLE = "f4x"


class _ThisThread(threading.local):
    """Every parameter starts a word, so one table of pointers serves all kernels."""

    def __init__(self) -> None:
        words = np.empty(compiler.MAX_PARAMETER_WORDS + 3, np.uint64)
        self.table = np.arange(words.size, dtype=np.uint64) * 8 + words.ctypes.data
        self.state = words.data.cast("B"), ctypes.byref(ctypes.c_char.from_buffer(self.table.data))


_this_thread = _ThisThread()


class CudaExecutable(CudaFunction, Executable):
    def __init__(self, program: ir.Program, device: CudaDevice) -> None:
        self._source = source = compiler.source_for(program, device.arch)
        super().__init__(
            Module(device, compiler.build(source, device.arch, "cubin")), source.symbol
        )
        self.cache_key = compiler.cache_key(source, device.arch, "cubin")
        self._is_cooperative = program.is_cooperative
        self._codes = [
            _SINGLE if held is float32 else _CODES[param.type.kind]
            for param, held in zip(program.params, source.param_types, strict=True)
        ] + ["Q"] * 3
        self.prints = any(site.op == "print" for site in source.sites)
        self.has_mailbox = source.has_mailbox
        self.reader = Reader(program.name, source.sites)
        self._closer = enrol(self.reader, device)

    @property
    def source(self) -> str:
        return self._source.text

    @property
    def assembly(self) -> str:
        return compiler.build(self._source, self.device.arch, "ptx").decode()

    def configure(self, geometry: Geometry) -> Config:
        return super().configure(geometry._replace(is_cooperative=self._is_cooperative))

    def submitter(self, queue: CudaQueue, config: Config) -> Submit:
        start, per_thread, number = (
            self.starter(queue, config),
            queue.per_thread,
            self.reader.number,
        )
        has_mailbox, prints = self.has_mailbox, self.prints

        def submit(arguments: tuple[Any, ...]) -> None:
            words, table = _this_thread.state
            if has_mailbox:
                try:
                    sender = per_thread.sender
                except AttributeError:
                    sender = per_thread.sender = Sender(queue)
                arguments += sender.address, number, next(sender.numbers)
            try:
                self._pack(words, 0, *arguments)
            except OverflowError:
                self._pack(words, 0, *self._rounded(arguments))
            if prints:
                sender.mailbox.launch_printing(queue, [self.reader], partial(start, table))
            else:
                start(table)

        return submit

    def words_of(self, arguments: tuple[Any, ...], mailbox: int, launch: int) -> list[bytes]:
        """Each parameter's word, for a launch of that number that reports to a mailbox."""
        if self.has_mailbox:
            arguments += mailbox, self.reader.number, launch
        packed = struct.pack("=" + "".join(self._codes_of(arguments)), *self._rounded(arguments))
        return [packed[at : at + 8] for at in range(0, len(packed), 8)]

    def _pack(self, words: memoryview, offset: int, *arguments: Any) -> None:
        """The first call learns the layout, and puts the layout's own method in its place."""
        layout = struct.Struct("=" + "".join(self._codes_of(arguments)))
        vars(self)["_pack"] = layout.pack_into
        layout.pack_into(words, offset, *arguments)

    def _codes_of(self, arguments: tuple[Any, ...]) -> Iterator[str]:
        """Only the arguments tell which words arrive together, as an array's descriptor."""
        word = 0
        for argument in arguments:
            is_array = isinstance(argument, bytes)
            yield f"{len(argument)}s" if is_array else self._codes[word]
            word += len(argument) // 8 if is_array else 1

    def _rounded(self, arguments: tuple[Any, ...]) -> list[Any]:
        """Unlike a conversion, `struct` does not round a large float to infinity."""
        pairs = zip(arguments, self._codes_of(arguments), strict=True)
        with np.errstate(over="ignore"):
            return [np.float32(value) if code == _SINGLE else value for value, code in pairs]
