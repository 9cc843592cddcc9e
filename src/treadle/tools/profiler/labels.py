"""What the profiler calls things. treadle's own kernels go by the function that the user called."""

from __future__ import annotations

import functools
import os
import sys
from types import CodeType, FrameType
from typing import NamedTuple

import treadle
from treadle.backends import watching
from treadle.compiler.interruptions import uninterrupted
from treadle.core.kernel import Kernel

KERNEL, GRAPH, COPY, COMPILE, RANGE = "kernel", "graph", "copy", "compile", "range"

_PACKAGE = os.path.dirname(treadle.__file__) + os.sep
_FORWARDERS = {
    _PACKAGE + os.path.join(*p) for p in [("arrays", "methods.py"), ("compute", "objects.py")]
}
"""Their methods only call the function of the same name."""
_MADE_BY = {"Vectorized": "td.vectorize", "Generalized": "td.guvectorize", "Reduce": "td.reduce"}


class Label(NamedTuple):
    kind: str
    name: str
    is_counted: bool = True
    """False for a step whose time belongs to a call that is counted elsewhere."""


def file_of(origin: object) -> str:
    code = getattr(getattr(origin, "py_func", origin), "__code__", None)
    return code.co_filename if code else ""


def is_own(file: str) -> bool:
    """Whether a file's kernels are part of the algorithms or the array functions."""
    return file.startswith(_PACKAGE) and not file.startswith(f"{_PACKAGE}tools")


def label_of(work: object) -> Label:
    """For what `watching.timed` is told, or a kernel's origin."""
    if work is None or work == watching.GRAPH:
        return Label(GRAPH, watching.GRAPH)
    if isinstance(work, str):
        return Label(COPY, work)
    if isinstance(work, Kernel):
        spelled = (name for name, s in work._code.symbol_mapping.items() if s == work._symbol)
        return Label(KERNEL, next(spelled, work._symbol))
    return Label(KERNEL, str(getattr(work, "__name__", work)))


@functools.cache
def _copying() -> CodeType:
    """What an array calls for a copy that takes a kernel."""
    with uninterrupted():
        from treadle.arrays.assignment import copy_by_kernel  # A program may never need that layer.
    return copy_by_kernel.__code__


def entry_point() -> tuple[CodeType | None, bool]:
    """The function by which this thread came into treadle, and whether it is copying now."""
    frame: FrameType | None = sys._getframe(1)
    outermost, is_copy, copying = None, False, _copying()
    while frame and (file := (code := frame.f_code).co_filename).startswith(_PACKAGE):
        if code is copying:
            is_copy = True
        elif file not in _FORWARDERS:
            outermost = code
        frame = frame.f_back
    return outermost, is_copy


def entry_name(code: CodeType | None) -> str:
    """Such as "td.sum", "compute.reduce_into" or "Array.__getitem__"."""
    if code is None:
        return "treadle"
    owner, _, name = code.co_qualname.rpartition(".")
    if owner:
        return _MADE_BY.get(owner, code.co_qualname)
    package = code.co_filename.removeprefix(_PACKAGE).partition(os.sep)[0]
    return f"{package if package in ('compute', 'random') else 'td'}.{name}"


def own_label(step: str, entry: CodeType | None, is_copy: bool) -> Label:
    if is_copy:
        return Label(COPY, f"{entry_name(entry)} (by a kernel)")
    return Label(KERNEL, f"{entry_name(entry)} ({step.strip('_')})")
