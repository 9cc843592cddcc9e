"""Memory that a kernel only reads."""

from __future__ import annotations

from typing import Any

from treadle.compiler.frontend.builtin import macro
from treadle.compiler.frontend.inputs import CONSTANT_MEMORY
from treadle.compiler.frontend.values import ArrayView, describe
from treadle.errors import CompileError

__all__ = ["array_like"]


@macro()
def array_like(ary: Any) -> Any:
    """A read-only view of a captured array. CUDA C++: `__constant__`.

    Like every capture, it is read afresh at each launch.
    """
    if not isinstance(ary, ArrayView):
        raise CompileError(f"const.array_like() takes an array, not {describe(ary)}")
    return ary.replace(owners=ary.owners | {CONSTANT_MEMORY})


def __dir__() -> list[str]:
    return __all__
