"""A stable parallel radix sort for Numba, a byte at a time from the lowest."""

import functools
import itertools

import numpy as np

from benchmarks.peers import compile_loop, numba, prange, threads


def unsigned_order(word):
    return word


def float_order(word):
    """The bits of a float32, changed to order as the floats do."""
    return np.uint32(word ^ (np.uint32(np.int32(word) >> 31) | np.uint32(1 << 31)))


def pair_order(word):
    """Two uint32 in one word, changed so that the first in memory weighs most."""
    return word << np.uint64(32) | word >> np.uint64(32)


@functools.cache
def one_pass(order, has_values):
    order = numba.njit(order)

    def scatter(keys, new_keys, values, new_values, shift, places):
        parts, n, byte = len(places), keys.size, np.uint64(255)
        for part in prange(parts):
            items, counts = keys[part * n // parts : (part + 1) * n // parts], places[part]
            for digit in range(256):
                counts[digit] = 0
            for i in range(items.size):
                counts[np.uint64(order(items[i])) >> shift & byte] += 1
        total = 0
        for digit in range(256):
            for part in range(parts):
                places[part, digit], total = total, total + places[part, digit]
        for part in prange(parts):
            start, stop = part * n // parts, (part + 1) * n // parts
            items, loads, ends = keys[start:stop], values[start:stop], places[part]
            for i in range(items.size):
                key = items[i]
                bucket = np.uint64(order(key)) >> shift & byte
                place = ends[bucket]
                ends[bucket] = place + 1
                new_keys[place] = key
                if has_values:
                    new_values[place] = loads[i]

    return compile_loop(scatter)


def radix_sort(order, keys, out_keys, values=None, out_values=None):
    """The call that sorts by `order(word)`, with its spare arrays allocated."""
    scatter = one_pass(order, values is not None)
    words = [x.view(f"u{keys.itemsize}") for x in (keys, np.empty_like(keys), out_keys)]
    loads = words if values is None else [values, np.empty_like(values), out_values]
    places = np.empty((threads(), 256 + 32), np.uint32)  # padded against false sharing
    route = [0, *[1, 2] * (keys.itemsize // 2)]
    passes = [
        (words[a], words[b], loads[a], loads[b], np.uint64(8 * byte), places)
        for byte, (a, b) in enumerate(itertools.pairwise(route))
    ]

    def run():
        for arguments in passes:
            scatter(*arguments)

    return run
