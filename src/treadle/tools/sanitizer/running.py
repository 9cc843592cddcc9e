"""What the launchers run in the place of a kernel's own code."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable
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
from treadle.errors import TreadleError, UnsupportedError
from treadle.kernel.variants import Variant, find_variant
from treadle.tools.sanitizer import checker
from treadle.tools.sanitizer.findings import Finding
from treadle.tools.sanitizer.instrumenting import Instrumented, bits_of, instrument
from treadle.tools.sanitizer.shadow import Shadow, arrays_in
from treadle.tools.sanitizer.state import UNINITIALISED, UNWRITTEN, State
from treadle.tools.sanitizer.unwritten import Unwritten

_ONE_WARP = Geometry((1, 1, 1), (32, 1, 1), 0)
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
        self.idle: list[Shadow] = []
        self.launches = 0
        self.faults: Counter[str] = Counter()
        """By the kind and the line of each."""

    def executable(self, variant: Variant, geometry: Geometry) -> Executable:
        require_cpu(variant.backend)
        if variant not in _twins:
            kernel = compiling(instrument)(variant.program)
            _twins[variant] = kernel, variant.with_program(kernel.program)
        kernel, twin = _twins[variant]
        return _Sanitized(self, kernel, twin.executable(geometry))

    def note_empty(self, device: BackendDevice, memory: View) -> None:
        if device.shares_host_memory:
            self.unwritten.add(memory)

    def note_copy(self, target: View) -> None:
        self.unwritten.remove(target)


class _Sanitized(Executable):
    def __init__(self, sanitizer: Sanitizer, kernel: Instrumented, code: Executable) -> None:
        self._sanitizer, self._kernel, self._code = sanitizer, kernel, code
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

        def run(code: bytes, shape: Any, values: tuple[Any, ...], cancel: int, reader: Any) -> None:
            def start(log: int, watched: int, take_records: Callable[[int], None]) -> None:
                launch(code, shape, (*values, log, watched), cancel, take_records)

            self._watch(start, geometry, values, reader)

        return run, code, shape, reader

    def _watch(
        self, start: Callable[..., None], shape: Geometry, values: tuple[Any, ...], reader: Any
    ) -> None:
        sanitizer, arguments = self._sanitizer, arrays_in(values)
        try:
            shadow = sanitizer.idle.pop()
        except IndexError:
            shadow = Shadow(sanitizer.unwritten)
        state = shadow.begin(self._kernel, shape, arguments)
        check_log = _checker(state)
        sanitizer.launches += 1

        def raise_above(mildest: int) -> None:
            check_log()
            if state.launch["fault"][0] > mildest:
                finding = Finding(state, self._kernel, shape, arguments)
                sanitizer.faults[finding.summary()] += 1
                raise KernelFailure(finding.error())

        def take_records(newest: int) -> None:
            try:
                reader(newest)
            except KernelFailure as failure:
                if type(failure.error) is TreadleError:  # A deadlock, whose cause may be known.
                    raise_above(UNINITIALISED)
                raise
            raise_above(UNINITIALISED)

        try:
            watched = bits_of(np.flatnonzero(state.regions["space"] != UNWRITTEN).tolist())
            start(address_of(shadow.log), watched, take_records)
            raise_above(0)
        finally:
            shadow.end()
            sanitizer.idle.append(shadow)


def _checker(state: State) -> Callable[[], None]:
    """It is launched past the queues, and so past the sanitizer and the profiler."""
    queue = Device("cpu")._backend.default_queue
    function: Any = checker.check_log
    variant, values = find_variant(function, Options(boundscheck=False), (state,), queue)
    launch, code, shape, reader = variant.executable(_ONE_WARP).configure(_ONE_WARP)
    return partial(launch, code, shape, values, 0, reader)
