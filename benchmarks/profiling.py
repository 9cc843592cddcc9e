"""What `td.profile()` adds to a small launch on each device, and the memory that it keeps."""

import tracemalloc
from functools import partial

import numpy as np

import treadle as td
from benchmarks.report import at_most, microseconds, print_table, times
from benchmarks.timing import race

N = 32
"""So few items that the kernel's own time does not count."""
LAUNCHES = 2000
MANY_LAUNCHES = 1_000_000
ROUNDS = 15
GOAL = 2


@td.jit
def count(x):
    i = td.grid(1)
    if i < x.size:
        x[i] += 1


def kernels(x, launches):
    for _ in range(launches):
        count[1, N](x)


def array_functions(x, launches):
    for _ in range(launches):
        td.add(x, 1, out=x)


def plain(work, x, stream, launches=LAUNCHES):
    with td.use_stream(stream):
        work(x, launches)
    stream.sync()


def profiled(work, x, stream, launches=LAUNCHES):
    """Reading the device's events is part of the cost."""
    with td.profile() as profile:
        plain(work, x, stream, launches)
    assert f" {launches:,} " in str(profile)
    return profile


def measure(device, work, is_default):
    # OpenCL keeps a stream's timers on once it has been profiled, so each side has its own.
    streams = [device.default_stream if is_default else device.create_stream() for _ in range(2)]
    x = td.zeros(N, np.int32)
    device.sync()
    sides = {
        "off": partial(plain, work, x, streams[0]),
        "on": partial(profiled, work, x, streams[1]),
    }
    for side in sides.values():
        side()
    np.testing.assert_array_equal(x.copy_to_host(), 2 * LAUNCHES)
    return race(sides, rounds=ROUNDS).values()


def kept_bytes():
    x, stream = td.zeros(N, np.int32), td.default_stream()
    tracemalloc.start()
    profile = profiled(kernels, x, stream, MANY_LAUNCHES)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del profile
    return kept


def run():
    rows, worst = [], {}
    cpu = td.Device("cpu")
    for device in td.get_devices():
        cases = [
            ("kernel, a created stream", kernels, False),
            ("td.add, a created stream", array_functions, False),
        ]
        if device is cpu:
            cases += [
                ("kernel, the default stream", kernels, True),
                ("td.add, the default stream", array_functions, True),
            ]
        for name, work, is_default in cases:
            with device:
                off, on = measure(device, work, is_default)
            added, label = (on - off) / off, device.filter_string
            worst[label] = max(worst.get(label, 0), added)
            figures = microseconds(off / LAUNCHES), microseconds(on / LAUNCHES), times(added)
            rows.append((f"{label}: {name}", *figures))
    print_table("A launch under td.profile()", ["", "off, µs", "on, µs", "added"], rows)
    with cpu:
        print(f"A profile of {MANY_LAUNCHES:,} launches keeps {kept_bytes() / 1e6:.1f} MB.\n")
    return [
        at_most(f"profiling, added to a launch on {name}", GOAL, x) for name, x in worst.items()
    ]
