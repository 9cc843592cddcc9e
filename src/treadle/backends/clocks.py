"""How a device that runs beside the host times its work."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from treadle.backends.interface import Queue, Submit


class Clock(ABC):
    """A *lap* is the events around some work. Nothing here waits for work or raises its errors.

    None stands for a start or a lap that could not be had, and the work then goes untimed.
    """

    @abstractmethod
    def start(self, queue: Queue) -> Any:
        """Begin a lap behind the work queued so far."""

    @abstractmethod
    def stop(self, queue: Queue, start: Any) -> Any:
        """End it behind the work queued since, and give it."""

    def time_launch(self, queue: Queue, submit: Submit, arguments: tuple[Any, ...]) -> Any:
        """Launch, and give the lap."""
        start = self.start(queue)
        submit(arguments)
        return None if start is None else self.stop(queue, start)

    @abstractmethod
    def read(self, lap: Any) -> tuple[int, int] | tuple[()] | None:
        """A lap's ends in nanoseconds from any origin, which uses it up. One thread reads at once.

        None means not yet, and () never.
        """
