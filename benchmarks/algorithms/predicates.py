"""cuda.compute's benchmark of `select`: four kinds of input and predicate, run and compiled.

A fifth, stateless, is the stateful case with its limit written in. This file imports no peer,
so that a new process has loaded nothing of the compiler.
"""

import os
import shutil
import tempfile
import time

import numpy as np

import treadle as td
from benchmarks.report import at_most, print_table, times
from benchmarks.timing import fresh_process, race
from treadle import compute

KINDS = ("array", "iterator", "struct", "stateful", "stateless")
SIZES = (10**4, 10**5, 10**6)
COMPILED_SIZE = 100
RUN_ROUNDS, WARM_ROUNDS, FRESH_ROUNDS = 9, 5, 3
PAIR = np.dtype([("x", np.int32), ("y", np.int32)], align=True)


class Selection:
    def __init__(self, kind, n):
        self.kind, self.n = kind, n
        numbers = np.random.default_rng(0).integers(0, 100, 2 * n, np.int32)
        self.items = numbers.view(PAIR) if kind == "struct" else numbers[:n]
        self.source, self.sink = td.to_device(self.items), td.to_device(np.zeros_like(self.items))
        self.count = td.to_device(np.zeros(2, np.uint64))
        self.limit = td.to_device(np.array([50], np.int32))

    def arguments(self):
        source, limit = self.source, self.limit
        if self.kind == "iterator":
            source = compute.CacheModifiedInputIterator(source, "stream")
        cond = {
            "array": lambda x: x % 2 == 0,
            "iterator": lambda x: x < 50,
            "struct": lambda p: p.x > 50 and p.y > 50,
            "stateful": lambda x: x > limit[0],
            "stateless": lambda x: x > 50,
        }[self.kind]
        return {"d_in": source, "d_out": self.sink, "d_num_selected_out": self.count, "cond": cond}

    def make(self):
        return compute.make_select(**self.arguments())

    def run(self):
        arguments = self.arguments()
        select = compute.make_select(**arguments)
        size = select(temp_storage=None, num_items=self.n, **arguments)
        select(temp_storage=td.device_array(size, np.uint8), num_items=self.n, **arguments)
        td.synchronize()

    def call(self):
        compute.select(num_items=self.n, **self.arguments())
        td.synchronize()

    def check(self):
        x = self.items
        if self.kind == "struct":
            passes = (x["x"] > 50) & (x["y"] > 50)
        else:
            passes = {"array": x % 2 == 0, "iterator": x < 50}.get(self.kind, x > 50)
        found = self.sink.copy_to_host()[: self.count.copy_to_host()[0]]
        np.testing.assert_array_equal(found, x[passes], err_msg=self.kind)


def add(a, b, c):
    i = td.grid(1)
    if i < c.size:
        c[i] = a[i] + b[i]


def compiling(action):
    """The seconds of `action`, which finds nothing in memory or on disk."""
    compute.clear_all_caches()
    shutil.rmtree(os.environ["TREADLE_CACHE_DIR"], ignore_errors=True)
    before, start = td.cache_info(), time.perf_counter()
    action()
    seconds, after = time.perf_counter() - start, td.cache_info()
    assert after.compilations > before.compilations and after.disk_hits == before.disk_hits
    return seconds


def first_use(kind, is_make=False):
    """The seconds of a first launch, a first call on the largest size, or `make_select` alone."""
    if kind == "a kernel":
        a, b, c = np.random.default_rng(0).random((3, COMPILED_SIZE), np.float32)
        seconds = compiling(lambda: td.jit(add)[1, COMPILED_SIZE](a, b, c))
        np.testing.assert_array_equal(c, a + b)
        return seconds
    selection = Selection(kind, COMPILED_SIZE if is_make else SIZES[-1])
    seconds = compiling(selection.make if is_make else selection.call)
    if is_make:
        selection.run()
    selection.check()
    return seconds


def time_runs():
    results = {}
    for n in SIZES:
        selections = {kind: Selection(kind, n) for kind in KINDS}
        for selection in selections.values():
            selection.run()
            selection.check()
        results[n] = race({kind: s.run for kind, s in selections.items()}, rounds=RUN_ROUNDS)
    rows = [(kind, *(f"{r[kind] * 1e6:.1f}" for r in results.values())) for kind in KINDS]
    print_table("Make, size, allocate and run a select: µs", ["", *(f"{n:,}" for n in SIZES)], rows)
    return results


def time_compilations(cache):
    kinds = {kind: kind for kind in ("a kernel", *KINDS)}

    def in_a_fresh_process(kind):
        with fresh_process(TREADLE_CACHE_DIR=cache) as pool:
            return pool.apply(first_use, [kind])

    with fresh_process(TREADLE_CACHE_DIR=cache) as pool:  # Its first round warms the compiler.
        results = {
            "make_select": race(kinds, lambda k: pool.apply(first_use, [k, True]), WARM_ROUNDS),
            "first call": race(kinds, lambda k: pool.apply(first_use, [k]), WARM_ROUNDS),
        }
    results["first call, new process"] = race(kinds, in_a_fresh_process, FRESH_ROUNDS)
    cell = lambda r, kind: f"{r[kind] * 1e3:.0f} {times(r[kind] / r['a kernel']):>6}"
    rows = [(kind, *(cell(r, kind) for r in results.values())) for kind in kinds]
    title = "Compiling a select: ms, and the multiple of a small kernel's first launch"
    print_table(title, ["", *results], rows)
    return results


def run(_names):
    runs = time_runs()
    with tempfile.TemporaryDirectory() as folder:
        compilations = time_compilations(os.path.join(folder, "cache"))
    cost_of_state = lambda seconds: seconds["stateful"] / seconds["stateless"]
    return [
        at_most("select, stateful run, worst", 1.05, max(map(cost_of_state, runs.values()))),
        at_most("select, stateful compile", 1.05, cost_of_state(compilations["make_select"])),
        *(
            at_most(f"select, {use}", 3, max(r[kind] for kind in KINDS) / r["a kernel"])
            for use, r in compilations.items()
        ),
    ]
