"""Times a launch by its own event, and other work between two markers."""

from __future__ import annotations

from typing import Any

from treadle.backends.clocks import Clock
from treadle.backends.interface import Submit
from treadle.backends.opencl import driver
from treadle.backends.opencl.driver import cl

_START, _END = cl.profiling_info.START, cl.profiling_info.END


class OpenCLClock(Clock):
    def start(self, queue: Any) -> Any:
        with driver.lock:
            is_idle = driver.is_done(queue.end())
            queue.start_timing()
            marker = queue.enqueue(cl.enqueue_marker)
        if is_idle:  # It must stay so, because an upload to a busy queue takes a longer way.
            driver.block_on(marker)
        return marker

    def stop(self, queue: Any, start: Any) -> Any:
        return start, queue.enqueue(cl.enqueue_marker)

    def time_launch(self, queue: Any, submit: Submit, arguments: tuple[Any, ...]) -> Any:
        with driver.lock:
            queue.start_timing()
            submit(arguments)
            return None, queue.last

    def read(self, lap: Any) -> tuple[int, int] | tuple[()] | None:
        marker, last = lap
        if not driver.is_done(last):
            return None
        try:
            start = marker.get_profiling_info(_END) if marker else last.get_profiling_info(_START)
            return start, last.get_profiling_info(_END)
        except cl.Error:
            return ()
