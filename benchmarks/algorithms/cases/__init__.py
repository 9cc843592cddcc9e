"""The jobs that are timed, each with the way that every peer does it."""

from benchmarks.algorithms.cases import histogram, reductions, scans, selection, sorts, transform

IN_MEANS = {
    "sum": reductions.Sum,
    "inclusive_scan": scans.InclusiveScan,
    "exclusive_scan": scans.ExclusiveScan,
    "select": selection.Select,
    "sort_f32": sorts.SortFloats,
    "sort_u32": sorts.SortIntegers,
    "merge_sort": sorts.MergeSort,
    "sort_pairs": sorts.SortPairs,
    "histogram_even": histogram.Histogram,
}
OTHERS = {
    "transform": transform.Transform,
    "sort_structs": sorts.SortStructs,
    "sort_fractions": sorts.SortFractions,
    "top_k": sorts.TopK,
    "run_lengths": selection.RunLengths,
    "segmented_sum": reductions.SegmentedSum,
}
CASES = IN_MEANS | OTHERS
STREAMING = ("sum", "transform", "inclusive_scan", "exclusive_scan", "select")
SIZES = (512_000, 1 << 24)
