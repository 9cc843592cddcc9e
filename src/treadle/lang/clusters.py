"""Clusters: groups of blocks that run at once. If a launch names none, each block is one.

The names are CUDA.jl's, but indices start at 0.
"""

from __future__ import annotations

from collections.abc import Callable

from treadle.compiler import ir
from treadle.compiler.frontend.builtin import context, macro, portable
from treadle.compiler.frontend.values import Value
from treadle.compiler.types import int64
from treadle.lang.indices import Dim3, along, register
from treadle.lang.operations import emit


def _divided(op: str, blocks: str) -> Callable[[int], Value]:
    """What reads the quotient or remainder of a number of blocks by the cluster's size."""
    return lambda axis: emit(op, int64, along(blocks)(axis).ir, along("cluster_dim")(axis).ir)


clusterIdx = Dim3(
    "clusterIdx",
    _divided("floordiv", "block_idx"),
    "The cluster's index in the grid, in clusters, from 0.\n\n"
    "CUDA C++: `this_grid().cluster_index()`.",
)
blockIdxInCluster = Dim3(
    "blockIdxInCluster",
    _divided("mod", "block_idx"),
    "The block's index in its cluster, in blocks, from 0.\n\n"
    "CUDA C++: `this_cluster().block_index()`.",
)
clusterDim = Dim3(
    "clusterDim",
    along("cluster_dim"),
    "The size of a cluster, in blocks. A size has no base.\n\n"
    "CUDA C++: `this_cluster().dim_blocks()`.",
)
gridClusterDim = Dim3(
    "gridClusterDim",
    _divided("floordiv", "grid_dim"),
    "The size of the grid, in clusters. A size has no base.\n\n"
    "CUDA C++: `this_grid().dim_clusters()`.",
)


@portable()
def block_rank() -> int:
    index = blockIdxInCluster
    return index.x + clusterDim.x * (index.y + clusterDim.y * index.z)


@portable()
def cluster_size() -> int:
    return clusterDim.x * clusterDim.y * clusterDim.z


linearBlockIdxInCluster = register(
    "linearBlockIdxInCluster",
    lambda: context().call_builtin("block_rank"),
    "The block's rank in its cluster, in blocks, from 0, with x moving fastest.\n\n"
    "CUDA C++: `this_cluster().block_rank()`.",
)
linearClusterSize = register(
    "linearClusterSize",
    lambda: context().call_builtin("cluster_size"),
    "The size of a cluster over all axes, in blocks. A size has no base.\n\n"
    "CUDA C++: `this_cluster().num_blocks()`.",
)


@macro()
def cluster_sync() -> None:
    """Wait for all threads of the cluster, and see what they wrote.

    CUDA C++: `this_cluster().sync()`.
    """
    emit("cluster_barrier", ir.void)
