"""Turns a program into loaded machine code, through the disk cache."""

from __future__ import annotations

import ctypes
import functools
import marshal
import math
import os
import struct
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from treadle.backends.code import Attributes, Executable
from treadle.backends.geometry import Geometry
from treadle.backends.interface import HostArray, KernelFailure
from treadle.backends.native import occupancy, runtime, target, teams
from treadle.backends.native.layout import HEADER_WORDS, LOG_IS_FULL, Layout, site_numbers, sites
from treadle.backends.records import Reader, Record, error_of, text_of
from treadle.compiler import disk_cache, ir
from treadle.compiler.cache import Cache, counters
from treadle.compiler.interruptions import cached_property, uninterrupted
from treadle.compiler.printer import format_program

if TYPE_CHECKING:
    from treadle.backends.native.device import NativeDevice
    from treadle.backends.native.emitter import Module

Call: TypeAlias = tuple[Callable[..., None], bytes, Any, Callable[[int], None]]
"""(launch, kernel, shape, reader), for `launch(kernel, shape, arguments, cancel, reader)`."""

_libraries: Cache[str, tuple[target.Library, Layout]] = Cache("machine code", 256)
_MAX_REGIONS = 16
_ALL_BLOCKS = 1 << 56
_CHUNK_FUEL = 1 << 12, 1 << 22
"""A chunk is long enough to be worth claiming, and short enough to stop soon."""
_FEWEST_CHUNKS = 16
"""For each thread, or they would not end together."""


@functools.cache
def _compiler_version() -> str:
    """It changes with any file that has a part in turning IR into code."""
    ours, shared = os.path.dirname(__file__), os.path.dirname(ir.__file__)
    folders = ours, shared, os.path.join(shared, "passes")
    files = (file for folder in folders for file in os.scandir(folder) if file.is_file())
    return str(sorted((f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files))


def _emit(program: ir.Program) -> Module:
    with uninterrupted():
        from treadle.backends.native import emitter  # A process with a warm cache never needs it.
    return emitter.emit(program, target.host())


def compile_program(program: ir.Program, device: NativeDevice) -> NativeExecutable:
    reporting = sites(program)
    numbers = site_numbers(reporting)
    text = format_program(program), str([numbers[id(site.attr)] for site in reporting])
    sizes = str([(a.itemsize, [n.is_constant and n.attr for n in a.shape]) for a in program.arrays])
    key = disk_cache.key_of(*text, sizes, _compiler_version(), *target.host(), target.VERSIONS)
    attributes, is_team = occupancy.attributes(program), teams.is_team(program)
    source: str | ir.Program = program
    if (loaded := _libraries.get(key)) is None:
        if stored := disk_cache.load(key):
            *layout, code = marshal.loads(stored)
            counters.disk_hits += 1
        else:
            source, fields = _emit(program)
            layout, code = list(fields), target.build(source, target.host())
            disk_cache.store(key, marshal.dumps((*layout, code)))
            counters.compilations += 1
        entries = teams.ENTRIES if is_team else ("kernel",)
        library = target.Library(code, *entries, label=program.name)
        _libraries.put(key, loaded := (library, Layout(*layout)))
    parts = device, key, source, *loaded, attributes, _RecordReader(program, loaded[1], reporting)
    if program.is_cooperative:
        return CooperativeExecutable(*parts)
    return ClusterExecutable(*parts) if is_team else NativeExecutable(*parts)


class NativeExecutable(Executable):
    def __init__(
        self,
        device: NativeDevice,
        cache_key: str,
        source: str | ir.Program,
        library: target.Library,
        layout: Layout,
        attributes: Attributes,
        take_records: _RecordReader,
    ) -> None:
        self.cache_key = cache_key
        self._source = source
        self._library = library
        self._layout = layout
        self._attributes = attributes
        self._take_records = take_records
        self._launch = runtime.entries(device).launch
        self._threads = device.threads

    @property
    def source(self) -> str:
        if not isinstance(self._source, str):
            self._source = _emit(self._source).text
        return self._source

    @property
    def assembly(self) -> str:
        return str(target.build(self.source, target.host(), as_text=True))

    @property
    def attributes(self) -> Attributes:
        return self._attributes

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        return occupancy.resident_blocks(self._attributes, threads, shared_bytes)

    def resident_clusters(self, geometry: Geometry) -> int:
        return occupancy.resident_clusters(self._attributes, geometry)

    def configure(self, geometry: Geometry) -> Call:
        shape = struct.pack("4q", *geometry.grid, geometry.shared_bytes)
        layout, kernel = self._layout, self._kernel
        if (axis := layout.row_axis) is not None:
            # A chunk that ends inside a row of blocks cuts each of their rows into short streams.
            fair = math.prod(geometry.grid) // (_FEWEST_CHUNKS * self._threads)
            kernel = self._describe(
                "kernel", layout.scratch_bytes, unit=min(geometry.grid[axis], fair)
            )
        return self._launch, kernel, shape, self._report

    def spelled_out(self, call: Call) -> tuple[bytes, HostArray | None]:
        """The words before the parameters, and the memory in them that each run needs zeroed."""
        return call[2], None

    def _report(self, newest: int) -> None:
        """A method, so that whoever holds a `Call` keeps the machine code loaded."""
        self._take_records(newest)

    @cached_property
    def _kernel(self) -> bytes:
        return self._describe("kernel", self._layout.scratch_bytes)

    def _describe(
        self, entry: str, scratch_bytes: int, blocks: int = 1, next_pass: int = 0, unit: int = 1
    ) -> bytes:
        """The runtime's %Kernel, for code that takes some blocks for one. Chunks are best
        multiples of `unit`."""
        layout = self._layout
        cost = layout.block_cost * blocks
        smallest, largest = (max(1, fuel // cost) for fuel in _CHUNK_FUEL)
        if layout.has_loops:
            smallest = 1
        elif 1 < unit <= largest:
            smallest = -(-smallest // unit) * unit
        if layout.waits and not next_pass:  # So that blocks start in index order.
            smallest = largest = 1
        if layout.is_traced:  # One log has one writer.
            smallest = largest = _ALL_BLOCKS
        return struct.pack(
            "8Q",
            self._library.addresses[entry],
            scratch_bytes,
            cost,
            smallest,
            largest,
            layout.words,
            1 if layout.is_ordered else _MAX_REGIONS,
            next_pass,
        )


class ClusterExecutable(NativeExecutable):
    """Each worker has the memory of one cluster at a time."""

    def configure(self, geometry: Geometry) -> Call:
        size, distance = math.prod(geometry.cluster), teams.distance(self._layout, geometry)
        kernel = self._describe("run_clusters", size * distance, size)
        return self._launch, kernel, teams.words(geometry, distance), self._report


class CooperativeExecutable(NativeExecutable):
    """Each launch has the memory of all its blocks, which any worker may then run."""

    def configure(self, geometry: Geometry) -> Call:
        occupancy.check_cooperative(self._attributes, geometry)
        size, next_pass = math.prod(geometry.cluster), self._library.addresses["next_pass"]
        kernel = self._describe("run_clusters", 0, size, next_pass)
        return self._launch_with_memory, kernel, geometry, self._report

    def spelled_out(self, call: Call) -> tuple[bytes, HostArray]:
        return self._with_memory(call[2])

    def _launch_with_memory(self, kernel: bytes, geometry: Geometry, *rest: Any) -> None:
        words, _memory = self._with_memory(geometry)
        self._launch(kernel, words, *rest)

    def _with_memory(self, geometry: Geometry) -> tuple[bytes, HostArray]:
        distance = teams.distance(self._layout, geometry)
        memory = np.zeros(math.prod(geometry.grid) * distance + teams.ALIGNMENT, np.uint8)
        start = -(-memory.ctypes.data // teams.ALIGNMENT) * teams.ALIGNMENT
        return teams.words(geometry, distance, start), memory


class _RecordReader(Reader):
    def __init__(self, program: ir.Program, layout: Layout, reporting: list[ir.Value]) -> None:
        super().__init__(program.name, reporting)
        self.block = program.block
        self.is_flattened = layout.block != program.block

    def __call__(self, newest: int) -> None:
        """Print the lines in a list of records, and raise its failure."""
        lines, failure, address = [], None, newest
        while address:
            older, number, *position = (ctypes.c_uint64 * (1 + HEADER_WORDS)).from_address(address)
            if number == LOG_IS_FULL:
                address = older
                continue
            report, span, types = self._sites[number]
            words = (ctypes.c_uint64 * len(types)).from_address(address + 8 * (1 + HEADER_WORDS))
            record = Record(report, span, types, list(words))
            if report.exception:
                failure = error_of(record, self.name, *self.locate(position[:3], position[3:]))
            else:
                lines.append(text_of(record))
            address = older
        if lines and sys.stdout:
            sys.stdout.write("".join(reversed(lines)))
        if failure:
            raise KernelFailure(failure)

    def locate(
        self, block: list[int], thread: list[int]
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Undo the schedule's numbering of threads: along x alone, or on across blocks."""
        x, y, _ = self.block
        if self.is_flattened:
            thread = [thread[0] % x, thread[0] // x % y, thread[0] // (x * y)]
        carries, thread_ = zip(*map(divmod, thread, self.block), strict=True)
        return tuple(map(sum, zip(block, carries, strict=True))), thread_
