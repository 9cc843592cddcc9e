"""Sorts of random keys into another array. Peers sort in their fastest way, whatever treadle's."""

import numpy as np

from benchmarks.algorithms.cases import radix
from benchmarks.algorithms.cases.case import Case

TOP = 100


class SortFloats(Case):
    algorithm = "radix_sort"
    cub = "cub::DeviceRadixSort::SortKeys(temp, bytes, in0, out0, n)"

    def generate(self, rng, n):
        x = rng.standard_normal(n, np.float32)
        return [x], [np.sort(x)]

    def arguments(self, x, out):
        return sort_arguments(self.n, x, out, order="ascending")

    def numpy(self, x, out):
        return lambda: sort_a_copy(x, out)

    def torch(self, torch, x, out):
        indices = torch.empty_like(x, dtype=torch.int64)
        return lambda: torch.sort(x, out=(out, indices))

    def cupy(self, cupy, x, out):
        return lambda: sort_a_copy(x, out)

    def numba(self, x, out):
        return radix.sort(radix.float_order, x, out)


class SortIntegers(SortFloats):
    def generate(self, rng, n):
        x = rng.integers(0, 1 << 32, n, np.uint32)
        return [x], [np.sort(x)]

    def torch(self, torch, x, out):
        return unsigned_sort(torch, x, out)

    def numba(self, x, out):
        return radix.sort(radix.unsigned_order, x, out)


class MergeSort(SortFloats):
    algorithm = "merge_sort"
    cub = (
        "cub::DeviceMergeSort::SortKeysCopy("
        "temp, bytes, in0, out0, n, [] __device__(float a, float b) -> bool { return a < b; })"
    )

    def arguments(self, x, out):
        return sort_arguments(self.n, x, out, op=lambda a, b: a < b)


class SortPairs(Case):
    """Keys that use all their bits, and come four times on average, with their positions."""

    algorithm = "radix_sort"
    cub = "cub::DeviceRadixSort::SortPairs(temp, bytes, in0, out0, in1, out1, n)"

    def generate(self, rng, n):
        keys = rng.integers(0, n // 4, n, np.uint32) * np.uint32(0x9E3779B1)
        values = np.arange(n, dtype=np.int32)
        both = np.sort(keys.astype(np.uint64) << 32 | values.view(np.uint32))
        return [keys, values], [(both >> 32).astype(np.uint32), both.astype(np.int32)]

    def arguments(self, keys, values, out_keys, out_values):
        return sort_arguments(self.n, keys, out_keys, values, out_values, order="ascending")

    def numpy(self, keys, values, out_keys, out_values):
        """Sorting each key with its position, as one word, beats a stable `argsort`."""
        words, positions = np.empty(keys.size, "<u8"), np.arange(keys.size, dtype=np.uint32)
        order, sorted_keys = words.view("<u4").reshape(-1, 2).T

        def run():
            order[:], sorted_keys[:] = positions, keys
            words.sort()
            out_keys[:] = sorted_keys
            values.take(order, out=out_values, mode="clip")

        return run

    def torch(self, torch, keys, values, out_keys, out_values):
        sort = unsigned_sort(torch, keys, out_keys)
        return lambda: torch.index_select(values, 0, sort(), out=out_values)

    def cupy(self, cupy, keys, values, out_keys, out_values):
        def run():
            order = keys.argsort()
            keys.take(order, out=out_keys)
            values.take(order, out=out_values)

        return run

    def numba(self, keys, values, out_keys, out_values):
        return radix.sort_pairs(keys, values, out_keys, out_values)


class SortStructs(Case):
    """A comparator that looks at two fields. The peers make one integer of them by hand."""

    algorithm = "merge_sort"
    dtype = np.dtype([("major", np.uint32), ("minor", np.uint32)], align=True)
    cub = (
        "cub::DeviceMergeSort::SortKeysCopy(temp, bytes, (uint2 *)in0, (uint2 *)out0, n, "
        "[] __device__(uint2 a, uint2 b) -> bool { return a.x < b.x || a.x == b.x && a.y < b.y; })"
    )

    def generate(self, rng, n):
        x = np.empty(n, self.dtype)
        x["major"], x["minor"] = rng.integers(0, 1000, n), rng.integers(0, 1 << 32, n)
        self.numpy(x, expected := np.empty_like(x))()
        return [x], [expected]

    def arguments(self, x, out):
        op = lambda a, b: a.major < b.major or (a.major == b.major and a.minor < b.minor)
        return sort_arguments(self.n, x, out, op=op)

    def numpy(self, x, out):
        words = np.empty(self.n, np.uint64)
        low, high = words.view(np.uint32).reshape(-1, 2).T

        def run():  # many times as fast as lexsort
            high[:], low[:] = x["major"], x["minor"]
            words.sort()
            out["major"], out["minor"] = high, low

        return run

    def numba(self, x, out):
        return radix.sort(radix.two_field_order, x, out, key_bits=64)


class SortFractions(Case):
    """A comparator in which treadle can find no key, so it merges. NumPy sorts the quotients."""

    algorithm = "merge_sort"
    dtype = np.dtype([("above", np.int32), ("below", np.int32)], align=True)
    cub = None

    def generate(self, rng, n):
        x = rng.integers(1, 1 << 15, 2 * n, np.int32).view(self.dtype)
        self.numpy(x, expected := np.empty_like(x))()
        return [x], [expected]

    def arguments(self, x, out):
        return sort_arguments(self.n, x, out, op=lambda a, b: a.above * b.below < b.above * a.below)

    def numpy(self, x, out):
        return lambda: x.take((x["above"] / x["below"]).argsort(stable=True), out=out, mode="clip")


class TopK(Case):
    algorithm = "top_k"
    cub = None

    def generate(self, rng, n):
        x = rng.standard_normal(n, np.float32)
        return [x], [np.sort(x)[::-1][:TOP]]

    def arguments(self, x, out):
        return sort_arguments(self.n, x, out, k=len(out), order="descending")

    def numpy(self, x, out):
        spare = np.empty_like(x)

        def run():
            spare[:] = x
            spare.partition(-TOP)
            sort_a_copy(spare[-TOP:], out[::-1])

        return run

    def torch(self, torch, x, out):
        indices = torch.empty_like(out, dtype=torch.int64)
        return lambda: torch.topk(x, TOP, out=(out, indices))


def sort_arguments(n, keys, out_keys, values=None, out_values=None, **others):
    arrays = {
        "d_in_keys": keys,
        "d_out_keys": out_keys,
        "d_in_values": values,
        "d_out_values": out_values,
    }
    return dict(**arrays, num_items=n, **others)


def sort_a_copy(x, out):
    out[:] = x
    out.sort()


def unsigned_sort(torch, x, out):
    """PyTorch's stable sort of uint32, which it can only do as int32. The call gives the order."""
    x, out, sign = x.view(torch.int32), out.view(torch.int32), -(1 << 31)
    signed, order = torch.empty_like(x), torch.empty_like(x, dtype=torch.int64)

    def run():
        torch.sort(torch.bitwise_xor(x, sign, out=signed), stable=True, out=(out, order))
        out.bitwise_xor_(sign)
        return order

    return run
