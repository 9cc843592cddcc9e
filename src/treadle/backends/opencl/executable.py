"""A Python kernel, built for an OpenCL device."""

from __future__ import annotations

import math
import operator
from threading import current_thread
from typing import TYPE_CHECKING, Any, cast

from treadle.backends import watching
from treadle.backends.code import Executable
from treadle.backends.geometry import Geometry
from treadle.backends.interface import Submit
from treadle.backends.opencl import arguments, building, driver, emitter
from treadle.backends.opencl.driver import cl
from treadle.backends.opencl.foresight import Foresight, Outcomes, without_tests
from treadle.backends.opencl.function import Config, OpenCLFunction
from treadle.backends.opencl.source import Target
from treadle.backends.records import Reader
from treadle.compiler import ir
from treadle.compiler.interruptions import cached_property
from treadle.errors import LaunchError, UnsupportedError

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice
    from treadle.backends.opencl.queue import OpenCLQueue

STACK_BYTES = 4 << 20
"""A CPU's driver keeps a whole block's local arrays on one thread's stack, and does not check."""
BRIEF_THREADS = 1 << 24
"""So many threads of a kernel with no loop end soon enough that Ctrl-C can wait for them."""
LARGE_THREADS = 1 << 17
"""On a CPU, a launch of so many threads is worth a build without the tests that it settles."""
MAX_LEAN_BUILDS = 3


class OpenCLExecutable(OpenCLFunction, Executable):
    def __init__(self, program: ir.Program, device: OpenCLDevice) -> None:
        self._ir = program
        self._lean_builds: dict[Outcomes, OpenCLExecutable] = {}
        self._local_bytes = ir.static_bytes(program, "local")
        self.has_loops = any(ir.loops([program.root]))
        self._build(program, device, device.target)
        if self._source.uses_sub_groups and not self._has_warps(program.block):
            self._build(program, device, device.target._replace(sub_groups=""))
        self.reader = Reader(program.name, self._source.sites)
        self._setter: arguments.Setter | None = None
        self._has_mailbox = any(p.role == "mailbox" for p in self._source.parameters)

    @property
    def source(self) -> str:
        return self._source.text

    @property
    def assembly(self) -> str:
        binary = building.binary_of(self.program).rstrip(b"\0")
        if b"\0" in binary:  # NVIDIA's is PTX.
            raise UnsupportedError(
                f"{self.device.hardware.name} gives its code only in binary: use stage='source'"
            )
        return binary.decode(errors="replace")

    def configure(self, geometry: Geometry) -> Config:
        size = self._local_bytes * math.prod(geometry.block)
        if self.device.device_type == "cpu" and size > STACK_BYTES:
            raise LaunchError(
                f"a block's local arrays take {size} bytes, over the limit of {STACK_BYTES}: "
                "use fewer threads"
            )
        return super().configure(geometry)

    def submitter(self, queue: OpenCLQueue, config: Config) -> Submit:
        threads, block = math.prod(config.global_size), config.local_size
        is_large = threads >= LARGE_THREADS and math.prod(block) > 1
        if self.device.target.is_gpu or not (is_large and self._foresight.tests):
            return self._plain_submitter(queue, config)
        grid = tuple(map(operator.floordiv, config.global_size, block))
        foresight, recent = self._foresight, cast(Any, (None, None))

        def submit(values: tuple[Any, ...]) -> None:
            nonlocal recent
            words = arguments.words_of(values)
            inputs, (last_inputs, chosen) = [words[n] for n in foresight.inputs], recent
            if inputs != last_inputs:
                build = self._leanest_build(foresight.outcomes(inputs, grid))
                recent = inputs, (chosen := build._plain_submitter(queue, config))
            chosen(values)

        return submit

    @cached_property
    def _foresight(self) -> Foresight:
        return Foresight(self._ir)

    def _leanest_build(self, outcomes: Outcomes) -> OpenCLExecutable:
        builds = self._lean_builds
        if outcomes and outcomes not in builds and len(builds) < MAX_LEAN_BUILDS:
            span = self._ir.root.span
            with watching.compiling(self._ir.name, span.file if span else ""):
                builds[outcomes] = OpenCLExecutable(without_tests(self._ir, outcomes), self.device)
        fitting = [assumed for assumed in builds.copy() if assumed <= outcomes]
        return builds[max(fitting, key=len)] if fitting else self

    def _plain_submitter(self, queue: OpenCLQueue, config: Config) -> Submit:
        device, kernel, has_mailbox = self.device, self.kernel, self._has_mailbox
        global_size, local_size, shared_bytes = config
        while len(global_size) > 1 and global_size[-1] == 1:  # Each axis adds to a launch's cost.
            global_size, local_size = global_size[:-1], local_size[:-1]
        is_brief = not self.has_loops and math.prod(global_size) <= BRIEF_THREADS
        lock, launch, mailboxes = driver.lock, cl.enqueue_nd_range_kernel, queue.mailboxes

        def submit(values: tuple[Any, ...]) -> None:
            with lock:
                mailbox = None
                try:
                    if device.turn is not queue:
                        queue.take_turn()
                    if has_mailbox:
                        mailbox = mailboxes.get(current_thread()) or device.mailboxes.open(queue)
                    (self._setter or self._make_setter(values))(values, shared_bytes, mailbox)
                    last, cl_queue = queue.last, queue.cl_queue
                    queue.last = event = launch(cl_queue, kernel, global_size, local_size)
                    if is_brief and (last is queue.awaited or last is None):
                        queue.brief = event
                    if mailbox is not None:
                        mailbox.last = event
                    cl_queue.flush()
                except cl.Error as error:
                    raise driver.error_of(error) from None
                except KeyboardInterrupt:  # The launch may be queued, and its event lost.
                    event = queue.enqueue(cl.enqueue_marker)
                    if mailbox is not None:
                        mailbox.last = event
                    raise

        return submit

    def _make_setter(self, values: tuple[Any, ...]) -> arguments.Setter:
        """Only the first launch tells which words arrive together."""
        self._setter = arguments.setter(self, self._source, values)
        return self._setter

    def _build(self, program: ir.Program, device: OpenCLDevice, target: Target) -> None:
        self._source = source = emitter.emit(program, target)
        self.cache_key = building.cache_key(device, source.text, source.options)
        super().__init__(device, building.build(device, source.text, source.options), source.symbol)

    def _has_warps(self, block: tuple[int, int, int]) -> bool:
        """Whether the built kernel's sub-groups are as wide as its code takes them to be."""
        try:
            query = cl.kernel_sub_group_info.MAX_SUB_GROUP_SIZE_FOR_NDRANGE
            width = self.kernel.get_sub_group_info(self.device.cl_device, query, block)
        except (cl.Error, AttributeError):  # Before OpenCL 2.1, only a required width is known.
            return self.device.target.sub_groups == "intel"
        return bool(width == ir.WARP_SIZE)
