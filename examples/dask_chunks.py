"""A kernel, and an algorithm with state, on each chunk of a Dask array. Needs dask[distributed].

What is under `td.jit` pickles with its source, which the workers need in order to compile it. A
plain function of this script would arrive without. Each worker uses its own current device. Give
`Client` the address of a scheduler to use other machines.
"""

from functools import partial

import dask
import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import treadle as td

GAIN, OFFSET = 0.125, -40.0
LOWEST, HIGHEST = -10.0, 60.0


@td.jit
def to_celsius(counts, degrees):
    i = td.grid(1)
    if i < counts.size:
        degrees[i] = GAIN * counts[i] + OFFSET


def calibrate(counts):
    degrees = np.empty(counts.shape, np.float32)
    to_celsius.forall(counts.size)(counts, degrees)
    return degrees


@td.jit(device=True)
def is_plausible(rejected, reading):
    if LOWEST <= reading <= HIGHEST:
        return True
    td.atomic.add(rejected, int(reading > HIGHEST), 1)
    return False


def screen(degrees):
    """The plausible readings of a chunk, and how many were too low and too high."""
    rejected = td.zeros(2, td.int64)  # Each chunk has its own state, and all share the code.
    kept = td.filter(partial(is_plausible, rejected), degrees)
    return kept.copy_to_host(), rejected.copy_to_host()


def main():
    counts = da.random.default_rng(0).integers(0, 1024, 40_000, np.uint16, chunks=5_000)
    degrees = counts.map_blocks(calibrate, meta=np.empty(0, np.float32))
    screened = [dask.delayed(screen)(chunk) for chunk in degrees.to_delayed()]

    # Even without a dashboard the scheduler serves HTTP, by default on a fixed port.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=scheduler
    )
    with cluster, Client(cluster):
        readings, chunks = dask.compute(counts, screened)

    kept = np.concatenate([kept for kept, _ in chunks])
    too_low, too_high = sum(rejected for _, rejected in chunks)
    expected = GAIN * readings + OFFSET
    np.testing.assert_array_equal(kept, expected[(expected >= LOWEST) & (expected <= HIGHEST)])
    assert (too_low, too_high) == ((expected < LOWEST).sum(), (expected > HIGHEST).sum())
    print(f"kept {kept.size} readings; {too_low} were too low and {too_high} too high")


if __name__ == "__main__":  # Each worker process imports this file.
    main()
