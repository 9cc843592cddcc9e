"""Cooperative groups, as numba.cuda has them: the whole grid, and its barrier."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.frontend.builtin import macro
from treadle.lang.operations import emit

__all__ = ["GridGroup", "this_grid"]


class GridGroup:
    """All the threads of a launch. CUDA C++: `cooperative_groups::grid_group`."""

    @macro()
    def sync(self) -> None:
        """Wait for all threads of the grid, and see what they wrote. CUDA C++: `grid.sync()`.

        It makes the launch cooperative, so the device must be able to hold all its blocks at once.
        """
        emit("grid_barrier", ir.void)


_GRID = GridGroup()


@macro()
def this_grid() -> GridGroup:
    """The group of all the launch's threads. CUDA C++: `cooperative_groups::this_grid()`."""
    return _GRID


def __dir__() -> list[str]:
    return __all__
