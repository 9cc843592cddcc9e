"""What a kernel has told the host, as a line of text or as an exception."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from treadle.backends.interface import HostArray
from treadle.compiler import ir
from treadle.compiler.types import ScalarType
from treadle.errors import Span, TreadleError

LOG_WORDS = 2 << 20
"""The uint64 of a driver's log. A line is its site + 1, its kernel's number and its operands."""
FAILURE_WORDS = 256
"""Those of a driver's failure: site + 1, kernel, block (3), thread (3), then the operands."""

_kernel_numbers = itertools.count()


class Record(NamedTuple):
    report: ir.Report
    span: Span | None
    types: list[ScalarType]
    words: list[int]
    """The bits of each operand."""


class Reader:
    """Knows what the records of a kernel mean."""

    def __init__(self, name: str, sites: list[ir.Value]) -> None:
        self.name = name
        self.number = next(_kernel_numbers)
        self._sites = [(site.attr, site.span, [arg.type for arg in site.args]) for site in sites]

    def record(self, site: int, words: HostArray) -> Record:
        report, span, types = self._sites[site]
        return Record(report, span, types, words[: len(types)].tolist())


def read_failure(words: HostArray, readers: Mapping[int, Reader]) -> BaseException:
    site, kernel, *position = words[:8].tolist()
    record = readers[kernel].record(site - 1, words[8:])
    return error_of(record, readers[kernel].name, tuple(position[:3]), tuple(position[3:]))


def read_log(log: HostArray, readers: Mapping[int, Reader]) -> tuple[str, int]:
    """The lines before the first zero or the end, and how many words they take."""
    lines, at = [], 0
    while at < log.size and (site := int(log[at])):
        record = readers[int(log[at + 1])].record(site - 1, log[at + 2 :])
        lines.append(text_of(record))
        at += 2 + len(record.words)
    return "".join(lines), at


def warn_of_lost_lines() -> None:
    message = f"kernels printed over {LOG_WORDS >> 17} MiB between waits: lines were lost"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def text_of(record: Record) -> str:
    def number(position: int, spec: str) -> str:
        type_ = record.types[position]
        value = np.uint64(record.words[position]).astype(f"u{type_.itemsize}").view(type_.dtype)
        text = str(value)  # The shortest digits that name this float32, not those of its float64.
        if spec == "+":
            return text if text.startswith("-") else f"+{text}"
        return format(value, spec) if spec else text

    return "".join(
        piece if isinstance(piece, str) else number(*piece) for piece in record.report.pieces
    )


def error_of(
    record: Record, kernel: str, block: tuple[int, ...], thread: tuple[int, ...]
) -> BaseException:
    exception = record.report.exception or TreadleError
    parts = (
        text_of(record),
        record.span and record.span.render(),
        f"  in thread {thread} of block {block}, in a launch of {kernel}",
    )
    message = "\n".join(filter(None, parts))
    try:
        return exception(message)
    except TypeError:  # The class wants other arguments.
        return exception.__new__(exception, message)
