"""`treadle.compute` beside CUB itself, and beside CuPy and PyTorch, which are built on it.

A case has a process to itself. Several get ready at once, and are then timed one by one.
"""

import functools
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import geometric_mean, median

import treadle as td
from benchmarks.algorithms.cases import CASES, IN_MEANS, SIZES, STREAMING
from benchmarks.gpu import cub, peers
from benchmarks.gpu.report import Section, cell, ratio
from benchmarks.gpu.throughput import LAUNCHES, admit, runs, time_on_device
from benchmarks.gpu.worker import Worker, failed, take_turns
from benchmarks.report import UNKNOWN, Target
from benchmarks.workloads.workload import on_host

ROUNDS = 5
GOAL = 0.9
SMALL, LARGE = 3000, 1 << 26
METHODS = {"CUB": "cub", "treadle": "treadle", "CuPy": "cupy", "PyTorch": "torch"}


@functools.cache
def workload(name, n):
    """A case, its inputs and its outputs. All contestants work in the very same device memory."""
    case = CASES[name](n)
    return case, *([td.to_device(x) for x in xs] for xs in (case.inputs, case.blank_outputs()))


def call_of(contestant, case, arrays, library):
    if contestant == "CUB":
        return cub.call(library, case.n, arrays)
    if contestant == "CuPy":
        os.environ["CUPY_ACCELERATORS"] = "cub"
        import cupy

        return case.cupy(cupy, *map(cupy.asarray, arrays))
    if contestant == "PyTorch":
        import torch

        if not torch.cuda.is_available():
            raise RuntimeError("this PyTorch has no CUDA")
        return case.torch(torch, *(torch.as_tensor(x, device="cuda") for x in arrays))
    return case.treadle(*arrays)


def enter(name, n, contestant, library):
    case, inputs, outputs = workload(name, n)
    for output, blank in zip(outputs, case.blank_outputs(), strict=True):
        output.copy_to_device(blank)
    run = call_of(contestant, case, [*inputs, *outputs], library)
    case.check(map(on_host, case.results(run, outputs)), contestant)
    runs[n, contestant] = run


def time_both(entry, launches):
    """The seconds of a call on the device, and on the clock until its result is ready."""
    on_device, on_clock = time_on_device(entry, launches), []
    for _ in range(launches):
        start = time.perf_counter()
        runs[entry]()
        td.synchronize()
        on_clock.append(time.perf_counter() - start)
    return on_device, min(on_clock)


def sizes_of(name, is_small):
    return [SMALL] if is_small else [*SIZES, LARGE] if name in STREAMING else SIZES


def prepare(name, is_small, build):
    """Like `admit`, for each size and contestant. CUB comes last, to give nvcc time."""

    def enter_in(worker, entry):
        n, contestant = entry
        library = build.result() if contestant == "CUB" else None
        return library if failed(library) else worker.call(enter, name, n, contestant, library)

    able = [c for c in peers.present(METHODS) if getattr(CASES[name], METHODS[c])]
    able.sort(key="CUB".__eq__)
    return admit([(n, c) for c in able for n in sizes_of(name, is_small)], enter_in)


def architecture():
    return td.Device().arch


def measure(names, options, folder):
    """By case and size, each contestant's two times or its failure."""
    worker = Worker()
    arch = worker.call(architecture)
    worker.close()
    rounds, launches = (1, 1) if options.small else (ROUNDS, LAUNCHES)
    medians = lambda samples: [median(times) for times in zip(*samples, strict=True)]
    results = {}
    with ThreadPoolExecutor(options.jobs) as builders, ThreadPoolExecutor(options.jobs) as pool:
        builds = {
            name: builders.submit(cub.build, CASES[name](SMALL), arch, f"{folder}/{name}.so")
            for name in names
            if CASES[name].cub and peers.present(["CUB"])
        }
        for first in range(0, len(names), options.jobs):
            batch = names[first : first + options.jobs]
            ready = list(pool.map(lambda x: prepare(x, options.small, builds.get(x)), batch))
            for name, (worker, entries, failures) in zip(batch, ready, strict=True):
                sample = lambda entry, w=worker: w.call(time_both, entry, launches)
                found = take_turns(entries, sample, rounds, medians) | failures
                for n in sizes_of(name, options.small):
                    results[name, n] = {c: found[n, c] for c in METHODS if (n, c) in found}
            for worker, _, _ in ready:
                worker.close()
    return results


def targets(measure, speeds):
    """For the mean and the worst of the cases that count. Neither is met while one is missing."""
    speeds = {row: x for row, x in speeds.items() if row[0] in IN_MEANS or row[0] in STREAMING}
    known, goal = {row: x for row, x in speeds.items() if x}, f"at least {GOAL:.0%}"
    if not known:
        return [Target(measure, goal, UNKNOWN, None)]
    worst = min(known, key=known.get)

    def target(kind, speed, note=""):
        is_met = speed >= GOAL and (len(known) == len(speeds) or None)
        return Target(f"{measure}, {kind}", goal, f"{speed:.0%}{note}", is_met)

    return [
        target(f"mean of {len(known)}", geometric_mean(known.values())),
        target("worst", known[worst], " ({} of {:,})".format(*worst)),
    ]


def run(options):
    with tempfile.TemporaryDirectory() as folder:
        results = measure(options.algorithms, options, folder)
    on_device, on_clock = (
        {row: {c: x if failed(x) else x[i] for c, x in r.items()} for row, r in results.items()}
        for i in range(2)
    )

    def speeds(*rivals):
        """treadle's speed on the device, beside the fastest of `rivals`."""
        beside = lambda r: filter(None, (ratio(r.get(c), r["treadle"]) for c in rivals))
        return {row: min(beside(r), default=None) for row, r in on_device.items()}

    def cells(row):
        device = [cell(on_device[row], c, 1e6, "CUB") for c in METHODS]
        return *device, *(cell(on_clock[row], c, 1e6, None, digits=0) for c in METHODS)

    return Section(
        "Algorithms",
        "Microseconds on the device, with the multiple of CUB's time, and then on the clock for "
        "one call and the wait for it. A peer that waits within a call has its Python in both. "
        "CUB's temporary storage is allocated beforehand.",
        ["case", "items", *METHODS, *(f"{c}, clock" for c in METHODS)],
        [(name, f"{n:,}", *cells((name, n))) for name, n in results],
        targets("algorithms, speed beside CUB", speeds("CUB"))
        + targets("algorithms, speed beside CuPy and PyTorch", speeds("CuPy", "PyTorch")),
        {f"{name} of {n:,}": r for (name, n), r in on_device.items()},
    )
