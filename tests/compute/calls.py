"""One good call of every algorithm, for tests of what they all have in common."""

import functools
import inspect

import numpy as np

import treadle as td
from tests.compute.support import Output, add, run_starts
from treadle import compute as tc

NAMES = [name.removeprefix("make_") for name in tc.__all__ if name.startswith("make_")]


def double(x):
    return x + x


def is_small(x):
    return x < 3


def is_odd(x):
    return x % 2 == 1


def less(a, b):
    return a < b


def equal(a, b):
    return a == b


class Result:
    """Stands for an output, in the table below."""

    def __init__(self, items, room=None, dtype="i4"):
        self.items, self.room, self.dtype = items, len(items) if room is None else room, dtype


@functools.lru_cache(maxsize=4)
def _table(n, seed):
    x, y = np.random.default_rng(seed).integers(0, 8, (2, n), "i4")
    offsets, order, starts = np.array([0, n // 3, n], "i4"), x.argsort(stable=True), run_starts(x)
    parts, large, ordered = np.split(x, [n // 3]), x[x >= 3], x[order]
    segments = {"num_segments": 2, "start_offsets_in": offsets[:2], "end_offsets_in": offsets[1:]}
    plain, keys = {"d_in": x, "num_items": n}, {"d_in_keys": x, "num_items": n}
    pairs = keys | {
        "d_in_values": y,
        "d_out_keys": Result(ordered),
        "d_out_values": Result(y[order]),
    }
    search = {"d_data": ordered, "num_items": n, "d_values": y, "num_values": n, "comp": less}
    samples, runs = (
        {"d_samples": x, "num_samples": n, "num_output_levels": 5},
        Result([len(starts)]),
    )
    bins = Result(np.bincount(x // 2, minlength=4))
    alone = {"d_in_values": None, "d_out_values": None}
    return {
        "unary_transform": plain | {"d_out": Result(2 * x), "op": double},
        "binary_transform": {
            "d_in1": x,
            "d_in2": y,
            "d_out": Result(x + y),
            "op": add,
            "num_items": n,
        },
        "reduce_into": plain | {"d_out": Result([x.sum() + 3]), "op": add, "h_init": np.int32(3)},
        "segmented_reduce": segments
        | {
            "d_in": x,
            "d_out": Result([part.sum() + 3 for part in parts]),
            "op": add,
            "h_init": np.int32(3),
        },
        "inclusive_scan": plain | {"d_out": Result(x.cumsum()), "op": add, "init_value": None},
        "exclusive_scan": plain | {"d_out": Result(x.cumsum() - x + 3), "op": add, "init_value": 3},
        "select": plain
        | {
            "d_out": Result(x[x < 3], n),
            "d_num_selected_out": Result([(x < 3).sum()]),
            "cond": is_small,
        },
        "three_way_partition": plain
        | {
            "d_first_part_out": Result(x[x < 3], n),
            "d_second_part_out": Result(large[is_odd(large)], n),
            "d_unselected_out": Result(large[~is_odd(large)], n),
            "d_num_selected_out": Result([n - len(large), is_odd(large).sum()]),
            "select_first_part_op": is_small,
            "select_second_part_op": is_odd,
        },
        "unique_by_key": keys
        | {
            "d_in_items": y,
            "d_out_keys": Result(x[starts], n),
            "d_out_items": Result(y[starts], n),
            "d_out_num_selected": runs,
            "op": equal,
        },
        "run_length_encode": plain
        | {
            "d_unique_out": Result(x[starts], n),
            "d_counts_out": Result(np.diff(np.r_[starts, n]), n),
            "d_num_runs_out": runs,
        },
        "reduce_by_key": keys
        | {
            "d_in_values": y,
            "d_out_keys": Result(x[starts], n),
            "d_out_values": Result(np.add.reduceat(y, starts), n),
            "d_num_runs_out": runs,
            "op": add,
        },
        "merge_sort": pairs | {"op": less},
        "radix_sort": keys | {"d_out_keys": Result(ordered[::-1]), "order": "descending"} | alone,
        "segmented_sort": keys
        | segments
        | {
            "d_out_keys": Result(np.concatenate([np.sort(part) for part in parts])),
            "d_in_values": None,
            "d_out_values": None,
            "order": "ascending",
        },
        "top_k": keys | {"d_out_keys": Result(ordered[:-6:-1]), "k": 5},
        "histogram_even": samples
        | {"d_histogram": bins, "lower_level": np.int32(0), "upper_level": np.int32(8)},
        "histogram_range": samples | {"d_histogram": bins, "d_levels": np.arange(0, 9, 2, "i4")},
        "lower_bound": search | {"d_out": Result(ordered.searchsorted(y), dtype=np.uintp)},
        "upper_bound": search | {"d_out": Result(ordered.searchsorted(y, "right"), dtype=np.uintp)},
    }


class Call:
    """The `arguments` of an algorithm, on the current device, and a check of what it wrote."""

    def __init__(self, name, count=100, seed=0):
        self.name, self.function = name, getattr(tc, name)
        self.arguments, self.outputs = {}, {}
        for key, value in _table(count, seed)[name].items():
            if isinstance(value, Result):
                self.outputs[key] = (output := Output(value.room, value.dtype)), value.items
                value = output.array
            self.arguments[key] = td.to_device(value) if isinstance(value, np.ndarray) else value
        self.operators = {key: op for key, op in self.arguments.items() if inspect.isfunction(op)}

    def run(self, **changes):
        return self.function(**self.arguments | changes)

    def check(self):
        for output, expected in self.outputs.values():
            output.check(expected)

    def check_nothing_is_written(self):
        for output, _ in self.outputs.values():
            output.written(0)
