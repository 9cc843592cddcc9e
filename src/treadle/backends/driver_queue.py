"""What the queues of CUDA's and OpenCL's drivers have in common."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, cast

from treadle.backends import failures, watching
from treadle.backends.code import Configured
from treadle.backends.interface import Queue, Submit, View


class DriverQueue(Queue):
    """Each function makes its own `Submit`, and the driver runs it later."""

    @abstractmethod
    def wait(self, mode: str = "auto") -> None:
        """Wait for the work queued so far and tidy up behind it, but raise no kernel's error."""

    def submitter(self, kernel: Configured, wait: bool) -> Submit:
        submit: Submit = cast(Any, kernel.function).submitter(self, kernel.config)
        submit = watching.timed(self, kernel, submit)

        def submit_and_wait(arguments: tuple[Any, ...]) -> None:
            submit(arguments)
            self.wait()

        return failures.answering(self, submit_and_wait) if wait else submit

    def clear(self, target: View) -> None:
        self.device.memory.clear(target, self)

    def synchronize(self, mode: str = "auto") -> None:
        self.wait(mode)
        failures.raise_after_wait(self)
