"""What the launchers run in the place of a kernel's own code."""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from treadle.backends.code import Attributes, Executable
from treadle.backends.geometry import Geometry
from treadle.backends.interface import BackendDevice, KernelFailure, View
from treadle.backends.memory import address_of
from treadle.compiler.frontend.functions import Options
from treadle.compiler.interruptions import compiling
from treadle.core.device import Device
from treadle.errors import UnsupportedError
from treadle.kernel.variants import Variant, find_variant
from treadle.tools.sanitizer import checker
from treadle.tools.sanitizer.findings import Finding
from treadle.tools.sanitizer.instrumenting import Instrumented, bits_of, instrument
from treadle.tools.sanitizer.shadow import Shadow, arrays_in
from treadle.tools.sanitizer.state import NO_FAULT, UNINITIALISED, UNWATCHED, State
from treadle.tools.sanitizer.unwritten import Unwritten

_Reader = Callable[[int], None]
_ONE_WARP = Geometry((1, 1, 1), (32, 1, 1), 0)
_MANY_THREADS = 1 << 20
"""A launch of so many, with nothing to log, repays compiling the kernel as it was written too."""
_twins: weakref.WeakKeyDictionary[Variant, tuple[Instrumented, Variant]] = (
    weakref.WeakKeyDictionary()
)


def require_cpu(device: BackendDevice) -> None:
    if not device.shares_host_memory:
        raise UnsupportedError(
            f"the sanitizer runs kernels on the CPU, and not on {device.hardware.name}: set "
            'TREADLE_DEVICE=cpu, or make the arrays and launch inside `with td.Device("cpu"):`'
        )


class Sanitizer:
    def __init__(self) -> None:
        self.unwritten = Unwritten()
        self._idle: list[Shadow] = []
        self.launches = 0
        self.faults: Counter[str] = Counter()
        """By the kind and the line of each."""

    def executable(self, variant: Variant, geometry: Geometry) -> Executable:
        require_cpu(variant.backend)
        if variant not in _twins:
            kernel = compiling(instrument)(variant.program)
            _twins[variant] = kernel, variant.with_program(kernel.program)
        kernel, twin = _twins[variant]
        return _Sanitized(self, variant, kernel, twin.executable(geometry))

    @contextmanager
    def shadowing(
        self, kernel: Instrumented, shape: Geometry, arguments: list[View]
    ) -> Iterator[State]:
        """The checker's state, for the time of one launch."""
        try:
            shadow = self._idle.pop()
        except IndexError:
            shadow = Shadow(self.unwritten)
        state = shadow.begin(kernel, shape, arguments)
        self.launches += 1
        try:
            yield state
        finally:
            shadow.end()
            self._idle.append(shadow)

    def note_empty(self, device: BackendDevice, memory: View) -> None:
        if device.shares_host_memory:
            self.unwritten.add(memory)

    def note_copy(self, target: View) -> None:
        self.unwritten.remove(target)


class _Sanitized(Executable):
    def __init__(
        self, sanitizer: Sanitizer, plain: Variant, kernel: Instrumented, code: Executable
    ) -> None:
        self._sanitizer, self._plain, self._kernel, self._code = sanitizer, plain, kernel, code
        self.cache_key = code.cache_key

    @property
    def source(self) -> str:
        return self._code.source

    @property
    def assembly(self) -> str:
        return self._code.assembly

    @property
    def attributes(self) -> Attributes:
        return self._code.attributes

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        return self._code.resident_blocks(threads, shared_bytes)

    def resident_clusters(self, geometry: Geometry) -> int:
        return self._code.resident_clusters(geometry)

    def configure(self, geometry: Geometry) -> Any:
        """A `native.compiler.Call`."""
        launch, code, shape, reader = self._code.configure(geometry)
        sanitizer, kernel = self._sanitizer, self._kernel
        is_large = math.prod((*geometry.grid, *geometry.block)) >= _MANY_THREADS

        def run(code: bytes, shape: Any, values: tuple[Any, ...], cancel: int, reader: Any) -> None:
            arguments = arrays_in(values)
            with sanitizer.shadowing(kernel, geometry, arguments) as state:
                watched = bits_of(np.flatnonzero(state.regions["space"] != UNWATCHED).tolist())
                words = *values, address_of(state.log), watched
                if watched or not kernel.is_optional:
                    finding = partial(Finding, state, kernel, geometry, arguments)
                    self._check(partial(launch, code, shape, words, cancel), reader, state, finding)
                elif is_large:
                    plain, code, shape, reader = self._plain.executable(geometry).configure(
                        geometry
                    )
                    plain(code, shape, values, cancel, reader)
                else:
                    launch(code, shape, words, cancel, reader)

        return run, code, shape, reader

    def _check(
        self,
        launch: Callable[[_Reader], None],
        reader: _Reader,
        state: State,
        find: Callable[[], Finding],
    ) -> None:
        check_log = _checker(state)

        def raise_above(mildest: int) -> None:
            check_log()
            if state.launch["fault"][0] > mildest:
                self._sanitizer.faults[(finding := find()).summary()] += 1
                raise KernelFailure(finding.error())

        def take_records(newest: int) -> None:
            try:
                reader(newest)
            except KernelFailure:
                raise_above(NO_FAULT)  # It may be the cause of a wild index or a deadlock.
                raise
            raise_above(UNINITIALISED)

        launch(take_records)
        raise_above(NO_FAULT)


def _checker(state: State) -> Callable[[], None]:
    """It is launched past the queues, and so past the sanitizer and the profiler."""
    queue = Device("cpu")._backend.default_queue
    function: Any = checker.check_log
    variant, values = find_variant(function, Options(boundscheck=False), (state,), queue)
    launch, code, shape, reader = variant.executable(_ONE_WARP).configure(_ONE_WARP)
    return partial(launch, code, shape, values, 0, reader)
