"""Memory that is private to one thread."""

from __future__ import annotations

from typing import Any

from treadle.compiler.frontend.builtin import macro
from treadle.lang.allocation import allocate
from treadle.lang.operations import KernelArray

__all__ = ["array"]


@macro()
def array(shape: int | tuple[int, ...], dtype: Any, alignment: int | None = None) -> KernelArray:
    """An uninitialised array for each thread, of a constant shape. CUDA C++: `T a[n]`."""
    view: KernelArray = allocate("local", shape, dtype, alignment, object())
    return view


def __dir__() -> list[str]:
    return __all__
