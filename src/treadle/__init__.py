"""Write a CUDA-style kernel once, in Python, and run it at native speed."""

import os as _os
import typing as _typing
from math import e, inf, nan, pi

from treadle import core
from treadle.compiler.cache import cache_info
from treadle.compiler.interruptions import load as _load
from treadle.compiler.types import (
    boolean,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
    void,
)
from treadle.core import Device, Event, Stream, get_devices, use_stream
from treadle.core.host import (
    close,
    current_context,
    default_stream,
    defer_cleanup,
    detect,
    event,
    event_elapsed_time,
    external_stream,
    get_current_device,
    gpus,
    is_available,
    legacy_default_stream,
    list_devices,
    per_thread_default_stream,
    profile_start,
    profile_stop,
    select_device,
    stream,
    synchronize,
)
from treadle.errors import (
    CompileError,
    CUDAError,
    GraphError,
    LaunchError,
    SanitizerError,
    TreadleError,
    UnsupportedError,
)
from treadle.kernel import DeviceFunction, Kernel, Stage, jit
from treadle.lang.barriers import (
    nanosleep,
    syncthreads,
    syncthreads_and,
    syncthreads_count,
    syncthreads_or,
    syncwarp,
    threadfence,
    threadfence_block,
    threadfence_system,
)
from treadle.lang.bits import brev, clz, ffs, popc, selp
from treadle.lang.clusters import (
    blockIdxInCluster,
    cluster_sync,
    clusterDim,
    clusterIdx,
    gridClusterDim,
    linearBlockIdxInCluster,
    linearClusterSize,
)
from treadle.lang.graphs import set_conditional
from treadle.lang.hints import ldca, ldcg, ldcs, ldcv, ldlu, stcg, stcs, stwb, stwt
from treadle.lang.indices import (
    blockDim,
    blockIdx,
    grid,
    gridDim,
    gridsize,
    laneid,
    threadIdx,
    warpsize,
)
from treadle.lang.lanes import (
    activemask,
    all_sync,
    any_sync,
    ballot_sync,
    eq_sync,
    lanemask_lt,
    match_all_sync,
    match_any_sync,
    shfl_down_sync,
    shfl_sync,
    shfl_up_sync,
    shfl_xor_sync,
)

if _typing.TYPE_CHECKING:  # `__getattr__` loads these on first use.
    from treadle import compute, random
    from treadle.arrays.array import Array
    from treadle.arrays.creation import (
        device_array,
        device_array_like,
        empty,
        empty_like,
        full,
        full_like,
        ones,
        ones_like,
        to_device,
        zeros,
        zeros_like,
    )
    from treadle.arrays.dtypes import __array_namespace_info__ as __array_namespace_info__
    from treadle.arrays.dtypes import can_cast, finfo, iinfo, isdtype, result_type
    from treadle.arrays.elementwise import abs as abs
    from treadle.arrays.elementwise import (
        acos,
        acosh,
        add,
        asin,
        asinh,
        atan,
        atan2,
        atanh,
        bitwise_and,
        bitwise_invert,
        bitwise_left_shift,
        bitwise_or,
        bitwise_right_shift,
        bitwise_xor,
        cbrt,
        ceil,
        clip,
        conj,
        copysign,
        cos,
        cosh,
        divide,
        equal,
        exp,
        expm1,
        floor,
        floor_divide,
        greater,
        greater_equal,
        hypot,
        imag,
        isfinite,
        isinf,
        isnan,
        less,
        less_equal,
        log,
        log1p,
        log2,
        log10,
        logaddexp,
        logical_and,
        logical_not,
        logical_or,
        logical_xor,
        maximum,
        minimum,
        multiply,
        negative,
        nextafter,
        not_equal,
        positive,
        real,
        reciprocal,
        remainder,
        sign,
        signbit,
        sin,
        sinh,
        sqrt,
        square,
        subtract,
        tan,
        tanh,
        trunc,
        where,
    )
    from treadle.arrays.elementwise import pow as pow
    from treadle.arrays.elementwise import round as round
    from treadle.arrays.finding import find_first
    from treadle.arrays.generalized import guvectorize
    from treadle.arrays.indexing import take, take_along_axis
    from treadle.arrays.interop import (
        as_cuda_array,
        asarray,
        astype,
        from_cuda_array_interface,
        from_dlpack,
        is_cuda_array,
    )
    from treadle.arrays.joining import concat, meshgrid, repeat, roll, stack, tile
    from treadle.arrays.mapping import map as map
    from treadle.arrays.ordering import argsort, searchsorted, sort
    from treadle.arrays.pinning import (
        managed_array,
        mapped,
        mapped_array,
        mapped_array_like,
        pinned,
        pinned_array,
        pinned_array_like,
    )
    from treadle.arrays.products import matmul, tensordot, vecdot
    from treadle.arrays.ranges import arange, eye, linspace, tril, triu
    from treadle.arrays.reduction import Reduce, accumulate, map_reduce, reduce
    from treadle.arrays.reversal import reverse
    from treadle.arrays.selection import filter as filter
    from treadle.arrays.selection import flatnonzero, nonzero
    from treadle.arrays.sets import unique_all, unique_counts, unique_inverse, unique_values
    from treadle.arrays.statistics import all as all
    from treadle.arrays.statistics import any as any
    from treadle.arrays.statistics import (
        argmax,
        argmin,
        count_nonzero,
        cumulative_prod,
        cumulative_sum,
        diff,
        mean,
        prod,
        std,
        var,
    )
    from treadle.arrays.statistics import max as max
    from treadle.arrays.statistics import min as min
    from treadle.arrays.statistics import sum as sum
    from treadle.arrays.vectorizing import vectorize
    from treadle.arrays.views import (
        broadcast_arrays,
        broadcast_to,
        expand_dims,
        flip,
        matrix_transpose,
        moveaxis,
        permute_dims,
        reshape,
        squeeze,
        unstack,
    )
    from treadle.lang import atomic, block, cg, const, fp16, libdevice, local, shared, warp
    from treadle.lang.math import fma
    from treadle.lang.wide import load_wide, prefetch, store_wide
    from treadle.tools.profiler import profile
    from treadle.tools.profiler.ranges import annotate
    from treadle.tools.sanitizer.switch import sanitize

_NAMESPACES = {"atomic", "block", "cg", "const", "fp16", "libdevice", "local", "shared", "warp"}
_LOADED_ON_USE = {
    "arrays.array": "Array",
    "arrays.dtypes": "__array_namespace_info__ can_cast finfo iinfo isdtype result_type",
    "arrays.joining": "concat meshgrid repeat roll stack tile",
    "arrays.products": "matmul tensordot vecdot",
    "arrays.ranges": "arange eye linspace tril triu",
    "arrays.views": "broadcast_arrays broadcast_to expand_dims flip matrix_transpose moveaxis "
    "permute_dims reshape squeeze unstack",
    "arrays.creation": "device_array device_array_like empty empty_like full full_like "
    "ones ones_like to_device zeros zeros_like",
    "arrays.interop": "as_cuda_array asarray astype from_cuda_array_interface from_dlpack "
    "is_cuda_array",
    "arrays.pinning": "managed_array mapped mapped_array mapped_array_like pinned pinned_array "
    "pinned_array_like",
    "arrays.finding": "find_first",
    "arrays.indexing": "take take_along_axis",
    "arrays.ordering": "argsort searchsorted sort",
    "arrays.reversal": "reverse",
    "arrays.selection": "filter flatnonzero nonzero",
    "arrays.sets": "unique_all unique_counts unique_inverse unique_values",
    "arrays.reduction": "Reduce accumulate map_reduce reduce",
    "arrays.statistics": "all any argmax argmin count_nonzero cumulative_prod cumulative_sum diff "
    "max mean min prod std sum var",
    "arrays.elementwise": "abs acos acosh add asin asinh atan atan2 atanh bitwise_and "
    "bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor cbrt ceil clip "
    "conj copysign cos cosh divide equal exp expm1 floor floor_divide greater greater_equal "
    "hypot imag isfinite isinf isnan less less_equal log log10 log1p log2 logaddexp logical_and "
    "logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal "
    "positive pow real reciprocal remainder round sign signbit sin sinh sqrt square subtract tan "
    "tanh trunc where",
    "arrays.mapping": "map",
    "arrays.vectorizing": "vectorize",
    "arrays.generalized": "guvectorize",
    "lang.math": "fma",
    "lang.wide": "load_wide prefetch store_wide",
    "tools.profiler": "profile",
    "tools.profiler.ranges": "annotate",
    "tools.sanitizer.switch": "sanitize",
}
_HOMES = {name: home for home, names in _LOADED_ON_USE.items() for name in names.split()}

__version__ = "0.1.0"
__array_api_version__ = "2024.12"

bool = bool_ = boolean
double, intp = float64, int64
newaxis = None
"""In an index, it adds an axis of length 1."""

# fmt: off
__all__ = [
    "Array", "CUDAError", "CompileError", "Device", "DeviceFunction", "Event", "GraphError",
    "Kernel", "LaunchError", "Reduce", "SanitizerError", "Stage", "Stream", "TreadleError",
    "UnsupportedError", "accumulate", "acos", "acosh", "activemask", "add", "all_sync", "annotate",
    "any_sync", "arange", "argmax", "argmin", "argsort", "as_cuda_array", "asarray", "asin",
    "asinh", "astype", "atan", "atan2", "atanh", "atomic", "ballot_sync", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "block", "blockDim", "blockIdx", "blockIdxInCluster", "bool_", "boolean", "brev",
    "broadcast_arrays", "broadcast_to", "cache_info", "can_cast", "cbrt", "ceil", "cg", "clip",
    "close", "clusterDim", "clusterIdx", "cluster_sync", "clz", "complex128", "complex64",
    "compute", "concat", "conj", "const", "copysign", "core", "cos", "cosh", "count_nonzero",
    "cumulative_prod", "cumulative_sum", "current_context", "default_stream", "defer_cleanup",
    "detect", "device_array", "device_array_like", "diff", "divide", "double", "e", "empty",
    "empty_like", "eq_sync", "equal", "event", "event_elapsed_time", "exp", "expand_dims", "expm1",
    "external_stream", "eye", "ffs", "find_first", "finfo", "flatnonzero", "flip", "float16",
    "float32", "float64", "floor", "floor_divide", "fma", "fp16", "from_cuda_array_interface",
    "from_dlpack", "full", "full_like", "get_current_device", "get_devices", "gpus", "greater",
    "greater_equal", "grid", "gridClusterDim", "gridDim", "gridsize", "guvectorize", "hypot",
    "iinfo", "imag", "inf", "int16", "int32", "int64", "int8", "intp", "is_available",
    "is_cuda_array", "isdtype", "isfinite", "isinf", "isnan", "jit", "laneid", "lanemask_lt",
    "ldca", "ldcg", "ldcs", "ldcv", "ldlu", "legacy_default_stream", "less", "less_equal",
    "libdevice", "linearBlockIdxInCluster", "linearClusterSize", "linspace", "list_devices",
    "load_wide", "local", "log", "log10", "log1p", "log2", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "managed_array", "map_reduce", "mapped",
    "mapped_array", "mapped_array_like", "match_all_sync", "match_any_sync", "matmul",
    "matrix_transpose", "maximum", "mean", "meshgrid", "minimum", "moveaxis", "multiply", "nan",
    "nanosleep", "negative", "newaxis", "nextafter", "nonzero", "not_equal", "ones", "ones_like",
    "per_thread_default_stream", "permute_dims", "pi", "pinned", "pinned_array",
    "pinned_array_like", "popc", "positive", "prefetch", "prod", "profile", "profile_start",
    "profile_stop", "random", "real", "reciprocal", "reduce", "remainder", "repeat", "reshape",
    "result_type", "reverse", "roll", "sanitize", "searchsorted", "select_device", "selp",
    "set_conditional", "shared", "shfl_down_sync", "shfl_sync", "shfl_up_sync", "shfl_xor_sync",
    "sign", "signbit", "sin", "sinh", "sort", "sqrt", "square", "squeeze", "stack", "stcg", "stcs",
    "std", "store_wide", "stream", "stwb", "stwt", "subtract", "synchronize", "syncthreads",
    "syncthreads_and", "syncthreads_count", "syncthreads_or", "syncwarp", "take", "take_along_axis",
    "tan", "tanh", "tensordot", "threadIdx", "threadfence", "threadfence_block",
    "threadfence_system", "tile", "to_device", "tril", "triu", "trunc", "uint16", "uint32",
    "uint64", "uint8", "unique_all", "unique_counts", "unique_inverse", "unique_values", "unstack",
    "use_stream", "var", "vecdot", "vectorize", "void", "warp", "warpsize", "where", "zeros",
    "zeros_like",
]
# These are public too, but `import *` must leave Python's own: `td.max(1, 2)` reads 2 as an axis.
_NAMED_LIKE_BUILTINS = [
    "abs", "all", "any", "bool", "filter", "map", "max", "min", "pow", "round", "sum",
]
# fmt: on


def __dir__() -> list[str]:
    vectors = _load("treadle.lang.vectors").NAMES
    return [*__all__, *_NAMED_LIKE_BUILTINS, *vectors, "__version__"]


def __getattr__(name: str) -> _typing.Any:
    if name in _NAMESPACES:
        value = _load(f"treadle.lang.{name}")
    elif name in ("compute", "random"):
        value = _load(f"treadle.{name}")
    elif name in _HOMES:
        value = getattr(_load(f"treadle.{_HOMES[name]}"), name)
    elif name in (vectors := _load("treadle.lang.vectors")).NAMES:  # Such as float32x4.
        value = vectors.vector_type(*vectors.NAMES[name])
    else:
        raise AttributeError(f"module 'treadle' has no attribute {name!r}")
    return globals().setdefault(name, value)


if _setting := _os.environ.get("TREADLE_SANITIZE"):
    _load("treadle.tools.sanitizer.switch").start_if_asked(_setting)
