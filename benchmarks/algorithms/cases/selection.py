"""Jobs that keep some of their items: those that pass a test, and the first of each run."""

import numpy as np

from benchmarks.algorithms.cases.case import Case
from benchmarks.peers import compile_loop, prange, threads

MEAN_RUN = 8


def select_loop(x, out, count, starts):
    """Counts what each thread's part keeps, and then packs it without a branch."""
    parts, half = starts.size - 1, np.float32(0.5)
    for part in prange(parts):
        items, kept = x[part * x.size // parts : (part + 1) * x.size // parts], np.int32(0)
        for i in range(items.size):
            kept = np.int32(kept + np.int32(items[i] > half))
        starts[part + 1] = kept
    for part in range(parts):
        starts[part + 1] += starts[part]
    for part in prange(parts):
        items = x[part * x.size // parts : (part + 1) * x.size // parts]
        place, stop = np.uint64(starts[part]), items.size
        while stop and not items[stop - 1] > half:  # These would be stored in the next part.
            stop -= 1
        for i in range(stop):
            item = items[i]
            out[place] = item
            place += np.uint64(item > half)
    count[0] = starts[parts]


class Select(Case):
    algorithm = "select"
    cub = (
        "cub::DeviceSelect::If("
        "temp, bytes, in0, out0, out1, n, [] __device__(float x) -> bool { return x > 0.5f; })"
    )

    def generate(self, rng, n):
        x = rng.random(n, np.float32)
        kept = x.compress(x > 0.5)
        return [x], [kept, np.array([kept.size], np.int64)]

    def output_lengths(self):
        return [self.n, 1]

    def arguments(self, x, out, count):
        cond = lambda x: x > 0.5
        return {
            "d_in": x,
            "d_out": out,
            "d_num_selected_out": count,
            "cond": cond,
            "num_items": self.n,
        }

    def numpy(self, x, out, count):
        mask = np.empty(self.n, bool)

        def run():  # several times as fast as x[mask]
            places = np.flatnonzero(np.greater(x, 0.5, out=mask))
            x.take(places, out=out[: places.size], mode="clip")
            count[0] = places.size

        return run

    def torch(self, torch, x, out, count):
        mask = torch.empty_like(x, dtype=torch.bool)

        def run():  # faster than masked_select
            places = torch.gt(x, 0.5, out=mask).nonzero().view(-1)
            return [torch.index_select(x, 0, places, out=out[: len(places)]), len(places)]

        return run

    def cupy(self, cupy, x, out, count):
        return lambda: [kept := x[x > 0.5], len(kept)]

    def numba(self, x, out, count):
        loop, starts = compile_loop(select_loop), np.zeros(threads() + 1, np.int64)
        return lambda: loop(x, out, count, starts)


def runs_loop(x, keys, lengths, count, starts, heads):
    """Selects the places where runs start, as `select_loop` does, and takes their differences."""
    parts, pairs = starts.size - 1, x.size - 1
    for part in prange(parts):
        items, found = x[part * pairs // parts : (part + 1) * pairs // parts + 1], np.int32(0)
        for i in range(items.size - 1):
            found = np.int32(found + np.int32(items[i] != items[i + 1]))
        starts[part + 1] = found
    starts[0], heads[0] = 1, 0
    for part in range(parts):
        starts[part + 1] += starts[part]
    for part in prange(parts):
        first = part * pairs // parts
        items = x[first : (part + 1) * pairs // parts + 1]
        place, stop = np.uint64(starts[part]), items.size - 1
        while stop and items[stop] == items[stop - 1]:
            stop -= 1
        for i in range(stop):
            heads[place] = first + i + 1
            place += np.uint64(items[i] != items[i + 1])
    runs = count[0] = starts[parts]
    heads[runs] = x.size
    for run in prange(runs):
        keys[run], lengths[run] = x[heads[run]], heads[run + 1] - heads[run]


def run_lengths(x):
    heads = np.flatnonzero(np.r_[True, x[1:] != x[:-1]])
    return [x[heads], np.diff(heads, append=x.size), np.array([heads.size], np.int64)]


class RunLengths(Case):
    algorithm = "run_length_encode"
    cub = "cub::DeviceRunLengthEncode::Encode(temp, bytes, in0, out0, out1, out2, n)"

    def generate(self, rng, n):
        x = (rng.integers(0, MEAN_RUN, n, np.int8) == 0).cumsum(dtype=np.int32)
        keys, lengths, count = run_lengths(x)
        return [x], [keys, lengths.astype(np.int32), count]

    def output_lengths(self):
        return [self.n, self.n, 1]

    def arguments(self, x, keys, lengths, count):
        return {
            "d_in": x,
            "d_unique_out": keys,
            "d_counts_out": lengths,
            "d_num_runs_out": count,
            "num_items": self.n,
        }

    def numpy(self, x, *outputs):
        return lambda: run_lengths(x)

    def torch(self, torch, x, *outputs):
        return lambda: [*(runs := torch.unique_consecutive(x, return_counts=True)), len(runs[0])]

    def numba(self, *arrays):
        scratch = np.zeros(threads() + 1, np.int64), np.empty(self.n + 1, np.uint32)
        loop = compile_loop(runs_loop)
        return lambda: loop(*arrays, *scratch)
