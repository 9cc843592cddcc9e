"""The rows of CUDA.jl's benchmarks, beside CuPy and PyTorch.

A few processes share the rows out and get ready at once. The rows are then timed one by one.
"""

import functools
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import geometric_mean, median

import treadle as td
from benchmarks.gpu import peers
from benchmarks.gpu.report import Section, cell, ratio
from benchmarks.gpu.throughput import admit, runs
from benchmarks.gpu.worker import Worker, take_turns
from benchmarks.report import times
from benchmarks.timing import once
from benchmarks.workloads.rows import COMPUTING, ROWS, latency, remarks
from benchmarks.workloads.workload import Workload, function_of

CONTESTANTS = ("treadle", "CuPy", "PyTorch")
PROCESSES = 12
ROUNDS = 3
BURST_SECONDS = 0.005


@functools.cache
def workload(name, is_small):
    return Workload(ROWS[name], is_small)


def enter(entry, is_small):
    name, contestant = entry
    runs[entry] = workload(name, is_small).checked(contestant)


def time_on_clock(entry):
    """The median seconds of a call in a short series, each of which starts on an idle device."""
    samples, deadline = [], time.perf_counter() + BURST_SECONDS
    while len(samples) < 3 or time.perf_counter() < deadline:
        samples.append(once(runs[entry]))
        td.synchronize()
    return median(samples) / ROWS[entry[0]].calls


def prepare(names, is_small):
    contestants = peers.present(CONTESTANTS)
    entries = [(name, c) for name in names for c in contestants if function_of(ROWS[name], c)]
    return admit(entries, lambda worker, entry: worker.call(enter, entry, is_small))


def measure(names, options):
    """By row, each contestant's seconds or its failure."""
    length = -(-len(names) // min(options.jobs, PROCESSES)) or 1  # Neighbours share kernels.
    shares = [names[first : first + length] for first in range(0, len(names), length)]
    with ThreadPoolExecutor(PROCESSES) as pool:
        ready = list(pool.map(lambda share: prepare(share, options.small), shares))
    found = {}
    for worker, entries, failures in ready:
        sample = functools.partial(worker.call, time_on_clock)
        found |= take_turns(entries, sample, 1 if options.small else ROUNDS, min) | failures
        worker.close()
    return {name: {c: found[name, c] for c in CONTESTANTS if (name, c) in found} for name in names}


def measure_latency(names):
    worker, contestants = Worker(), peers.present(CONTESTANTS)
    results = {
        name: {c: worker.call(latency.seconds, name, c) for c in latency.able(name, contestants)}
        for name in names
    }
    worker.close()
    return results


def means(results):
    for rival in CONTESTANTS[1:]:
        rows = [seconds for name, seconds in results.items() if name in COMPUTING]
        if known := [x for r in rows if (x := ratio(r.get(rival), r["treadle"]))]:
            mean = times(geometric_mean(known))
            yield f"On {len(known)} array/ rows that compute, {rival} takes {mean} in the mean."


def run(options):
    results = measure([name for name in options.rows if name in ROWS], options)
    results |= measure_latency([name for name in options.rows if name not in ROWS])
    caption = (
        "Microseconds on the clock, and the multiple of treadle's time. That includes allocating "
        "the result and waiting for the device, where CUDA.jl's row does."
    )
    return Section(
        "Workloads",
        " ".join([caption, *remarks(options.rows), *means(results)]),
        ["row", *CONTESTANTS],
        [
            (name, *(cell(seconds, c, 1e6, "treadle") for c in CONTESTANTS))
            for name, seconds in results.items()
        ],
        [],
        results,
    )
