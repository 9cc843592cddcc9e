"""What `kernel[grid, block]` gives: a closure, which is the cheapest thing that Python can call."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

from treadle.backends import watching
from treadle.backends.code import Configured
from treadle.backends.geometry import Geometry
from treadle.backends.interface import BackendDevice, Queue, Submit
from treadle.compiler.frontend.functions import Options
from treadle.compiler.interruptions import uninterrupted
from treadle.core.current import current
from treadle.core.stream import Stream
from treadle.errors import ArgumentError, TreadleError
from treadle.kernel.variants import Variant, find_variant


def prepare(
    function: FunctionType,
    options: Options,
    shape: Geometry,
    args: tuple[Any, ...],
    queue: Queue,
    use: Hashable,
    always_waits: bool,
    origin: Callable[[], object],
) -> tuple[Variant, tuple[Any, ...], Callable[[Queue], Submit]]:
    """The variant that fits a launch, the arguments of its code, and how to submit it."""
    if sanitizer := watching.sanitizer:
        options = options._replace(boundscheck=options.boundscheck or None)
    variant, words = find_variant(function, options, args, queue, use)
    executable = sanitizer.executable(variant, shape) if sanitizer else variant.executable(shape)
    kernel = Configured(executable, executable.configure(shape), shape, origin)

    def submitter_on(queue: Queue) -> Submit:
        if not variant.foreign or queue.device.shares_host_memory:
            return queue.submitter(kernel, always_waits or bool(variant.foreign))
        with uninterrupted():
            from treadle.kernel.staging import staging_submitter
        written = [position for position, is_written in variant.foreign.items() if is_written]
        return staging_submitter(queue, kernel, written, always_waits)

    return variant, words, submitter_on


def launcher(
    function: FunctionType,
    options: Options,
    shape: Geometry,
    own_stream: Stream | None,
    latest: dict[BackendDevice, tuple[Variant, Geometry]],
    always_waits: bool,
    use: Hashable = None,
    owner: Callable[[], object] = lambda: None,
) -> Callable[..., None]:
    """It remembers the code of its last launch, and leaves its variant in `latest` too.

    `owner` is a weak reference to the function's `Kernel`, if it has one.
    """
    recent: Any = (None,) * 6

    def origin() -> object:
        return owner() or function

    def launch(*args: Any, **keywords: Any) -> None:
        nonlocal recent
        if keywords:
            names = ", ".join(keywords)
            raise ArgumentError(f"a launch takes its arguments by position, not by name: {names}")
        queue = (own_stream or current.stream)._queue
        last_queue, bind, used, submitter_on, submit, era = recent
        if era is not watching.era:
            last_queue, era = None, watching.era
        if queue is not last_queue or (words := bind(function, args, queue)) is None:
            is_moved = queue is not last_queue and last_queue and queue.device is last_queue.device
            if not is_moved or (words := bind(function, args, queue)) is None:
                try:
                    variant, words, submitter_on = prepare(
                        function, options, shape, args, queue, use, always_waits, origin
                    )
                except TreadleError as error:  # The compiler's own frames would only be noise.
                    raise error.with_traceback(None) from None
                bind, used = variant.bind, (variant, shape)
            submit = submitter_on(queue)
            recent = queue, bind, used, submitter_on, submit, era
        latest[queue.device] = used
        submit(words)

    return launch
