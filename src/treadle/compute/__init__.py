"""Parallel algorithms on every device, spelled as in cuda.compute."""

import typing as _typing

from treadle.compiler.cache import clear_all_caches
from treadle.compiler.interruptions import load as _load
from treadle.compute.enums import Determinism, OpKind, SortOrder

if _typing.TYPE_CHECKING:  # `__getattr__` loads these on first use.
    from treadle.compute.compaction import select, three_way_partition, unique_by_key
    from treadle.compute.histograms import histogram_even, histogram_range
    from treadle.compute.iterators import (
        CacheModifiedInputIterator,
        ConstantIterator,
        CountingIterator,
        DiscardIterator,
        PermutationIterator,
        ReverseIterator,
        ShuffleIterator,
        TransformIterator,
        TransformOutputIterator,
        ZipIterator,
    )
    from treadle.compute.makers import (
        make_binary_transform,
        make_exclusive_scan,
        make_histogram_even,
        make_histogram_range,
        make_inclusive_scan,
        make_lower_bound,
        make_merge_sort,
        make_radix_sort,
        make_reduce_by_key,
        make_reduce_into,
        make_run_length_encode,
        make_segmented_reduce,
        make_segmented_sort,
        make_select,
        make_three_way_partition,
        make_top_k,
        make_unary_transform,
        make_unique_by_key,
        make_upper_bound,
    )
    from treadle.compute.mapping import binary_transform, unary_transform
    from treadle.compute.objects import Algorithm
    from treadle.compute.operands import ProxyArray, ProxyValue
    from treadle.compute.reduction import reduce_into
    from treadle.compute.runs import reduce_by_key, run_length_encode
    from treadle.compute.scanning import exclusive_scan, inclusive_scan
    from treadle.compute.searching import lower_bound, upper_bound
    from treadle.compute.segments import segmented_reduce
    from treadle.compute.serialization import deserialize, serialize
    from treadle.compute.sorting.buffers import DoubleBuffer
    from treadle.compute.sorting.merge import merge_sort
    from treadle.compute.sorting.radix import radix_sort
    from treadle.compute.sorting.segmented import segmented_sort
    from treadle.compute.sorting.top import top_k
    from treadle.compute.structs import gpu_struct

_LOADED_ON_USE = {
    "operands": "ProxyArray ProxyValue",
    "structs": "gpu_struct",
    "iterators": "CacheModifiedInputIterator ConstantIterator CountingIterator DiscardIterator "
    "PermutationIterator ReverseIterator ShuffleIterator TransformIterator "
    "TransformOutputIterator ZipIterator",
    "mapping": "unary_transform binary_transform",
    "reduction": "reduce_into",
    "segments": "segmented_reduce",
    "scanning": "inclusive_scan exclusive_scan",
    "compaction": "select three_way_partition unique_by_key",
    "runs": "reduce_by_key run_length_encode",
    "histograms": "histogram_even histogram_range",
    "searching": "lower_bound upper_bound",
    "sorting.buffers": "DoubleBuffer",
    "sorting.merge": "merge_sort",
    "sorting.radix": "radix_sort",
    "sorting.segmented": "segmented_sort",
    "sorting.top": "top_k",
    "objects": "Algorithm",
    "serialization": "serialize deserialize",
}
_HOMES = {name: module for module, names in _LOADED_ON_USE.items() for name in names.split()}

__all__ = [
    "Algorithm", "CacheModifiedInputIterator", "ConstantIterator", "CountingIterator",
    "Determinism", "DiscardIterator", "DoubleBuffer", "OpKind", "PermutationIterator", "ProxyArray",
    "ProxyValue", "ReverseIterator", "ShuffleIterator", "SortOrder", "TransformIterator",
    "TransformOutputIterator", "ZipIterator", "binary_transform", "clear_all_caches", "deserialize",
    "exclusive_scan", "gpu_struct", "histogram_even", "histogram_range", "inclusive_scan",
    "lower_bound", "make_binary_transform", "make_exclusive_scan", "make_histogram_even",
    "make_histogram_range", "make_inclusive_scan", "make_lower_bound", "make_merge_sort",
    "make_radix_sort", "make_reduce_by_key", "make_reduce_into", "make_run_length_encode",
    "make_segmented_reduce", "make_segmented_sort", "make_select", "make_three_way_partition",
    "make_top_k", "make_unary_transform", "make_unique_by_key", "make_upper_bound", "merge_sort",
    "radix_sort", "reduce_by_key", "reduce_into", "run_length_encode", "segmented_reduce",
    "segmented_sort", "select", "serialize", "three_way_partition", "top_k", "unary_transform",
    "unique_by_key", "upper_bound",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> _typing.Any:
    if name not in __all__:
        raise AttributeError(f"module 'treadle.compute' has no attribute {name!r}")
    home = _load(f"treadle.compute.{_HOMES.get(name, 'makers')}")
    return globals().setdefault(name, getattr(home, name))
