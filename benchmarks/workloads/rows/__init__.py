"""The 84 rows of CUDA.jl's benchmarks, under their names there.

Julia is column-major, so shapes are reversed to keep the layout: its `dims=1` is the last axis.
"""

from fnmatch import fnmatchcase

from benchmarks.workloads.rows import (
    copies,
    folds,
    integration,
    iteration,
    kernels,
    latency,
    orders,
    randoms,
    volumerhs,
    waits,
)

_ON_ARRAYS = folds.ROWS | copies.ROWS | iteration.ROWS | orders.ROWS | randoms.ROWS
ROWS = (
    {f"array/{name}": row for name, row in _ON_ARRAYS.items()}
    | kernels.ROWS
    | integration.ROWS
    | volumerhs.ROWS
    | waits.ROWS
)
NAMES = [*ROWS, *latency.NAMES]

ONLY_MOVING = [f"array/{name}" for name in [*copies.ROWS, "iteration/scalar"]]
COMPUTING = [name for name in ROWS if name.startswith("array/") and name not in ONLY_MOVING]


def matching(*patterns):
    """The names that start with any of `patterns`, which may have a shell's wildcards."""
    return [name for name in NAMES if any(fnmatchcase(name, f"{p}*") for p in patterns)]


def remarks(names):
    """Where the rows of `names` differ from CUDA.jl's."""
    found = [ROWS[name].remark if name in ROWS else latency.remark(name) for name in names]
    return list(dict.fromkeys(filter(None, found)))
