"""The passes that every back end shares, in order."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.passes.dead_code import remove_dead_code
from treadle.compiler.passes.guards import return_early
from treadle.compiler.passes.simplify import SMALL_GRID, simplify
from treadle.compiler.verifier import verify

__all__ = ["SMALL_GRID", "specialize"]


def specialize(
    program: ir.Program,
    block: tuple[int, int, int],
    is_small: bool,
    cluster: tuple[int, int, int] = (1, 1, 1),
    is_cooperative: bool = False,
) -> ir.Program:
    """The program, optimised for one shape of block and of cluster.

    `is_small` promises at most SMALL_GRID threads along each axis, so indices fit in 32 bits.
    No `cluster_dim` is left, and in a cluster of one block no other trace of clusters either.
    """
    verify(program)
    program = program._replace(block=block, cluster=cluster)
    for _ in range(2):  # The second round sees through the constructs that the first dissolved.
        program = simplify(program, is_small)
        remove_dead_code(program)
        return_early(program)
    verify(program)
    has_grid_barrier = ir.holds([program.root], {"grid_barrier"})
    return program._replace(is_cooperative=is_cooperative or has_grid_barrier)
