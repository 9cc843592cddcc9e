"""Random runs of accesses and barriers get the verdict that plain Python gives."""

from collections import Counter, defaultdict

import numpy as np

import treadle as td

BLOCKS, THREADS, STEPS, CELLS = 5, 64, 7, 200
READ_SHARED, WRITE_SHARED, READ_GLOBAL, WRITE_GLOBAL, BARRIER = range(5)


@td.jit
def follow(script, data, totals, salt):
    """A step is what to do, the range of threads that do it, and their first cell and stride."""
    shared, t, total = td.shared.array(CELLS, td.int64), td.threadIdx.x, 0
    for step in range(STEPS):
        what, low, high, first, stride = script[td.blockIdx.x, step]
        cell, value = first + stride * t, (salt * STEPS + step) * 1000 + td.grid(1)
        if what == BARRIER:
            td.syncthreads()
        elif low <= t < high:
            if what == READ_SHARED:
                total += shared[cell]
            elif what == WRITE_SHARED:
                shared[cell] = value
            elif what == READ_GLOBAL:
                total += data[td.blockIdx.x * CELLS + cell]
            else:
                data[td.blockIdx.x * CELLS + cell] = value
    totals[td.grid(1)] = total


def expected(script):
    accesses, verdict = defaultdict(list), "sound"
    for block, steps in enumerate(script.tolist()):
        phase = 0
        for what, low, high, first, stride in steps:
            phase += what == BARRIER
            for t in range(low, high) if what != BARRIER else ():
                is_write, is_shared = what % 2, what < READ_GLOBAL
                earlier = accesses[is_shared, block * CELLS + first + stride * t]
                for writes, other_block, other_phase, thread in earlier:
                    is_ordered = other_block == block and (other_phase < phase or thread == t)
                    if (writes or is_write) and not is_ordered:
                        return "race"
                if is_shared and not is_write and not any(access[0] for access in earlier):
                    verdict = "unset"
                earlier.append((is_write, block, phase, t))
    return verdict


def random_step(rng):
    what = rng.choice(5, p=[0.2, 0.2, 0.15, 0.15, 0.3])
    low, high = rng.choice([0, 0, 0, 5, 32]), rng.choice([33, 40, THREADS, THREADS])
    first, stride = rng.choice([0, 0, 0, 0, 1, 32]), rng.choice([1, 1, 1, 1, 1, 1, 0, 2])
    if what >= READ_GLOBAL and rng.random() < 0.05:
        first = CELLS - 10  # Into the next block's part.
    return what, low, high, first, stride


def test_the_verdicts_agree(sanitized, rng):
    data, totals = np.zeros((BLOCKS + 1) * CELLS, np.int64), np.zeros(BLOCKS * THREADS, np.int64)
    verdicts = Counter()
    for salt in range(1, 500):
        steps = [(WRITE_SHARED, 0, THREADS, 0, 1), *(random_step(rng) for _ in range(STEPS - 1))]
        script = np.array([steps] * BLOCKS)
        script[rng.integers(BLOCKS), rng.integers(STEPS)] = random_step(rng)
        try:
            follow[BLOCKS, THREADS](script, data, totals, salt)
            verdict = "sound"
        except td.SanitizerError as error:
            verdict = "race" if str(error).startswith("race") else "unset"
        assert verdict == expected(script), script
        verdicts[verdict] += 1
    assert min(verdicts[name] for name in ("sound", "race", "unset")) > 10
