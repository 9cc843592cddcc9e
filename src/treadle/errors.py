"""The exceptions that treadle raises, and the source positions that they point at."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple


class Span(NamedTuple):
    """A piece of one source line, and the call through which it was reached."""

    file: str
    function: str
    line: int
    text: str = ""
    start: int = 0
    end: int = 0
    caller: Span | None = None

    def chain(self) -> Iterator[Span]:
        """This span, then each call that led to it."""
        span: Span | None = self
        while span is not None:
            yield span
            span = span.caller

    def render(self) -> str:
        """The chain of calls in the form of a traceback, innermost first."""
        lines = []
        for span in self.chain():
            lead = "" if span is self else "called from "
            lines.append(f'  {lead}File "{span.file}", line {span.line}, in {span.function}')
            if text := span.text.strip():
                lines.append(f"    {text}")
                indent = len(span.text) - len(span.text.lstrip())
                if span is self and span.end > span.start >= indent:
                    lines.append(" " * (4 + span.start - indent) + "^" * (span.end - span.start))
        return "\n".join(lines)


class TreadleError(Exception):
    """The base of treadle's own errors."""


class CompileError(TreadleError):
    """A kernel says something that the kernel language does not allow.

    `message` is the cause alone, `span` is its place, and `hint` says what to write instead.
    """

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message, span, hint)
        self.message = message
        self.span = span
        self.hint = hint

    def __str__(self) -> str:
        parts = [self.message, self.span and self.span.render(), self.hint and f"hint: {self.hint}"]
        return "\n".join(filter(None, parts))


class LaunchError(TreadleError, ValueError):
    """A launch has a shape or arguments that the kernel cannot run with."""


class ArgumentError(LaunchError, TypeError):
    """A launch has too few or too many arguments, or one of the wrong type."""


class UnsupportedError(TreadleError):
    """The device lacks a feature."""


class PartitionError(UnsupportedError, ValueError):
    """A device cannot be split in the way that was asked for."""


class SanitizerError(TreadleError):
    """The sanitizer has found a race, or another fault that a GPU might show only now and then."""


class GraphError(TreadleError, RuntimeError, ValueError):
    """A graph cannot be built, or changed, in the way that was asked."""


class CUDAError(TreadleError):
    """NVIDIA's driver, or one of its libraries, refused a call."""


class NVRTCError(CUDAError):
    """NVIDIA's compiler refused a program. The message holds its log."""


class CUDAOutOfMemoryError(CUDAError, MemoryError):
    """A GPU has too little free memory. It stays usable."""


class CUDAWarning(RuntimeWarning):
    """The driver refused a clean-up that no caller was waiting for."""
