"""A stable parallel radix sort for Numba, from the lowest digit up."""

import functools
import itertools

import numpy as np

from benchmarks.peers import compile_loop, numba, prange, threads
from benchmarks.timing import once, race

DIGIT_BITS = (8, 11)


def unsigned_order(word):
    return word


def float_order(word):
    """The bits of a float32, changed to order as the floats do."""
    return np.uint32(word ^ (np.uint32(np.int32(word) >> 31) | np.uint32(1 << 31)))


def low_half_order(word):
    return np.uint32(word)


def two_field_order(word):
    """Two uint32 in one word, changed so that the first in memory weighs most."""
    return word << np.uint64(32) | word >> np.uint64(32)


@functools.cache
def one_pass(order, bits):
    order, digits = numba.njit(order), 1 << bits

    def scatter(words, out, shift, places):
        parts, n, mask = len(places), words.size, np.uint64(digits - 1)
        for part in prange(parts):
            items, counts = words[part * n // parts : (part + 1) * n // parts], places[part]
            for digit in range(digits):
                counts[digit] = 0
            for i in range(items.size):
                counts[np.uint64(order(items[i])) >> shift & mask] += 1
        total = 0
        for digit in range(digits):
            for part in range(parts):
                places[part, digit], total = total, total + places[part, digit]
        for part in prange(parts):
            items, ends = words[part * n // parts : (part + 1) * n // parts], places[part]
            for i in range(items.size):
                word = items[i]
                bucket = np.uint64(order(word)) >> shift & mask
                place = ends[bucket]
                ends[bucket] = place + 1
                out[place] = word

    return compile_loop(scatter)


def sort_with(bits, order, x, out, key_bits):
    scatter, shifts = one_pass(order, bits), range(0, key_bits, bits)
    source, *sinks = (array.view(f"u{x.itemsize}") for array in (x, out, np.empty_like(x)))
    route = [source, *(sinks[left % 2] for left in reversed(range(len(shifts))))]
    places = np.empty((threads(), (1 << bits) + 32), np.uint32)  # padded against false sharing

    def run():
        for shift, arrays in zip(shifts, itertools.pairwise(route), strict=True):
            scatter(*arrays, np.uint64(shift), places)

    return run


def sort(order, x, out, key_bits=32):
    """The call that sorts by `order(word)`, with the width of digit that suits these keys best."""
    sorts = {bits: sort_with(bits, order, x, out, key_bits) for bits in DIGIT_BITS}
    seconds = race(sorts, once, rounds=3)
    out[:] = x  # so that the check sees the work of the chosen one
    return sorts[min(seconds, key=seconds.get)]


def pack_loop(keys, values, words):
    for i in prange(words.size):
        words[i] = np.uint64(np.uint32(values[i])) << np.uint64(32) | np.uint64(keys[i])


def unpack_loop(words, keys, values):
    for i in prange(words.size):
        keys[i], values[i] = np.uint32(words[i]), np.int32(words[i] >> np.uint64(32))


def sort_pairs(keys, values, out_keys, out_values):
    """Each pair moves as one word, which is faster than scattering to two arrays."""
    pack, unpack = compile_loop(pack_loop), compile_loop(unpack_loop)
    words, sorted_words = np.empty((2, keys.size), np.uint64)
    pack(keys, values, words)
    sort_words = sort(low_half_order, words, sorted_words)

    def run():
        pack(keys, values, words)
        sort_words()
        unpack(sorted_words, out_keys, out_values)

    return run
