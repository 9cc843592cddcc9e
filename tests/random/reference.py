"""The streams that docs/random.md describes, in plain Python."""

import itertools
import math

import numpy as np

WORD = 2**32


def philox(key, stream, position):
    k, x = [key % WORD, key // WORD], [*divmod(position, WORD)[::-1], *divmod(stream, WORD)[::-1]]
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * x[0], WORD)
        high2, low2 = divmod(0xCD9E8D57 * x[2], WORD)
        x = [high2 ^ x[1] ^ k[0], low2, high0 ^ x[3] ^ k[1], low0]
        k = [(k[0] + 0x9E3779B9) % WORD, (k[1] + 0xBB67AE85) % WORD]
    return x


def key_of(seed):
    return int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])


def words_of_item(seed, call, i, size, per_block, attempt=0):
    """The `size` words behind item i of an array, which may share them with its pair."""
    tile, rest = divmod(i, 32 * per_block)
    slot, lane = divmod(rest, 32)
    start = slot * 4 // per_block // size * size
    return philox(key_of(seed), call, 32 * tile + lane + (attempt << 56))[start : start + size]


def unit(words):
    if len(words) == 1:
        return (words[0] >> 8) / 2**24
    return (words[1] >> 5 << 26 | words[0] >> 6) / 2**53


def normals(words):
    half = len(words) // 2
    chance = float(np.float32(np.float32(words[0] >> 1) + 0.5)) / 2**31
    chance = chance if half == 1 else 1 - unit(words[:2])
    angle = (unit(words[half:]) - 0.5 + (2**-25 if half == 1 else 2**-54)) * math.pi / 2
    radius = math.sqrt(-2 * math.log(chance))
    x, y = radius * math.cos(angle) * (-1) ** (words[half] & 1), radius * math.sin(angle)
    return (y, x) if words[half] & 2 else (x, y)


def integer(low, top, take):
    """From low to top, both included. `take(attempt)` gives the words of each attempt."""
    for attempt in itertools.count():
        words, span = take(attempt), top - low + 1
        whole = WORD ** len(words)
        offset, rest = divmod(sum(w * WORD**n for n, w in enumerate(words)) * span, whole)
        if rest >= whole % span:
            return low + offset


class Thread:
    def __init__(self, seed, thread):
        self.blocks = (philox(seed, thread, position) for position in itertools.count())
        self.words = []

    def take(self, count):
        words = self.words if len(self.words) >= count else next(self.blocks)
        self.words = words[count:]
        return words[:count]
