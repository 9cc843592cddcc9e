"""Spares a call of an algorithm the checks and the planning that a like call has been through.

Once an algorithm has been called often with some count, a call is recorded, and a function is
written that tests whether another is like it. A call that fails any test takes the usual way, which
also raises the errors.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

from treadle.backends.interface import Queue
from treadle.compiler.interruptions import uninterrupted
from treadle.compute.jobs import job_on

F = TypeVar("F", bound=Callable[..., None])
Replay: TypeAlias = Callable[[dict[str, Any], Queue], tuple[tuple[Any, Any], ...] | None]
"""If a call's arguments fit, it gives the steps: each is a function and its one argument."""

FIRST_RECORDED, RECORDING_PERIOD = 128, 1024
"""In calls that no replay served. A recording costs about what a hundred replays save."""
_LONG, _LONG_WEIGHT = 1 << 17, 16
"""So many items push the planning's code and data out of the cache, and it then takes longer."""
_MOST_FOR_A_COUNT = 4


class _History:
    """Of one algorithm with one count."""

    misses = 0
    replays: tuple[Replay, ...] = ()


def replayable(algorithm: F) -> F:
    """For an algorithm whose only effects are those of its job."""
    *_, count_name = (name for name in algorithm.__annotations__ if name.startswith("num_"))

    def call(**arguments: Any) -> None:
        job = arguments["stream"] = job_on(stream := arguments.get("stream"))
        if job is stream or type(count := arguments.get(count_name)) is not int:
            return algorithm(**arguments)
        if (history := job.histories.get(key := (algorithm, count))) is None:
            job.histories.put(key, history := _History())
        for replay in history.replays:
            if steps := replay(arguments, job.queue):
                for step, argument in steps:
                    step(argument)
                return None
        history.misses += 1 if count < _LONG else _LONG_WEIGHT
        if history.misses % RECORDING_PERIOD != FIRST_RECORDED or job.queue.is_capturing:
            return algorithm(**arguments)
        with uninterrupted():
            from treadle.compute.recordings import recorded
        if replay := recorded(algorithm, job, arguments):
            history.replays = replay, *history.replays[: _MOST_FOR_A_COUNT - 1]
        return None

    # The profiler names a launch after the outermost frame.
    call.__code__ = call.__code__.replace(co_qualname=algorithm.__name__)
    return cast(F, functools.wraps(algorithm)(call))
