"""Parallel algorithms on every device, spelled as in cuda.compute."""

import typing as _typing
from importlib import import_module as _import_module

from treadle.compiler.cache import clear_all_caches
from treadle.compute.enums import Determinism, OpKind, SortOrder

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
}
_HOMES = {name: module for module, names in _LOADED_ON_USE.items() for name in names.split()}


def __getattr__(name: str) -> _typing.Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'treadle.compute' has no attribute {name!r}")
    home = _import_module(f"treadle.compute.{_HOMES[name]}")
    return globals().setdefault(name, getattr(home, name))
