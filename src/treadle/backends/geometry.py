"""The shape of a launch, checked against a device's limits."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple, TypeAlias

from treadle.backends.interface import Limits
from treadle.compiler.passes import SMALL_GRID
from treadle.errors import LaunchError, UnsupportedError

Dims: TypeAlias = tuple[int, int, int]


class Geometry(NamedTuple):
    grid: Dims
    """In blocks, with clusters too."""
    block: Dims
    shared_bytes: int
    cluster: Dims = (1, 1, 1)
    is_cooperative: bool = False
    hints: tuple[tuple[str, Any], ...] = ()
    """Named advice on scheduling, which a device may ignore."""

    @property
    def is_small(self) -> bool:
        return all(g * b <= SMALL_GRID for g, b in zip(self.grid, self.block, strict=True))


def whole_number(value: Any, role: str, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        hint = "; use // or math.ceil" if isinstance(value, float) else ""
        raise LaunchError(f"{role} must be an integer, not {value!r}{hint}") from None
    if number < least:
        raise LaunchError(f"{role} must be at least {least}, not {number}")
    return number


def dims(value: Any, role: str) -> Dims:
    """One to three sizes, as three."""
    if type(value) is int and value > 0:
        return value, 1, 1
    sizes = value if isinstance(value, tuple | list) else [value]
    if not 1 <= len(sizes) <= 3:
        raise LaunchError(f"a {role} has 1, 2 or 3 sizes, not {value!r}")
    x, y, z = (whole_number(size, f"a {role} size", 1) for size in (*sizes, 1, 1)[:3])
    return x, y, z


def _dims(value: Any, role: str, most: Dims) -> Dims:
    sizes = dims(value, role)
    for axis, size, limit in zip("xyz", sizes, most, strict=True):
        if size > limit:
            raise LaunchError(f"the {role}'s {axis} size is {size}, over the limit of {limit}")
    return sizes


def geometry(
    grid: Any,
    block: Any,
    shared_bytes: Any,
    limits: Limits,
    cluster: Any = 1,
    is_cooperative: bool = False,
    hints: tuple[tuple[str, Any], ...] = (),
) -> Geometry:
    """A launch's shape as the user gave it, checked. The grid counts blocks."""
    result = Geometry(
        _dims(grid, "grid", limits.max_grid_dim),
        _dims(block, "block", limits.max_block_dim),
        whole_number(shared_bytes, "the size of dynamic shared memory", 0),
        _dims(cluster, "cluster", limits.max_grid_dim),
        is_cooperative,
        hints,
    )
    if (threads := math.prod(result.block)) > limits.max_threads_per_block:
        limit = limits.max_threads_per_block
        raise LaunchError(f"a block of {threads} threads is over the limit of {limit}")
    check_shared_bytes(result.shared_bytes, limits)
    _check_cluster(result, limits.max_cluster_blocks)
    return result


def _check_cluster(shape: Geometry, limit: int) -> None:
    if (blocks := math.prod(shape.cluster)) == 1:
        return
    if not limit:
        raise UnsupportedError(
            "this device has no clusters: use the native CPU, or CUDA from compute capability 9.0"
        )
    if blocks > limit:
        raise LaunchError(f"a cluster of {blocks} blocks is over the limit of {limit}")
    if any(map(operator.mod, shape.grid, shape.cluster)):
        raise LaunchError(f"a grid of {shape.grid} is not whole clusters of {shape.cluster}")


def check_shared_bytes(size: int, limits: Limits) -> None:
    if size > limits.max_shared_bytes:
        limit = limits.max_shared_bytes
        raise LaunchError(f"{size} bytes of shared memory are over the limit of {limit}")


def check_priority(priority: int, allowed: range) -> None:
    if priority not in allowed:
        raise LaunchError(f"priority must be from {allowed[0]} to {allowed[-1]}, not {priority}")
