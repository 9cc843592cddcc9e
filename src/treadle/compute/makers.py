"""The `make_` functions. Each compiles an algorithm for the types of its arguments.

`compute_capability` builds for such NVIDIA GPUs in place of the current device, and needs none.
"""

from __future__ import annotations

from typing import Any

from treadle.compute.enums import Determinism, SortOrder
from treadle.compute.objects import Algorithm, ComputeCapability, make
from treadle.compute.operands import DataLike
from treadle.compute.operators import OperatorLike


def make_unary_transform(
    *,
    d_in: DataLike,
    d_out: DataLike,
    op: OperatorLike,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`unary_transform` as an object."""
    return make("unary_transform", locals())


def make_binary_transform(
    *,
    d_in1: DataLike,
    d_in2: DataLike,
    d_out: DataLike,
    op: OperatorLike,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`binary_transform` as an object."""
    return make("binary_transform", locals())


def make_reduce_into(
    *,
    d_in: DataLike,
    d_out: DataLike,
    op: OperatorLike,
    h_init: Any = None,
    determinism: Determinism | str = Determinism.RUN_TO_RUN,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`reduce_into` as an object. It keeps its `determinism`."""
    return make("reduce_into", locals(), determinism=Determinism(determinism))


def make_segmented_reduce(
    *,
    d_in: DataLike,
    d_out: DataLike,
    start_offsets_in: DataLike,
    end_offsets_in: DataLike,
    op: OperatorLike,
    h_init: Any,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`segmented_reduce` as an object."""
    return make("segmented_reduce", locals(), "num_segments")


def make_inclusive_scan(
    *,
    d_in: DataLike,
    d_out: DataLike,
    op: OperatorLike,
    init_value: Any = None,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`inclusive_scan` as an object."""
    return make("inclusive_scan", locals())


def make_exclusive_scan(
    *,
    d_in: DataLike,
    d_out: DataLike,
    op: OperatorLike,
    init_value: Any,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`exclusive_scan` as an object."""
    return make("exclusive_scan", locals())


def make_select(
    *,
    d_in: DataLike,
    d_out: DataLike,
    d_num_selected_out: DataLike,
    cond: OperatorLike,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`select` as an object."""
    return make("select", locals())


def make_three_way_partition(
    *,
    d_in: DataLike,
    d_first_part_out: DataLike,
    d_second_part_out: DataLike,
    d_unselected_out: DataLike,
    d_num_selected_out: DataLike,
    select_first_part_op: OperatorLike,
    select_second_part_op: OperatorLike,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`three_way_partition` as an object."""
    return make("three_way_partition", locals())


def make_unique_by_key(
    *,
    d_in_keys: DataLike,
    d_in_items: DataLike,
    d_out_keys: DataLike,
    d_out_items: DataLike,
    d_out_num_selected: DataLike,
    op: OperatorLike,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`unique_by_key` as an object."""
    return make("unique_by_key", locals())


def make_reduce_by_key(
    *,
    d_in_keys: DataLike,
    d_in_values: DataLike,
    d_out_keys: DataLike,
    d_out_values: DataLike,
    d_num_runs_out: DataLike,
    op: OperatorLike,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`reduce_by_key` as an object."""
    return make("reduce_by_key", locals())


def make_run_length_encode(
    *,
    d_in: DataLike,
    d_unique_out: DataLike,
    d_counts_out: DataLike,
    d_num_runs_out: DataLike,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`run_length_encode` as an object."""
    return make("run_length_encode", locals())


def make_merge_sort(
    *,
    d_in_keys: DataLike,
    d_in_values: DataLike = None,
    d_out_keys: DataLike,
    d_out_values: DataLike = None,
    op: OperatorLike,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`merge_sort` as an object."""
    return make("merge_sort", locals())


def make_radix_sort(
    *,
    d_in_keys: DataLike,
    d_out_keys: DataLike,
    d_in_values: DataLike = None,
    d_out_values: DataLike = None,
    order: SortOrder | str,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`radix_sort` as an object. It keeps its `order`."""
    return make("radix_sort", locals(), order=SortOrder(order))


def make_segmented_sort(
    *,
    d_in_keys: DataLike,
    d_out_keys: DataLike = None,
    d_in_values: DataLike = None,
    d_out_values: DataLike = None,
    start_offsets_in: DataLike,
    end_offsets_in: DataLike,
    order: SortOrder | str,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`segmented_sort` as an object. It keeps its `order`."""
    return make("segmented_sort", locals(), "num_items num_segments", order=SortOrder(order))


def make_top_k(
    *,
    d_in_keys: DataLike,
    d_out_keys: DataLike,
    d_in_values: DataLike = None,
    d_out_values: DataLike = None,
    order: SortOrder | str = SortOrder.DESCENDING,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`top_k` as an object. It keeps its `order`."""
    return make("top_k", locals(), "num_items k", order=SortOrder(order))


def make_histogram_even(
    *,
    d_samples: DataLike,
    d_histogram: DataLike,
    h_num_output_levels: Any,
    h_lower_level: Any,
    h_upper_level: Any,
    num_samples: int,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`histogram_even` as an object. Its calls take these same arguments."""
    return make("histogram_even", locals(), "num_samples")


def make_histogram_range(
    *,
    d_samples: DataLike,
    d_histogram: DataLike,
    num_output_levels: int,
    d_levels: DataLike,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`histogram_range` as an object."""
    return make("histogram_range", locals(), "num_samples")


def make_lower_bound(
    *,
    d_data: DataLike,
    d_values: DataLike,
    d_out: DataLike,
    comp: OperatorLike | None = None,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`lower_bound` as an object."""
    return make("lower_bound", locals(), "num_items num_values")


def make_upper_bound(
    *,
    d_data: DataLike,
    d_values: DataLike,
    d_out: DataLike,
    comp: OperatorLike | None = None,
    compute_capability: ComputeCapability = None,
) -> Algorithm:
    """`upper_bound` as an object."""
    return make("upper_bound", locals(), "num_items num_values")
