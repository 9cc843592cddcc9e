"""CUDA C++, as a dialect of the C printer. It needs no headers, no driver and no GPU."""

from __future__ import annotations

import os

from treadle.backends.c import expressions
from treadle.backends.c.dialect import Dialect, read_support
from treadle.backends.c.printer import Printed, print_program
from treadle.backends.c.warps import define_absent_lanes
from treadle.compiler import ir

_LIBRARY = (
    "exp exp2 expm1 log log1p rsqrt sin cos tan asin acos atan atan2 "
    "sinh cosh tanh asinh acosh atanh erf erfc erfinv normcdf"
)

_FAST_MATH = {
    "fast reciprocal.f32": "fast_rcp({0})",
    "fast reciprocal root.f32": "fast_rsqrt({0})",
    "fast sqrt.f32": "fast_sqrt({0})",
    "fast_rsqrt": "fast_rsqrt({0})",
    "fast_exp": "fast_exp2({0} * 1.442695f)",
    "fast_exp2": "fast_exp2({0})",
    "fast_exp10": "fast_exp2({0} * 3.321928f)",
    "fast_log": "fast_log2({0}) * 0.6931472f",
    "fast_log2": "fast_log2({0})",
    "fast_log10": "fast_log2({0}) * 0.30103f",
    "fast_sin": "__sinf({0})",
    "fast_cos": "__cosf({0})",
}

PRIMITIVES = frozenset({"copy", *_LIBRARY.split(), *(name for name in _FAST_MATH if "_" in name)})
"""Wide copies, and the math that is left to NVIDIA's library. The rest keeps its portable bodies:
its `log2`, `log10` and `exp10` miss exact results such as log2(8), its `cbrt` does not promise
them, its `hypot` gives infinity for some finite ones, and its fast `pow` takes no negative base."""

_INTEGERS = {
    "total floordiv": "floor_div<{T}>({0}, {1})",
    "total mod": "floor_mod<{T}>({0}, {1})",
    "total shl": "shift_left<{T}>({0}, {1})",
    "total shr": "shift_right<{T}>({0}, {1})",
    "literal.i64": "{0}LL",
    "literal.u64": "{0}ULL",
    "widen": "widen({0})",
    "bitcast": "as<{T}>({0})",
    **{
        f"{op}.{sign}{bits}": spelling
        for sign in "iu"
        for bits in (8, 16, 32)
        for op, spelling in {
            "popc": f"({{T}})__popc((u{bits}){{0}})",
            "clz": f"({{T}})(__clz((u{bits}){{0}}) - {32 - bits})",
            "brev": f"({{T}})(__brev({{0}}) >> {32 - bits})",
        }.items()
    },
    **{op: f"({{T}})__{op}ll({{0}})" for op in ("popc", "clz", "brev")},
}

_FLOATS = {
    **{op: f"{op}({{0}})" for op in ("fabs", "sqrt", "floor", "ceil", "trunc", "rint")},
    "copysign": "copysign({0}, {1})",
    "fma": "fma({0}, {1}, {2})",
    "call.f32": "{name}f({operands})",
    "call.f64": "{name}({operands})",
    "gamma": "tgamma({0})",
    "unfused mul.f32": "__fmul_rn({0}, {1})",
    "unfused mul.f64": "__dmul_rn({0}, {1})",
    **{f"{op}.f16": f"{op}_f16({{0}}, {{1}})" for op in ("add", "sub", "mul")},
    "fma.f16": "fma_f16({0}, {1}, {2})",
    "from f16": "from_f16({0})",
    "to f16": "to_f16({0})",
    "saturate f32.i32": "__float2int_rz({0})",
    "saturate f32.u32": "__float2uint_rz({0})",
    "saturate f32.i64": "__float2ll_rz(nan_to_zero({0}))",
    "saturate f32.u64": "__float2ull_rz(nan_to_zero({0}))",
    "saturate f64.i32": "__double2int_rz(nan_to_zero({0}))",
    "saturate f64.u32": "__double2uint_rz(nan_to_zero({0}))",
    "saturate f64.i64": "__double2ll_rz(nan_to_zero({0}))",
    "saturate f64.u64": "__double2ull_rz(nan_to_zero({0}))",
}

_MEMORY = {
    "shared": "__shared__ __align__({alignment}) char {name}[{size}]",
    "dynamic shared": "extern __shared__ __align__(128) char {name}[]",
    "local": "__align__({alignment}) char {name}[{size}]",
    "zeroed local": "__align__({alignment}) char {name}[{size}] = { }",
    "opaque local": '__align__({alignment}) char {name}[{size}]; asm("" :: "l"({name}) : "memory")',
    "address": "address",
    "dynamic_shared_bytes": "({T})dynamic_shared_bytes()",
    "pointer": "({T}*)({0} + {1})",
    "load": "*{0}",
    "store": "*{0} = {1}",
    "volatile load": "*(volatile {T}*){0}",
    "hinted load": "__ld{hint}({0})",
    "hinted store": "__st{hint}({0}, {1})",
    "unaligned load": "load_unaligned<{T}>({0} + {1})",
    "unaligned volatile load": "poll_unaligned<{T}>({0} + {1})",
    "unaligned store": "store_unaligned<{T}>({0} + {1}, {2})",
    "copy": "copy_{direction}<{size}, {widest}, {narrowest}>({0} + {1}, {2})",
    "prefetch": "prefetch({0} + {1})",
    "fence block": "__threadfence_block()",
    "fence device": "__threadfence()",
    "fence system": "__threadfence_system()",
}

_ATOMICS = {
    "atomic add": "atomicAdd({0}, {1})",
    "atomic sub": "atomicAdd({0}, -{1})",
    "atomic sub.i32": "atomicSub({0}, {1})",
    "atomic sub.i64": "(i64)atomicAdd((u64*){0}, -(u64){1})",
    "atomic cas": "atomicCAS({0}, {1}, {2})",
    "atomic cas.i64": "(i64)atomicCAS((u64*){0}, {1}, {2})",
    "atomic exch.f64": "as<f64>(atomicExch((u64*){0}, as<u64>({1})))",
    **{f"atomic {op}": f"atomic{op.title()}({{0}}, {{1}})" for op in ("and", "or", "xor", "exch")},
    **{
        f"atomic {op}.i64": f"(i64)atomic{op.title()}((u64*){{0}}, {{1}})"
        for op in ("add", "and", "or", "xor", "exch")
    },
    **{
        f"atomic {op}.{types}": f"atomic{op.title()}({{0}}, {{1}})"
        for op, kinds in {"min": "i u", "max": "i u", "inc": "u32", "dec": "u32"}.items()
        for types in kinds.split()
    },
    "atomic update": "atomic_update<{word}>({0}, [=]({T} old) { return {1}; })",
    "local update": "local_update({0}, [=]({T} old) { return {1}; })",
}

_THREADS = {
    "kernel": 'extern "C" __global__ void __launch_bounds__({threads}) {name}({params})',
    "unroll": "#pragma unroll",
    "thread_idx": "({T})threadIdx.{axis}",
    "block_idx": "({T})blockIdx.{axis}",
    "grid_dim": "({T})gridDim.{axis}",
    "global_idx": "({T})blockIdx.{axis} * {size} + ({T})threadIdx.{axis}",
    "pause": "__nanosleep({0})",
    "active_lanes": "__activemask()",
    "syncwarp": "__syncwarp({0})",
    "ballot": "__ballot_sync({0}, {1})",
    "ballot word": "ballot_word({0}, {1})",
    "match": "__match_any_sync({0}, {1})",
    "shuffle index": "({T})__shfl_sync({0}, {1}, {2})",
    **{
        f"shuffle {to}": f"({{T}})__shfl_{to}_sync({{0}}, {{1}}, {{2}})"
        for to in ("up", "down", "xor")
    },
    "barrier": "__syncthreads()",
    "barrier_count": "__syncthreads_count({0})",
    "divergent barrier": "__barrier_sync(0)",
    "counted barrier": "count_barrier(false)",
    "counted barrier_count": "count_barrier({0})",
    "cluster_barrier": "cluster_barrier()",
    "prepare map_shared": "__shared__ Cluster::Shared team; Cluster cluster(team)",
    "map_shared": "(address)__cluster_map_shared_rank({0}, {1})",
    "prepare grid_barrier": "__shared__ Grid::Shared grid_state; Grid grid(grid_state, launch)",
    "grid_barrier": "grid.sync()",
}

_REPORTS = {
    "hidden parameters": "Launch launch",
    "fail": "fail(launch, site{words})",
    "reported word": ", {0}",
    "cold word": "cold({0})",
    "print": "print(launch, {site}{words})",
    "watchful loop": "for (u32 pass = 1;; pass++)",
    "has failed": "has_failed(launch, pass)",
}


CUDA = Dialect(
    expressions.SPELLINGS
    | _INTEGERS
    | _FLOATS
    | _FAST_MATH
    | _MEMORY
    | _ATOMICS
    | _THREADS
    | _REPORTS,
    read_support(os.path.join(os.path.dirname(__file__), "support.cuh")),
)


def emit(program: ir.Program) -> Printed:
    """The source of a specialised program, which this changes on the way."""
    define_absent_lanes(program)
    return print_program(program, CUDA)
