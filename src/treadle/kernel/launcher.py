"""What `kernel[grid, block]` gives: a closure, which is the cheapest thing that Python can call."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from treadle.backends.code import Executable
from treadle.backends.geometry import Geometry
from treadle.backends.interface import BackendDevice, Queue
from treadle.compiler.frontend.functions import Options
from treadle.core.current import current
from treadle.core.stream import Stream
from treadle.errors import ArgumentError, TreadleError
from treadle.kernel.variants import find_variant


def launcher(
    function: FunctionType,
    options: Options,
    shape: Geometry,
    own_stream: Stream | None,
    latest: dict[BackendDevice, Executable],
    always_waits: bool,
) -> Callable[..., None]:
    """It remembers the code of its last launch, and leaves that in `latest` too."""
    recent: Any = (None,) * 6

    def prepare(args: tuple[Any, ...], queue: Queue) -> tuple[Any, ...]:
        nonlocal recent
        variant, words = find_variant(function, options, args, queue)
        backend, executable = variant.backend, variant.executable(shape)
        waits, written = always_waits or bool(variant.foreign), None
        if variant.foreign and not backend.shares_host_memory:
            waits, written = always_waits, [n for n, writes in variant.foreign.items() if writes]
        recent = plan = (
            backend,
            variant.bind,
            executable,
            executable.configure(shape),
            waits,
            written,
        )
        return plan, words

    def launch(*args: Any, **keywords: Any) -> None:
        if keywords:
            names = ", ".join(keywords)
            raise ArgumentError(f"a launch takes its arguments by position, not by name: {names}")
        queue = (own_stream or current.stream)._queue
        backend, bind, executable, config, waits, written = recent
        if backend is not queue.device or (words := bind(function, args, queue)) is None:
            try:
                (backend, _, executable, config, waits, written), words = prepare(args, queue)
            except TreadleError as error:  # The compiler's own frames would only be noise.
                raise error.with_traceback(None) from None
        latest[backend] = executable
        if written is None:
            queue.launch(executable, config, words, waits)
        else:
            from treadle.kernel.staging import launch_staged

            launch_staged(queue, executable, config, words, written, waits)

    return launch
