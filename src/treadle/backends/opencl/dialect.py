"""OpenCL C 1.2, as a dialect of the C printer. What it lacks is in support.cl, or made here."""

from __future__ import annotations

import functools
import itertools
import os

from treadle.backends.c import expressions
from treadle.backends.c.dialect import Dialect, fill, names_of, read_support
from treadle.backends.opencl.source import Target

_INTEGER_TYPES = [f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)]
_NAMES = {
    "i32": "int",
    "u32": "uint",
    "i64": "long",
    "u64": "ulong",
    "f32": "float",
    "f64": "double",
}

_FAST_MATH = {
    "fast reciprocal.f32": "native_recip({0})",
    "fast reciprocal root.f32": "native_rsqrt({0})",
    "fast sqrt.f32": "native_sqrt({0})",
    **{
        f"fast_{name}": f"native_{name}({{0}})"
        for name in ("rsqrt", "exp", "exp2", "exp10", "log", "log2", "log10", "sin", "cos")
    },
}


def primitives(target: Target) -> frozenset[str]:
    """OpenCL lets its library be less accurate than the portable bodies, so only fast math uses it.

    A CPU has no instructions for that either, and its driver vectorises the bodies.
    """
    return frozenset(name for name in _FAST_MATH if "_" in name and target.is_gpu)


_INTEGERS = {
    "total floordiv": "floor_div_{T}({0}, {1})",
    "total mod": "floor_mod_{T}({0}, {1})",
    "total shl": "shift_left_{T}({0}, {1})",
    "total shr": "shift_right_{T}({0}, {1})",
    "min": "min(({T}){0}, ({T}){1})",
    "max": "max(({T}){0}, ({T}){1})",
    "min.b": "{0} & {1}",
    "max.b": "{0} | {1}",
    "after dec": "min(({T})({0} - 1), ({T}){1})",
    "literal.i64": "{0}L",
    "literal.u64": "{0}UL",
    "widen": "(i32){0}",
    "bitcast": "({T}){0}",
    **{f"bitcast.{type_}": f"as_{name}({{0}})" for type_, name in _NAMES.items()},
    "popc": "popcount(({T}){0})",
    "clz": "clz(({T}){0})",
    **{
        f"brev.{type_}": f"({{T}})(reverse32({{0}}) >> {32 - int(type_[1:])})"
        for type_ in _INTEGER_TYPES
    },
    **dict.fromkeys(("brev.i64", "brev.u64"), "({T})reverse64({0})"),
}

_FLOATS = {
    **{op: f"{op}({{0}})" for op in ("fabs", "sqrt", "floor", "ceil", "trunc", "rint")},
    "copysign": "copysign({0}, {1})",
    "fma": "fma({0}, {1}, {2})",
    "call": "{name}({operands})",
    "gamma": "tgamma({0})",
    "from f16": "from_f16({0})",
    "to f16": "{T}_to_f16({0})",
    **{
        f"saturate f32.{type_}": f"convert_{name}_sat({{0}} == {{0}} ? {{0}} : 0)"
        for type_, name in _NAMES.items()
    },
    "saturate f64": "saturate_{T}({0})",
}
_ON_CPUS = {
    # Under a mask, Intel's compiler makes a call of OpenCL's own function.
    "fma.f32": "__builtin_fmaf({0}, {1}, {2})",
    "fma.f64": "__builtin_fma({0}, {1}, {2})",
    "and.b": "{0} && {1}",  # So a loop's exit that all threads share is not masked.
    **{f"saturate f32.{type_}": "saturate_single_{T}({0})" for type_ in _NAMES},
    "loose add": "loose_add_{T}({0}, {1})",
    "loose sub": "loose_add_{T}({0}, -{1})",
    "loose fma": "loose_fma_{T}({0}, {1}, {2})",
}
"""Their compilers are all Clang."""
_HIDDEN_NEGATIONS = {  # The compiler cannot tell that the bit is always set.
    "neg.f32": "AS_F32(as_uint({0}) ^ (u32)(get_work_dim() > 0) << 31)",
    "neg.f64": "AS_F64(as_ulong({0}) ^ (u64)(get_work_dim() > 0) << 63)",
}
_WITH_FLOAT64 = {
    "fma.f16": "f64_to_f16(fma((f64)from_f16({0}), (f64)from_f16({1}), (f64)from_f16({2})))"
}
_EXACT_BY_FLOAT64 = {
    "div.f32": "(f32)((f64){0} / {1})",
    "sqrt.f32": "(f32)sqrt((f64){0})",
}
"""Twice the digits and two more round as the exact result does."""
_WITHOUT_FLOAT64 = {"as bits.f64": "yes", "bitcast.f64": "(f64){0}"}

_ALIGNED = "char {name}[{size}] __attribute__((aligned({alignment})))"
_MEMORY = {
    "address": "{space}_address",
    "shared": f"local {_ALIGNED}",
    "dynamic shared": "const shared_address {name} = (shared_address)dynamic_shared",
    "local": _ALIGNED,
    **dict.fromkeys(("zeroed local", "opaque local"), _ALIGNED + " = { 0 }"),
    "dynamic_shared_bytes": "({T})dynamic_shared_bytes",
    "item pointer": "({T} in_{space}*)({0} + {1}) + {2}",
    "pointer": "({T} in_{space}*)({0} + {1})",
    # In registers, PoCL 3 and Intel's CPU runtime lose such values from one round to the next.
    "cell pointer": "({T} volatile in_local*)({0} + {1})",
    **dict.fromkeys(("load", "hinted load"), "*{0}"),
    **dict.fromkeys(("store", "hinted store"), "*{0} = {1}"),
    "volatile load": "*(volatile in_{space} {T}*){0}",
    "unaligned load": "((in_{space} Packed_{T}*)({0} + {1}))->item",
    "unaligned volatile load": "((volatile in_{space} Packed_{T}*)({0} + {1}))->item",
    "unaligned store": "((in_{space} Packed_{T}*)({0} + {1}))->item = {2}",
    "prefetch": "(void)0",
    **{f"fence {scope}": "fence()" for scope in ("block", "device", "system")},
}

_INSTRUCTIONS = {"add": "add", "sub": "sub", "exch": "xchg", "cas": "cmpxchg"}
_ATOMICS = {
    **{
        f"atomic {kind}.{sign}{bits}": f"{prefix}_{name}({{0}}, ({{T}}){{1}}{more})"
        for bits, prefix, others in ((32, "atomic", "and or xor min max"), (64, "atom", ""))
        for kind, name in (_INSTRUCTIONS | {op: op for op in others.split()}).items()
        for more in [", ({T}){2}" * (kind == "cas")]
        for sign in "iu"
    },
    "atomic exch.f32": "atomic_xchg({0}, {1})",
    **dict.fromkeys(("atomic update", "local update"), "{kind}_{space}_{T}({0}, {operands})"),
}

_THREADS = {
    "kernel": "kernel ATTRIBUTES void {name}({params})",
    "unroll": "#pragma unroll",
    "thread_idx": "({T})get_local_id({n})",
    "block_idx": "({T})get_group_id({n})",
    "grid_dim": "({T})get_num_groups({n})",
    "global_idx": "({T})get_global_id({n})",
    "pause": "(void)0",
    "barrier": "block_barrier()",
    "barrier_count": "block_count(tallies, tally = (tally + 1) % 3, active && {0})",
    "block any": "block_any(tallies, tally = (tally + 1) % 3, active)",
    "prepare votes": "local u32 tallies[3]; u32 tally = 0; open_tallies(tallies)",
}

_SOURCES = {
    "index": "{2}",
    "up": "rank() % 32 - {2}",
    "down": "rank() % 32 + {2}",
    "xor": "rank() % 32 ^ {2}",
}


def _warps(ballot: str, shuffle: str, match: str) -> dict[str, str]:
    """The spellings, from three calls in which $ is the word's type and @ are the operands."""
    found = {
        "active_lanes": ballot.replace("@", "active"),
        "ballot": ballot.replace("@", "active && {1}") + " & {0}",
    }
    for type_ in (*_INTEGER_TYPES, "bool", "f16", "f32", "f64"):
        word = "u64" if type_.endswith("64") else "u32"
        # Only a float needs more than a cast. Without float64, one is its bits already.
        bits, back = f"({word}){{1}}", "({T})%s"
        if type_ in ("f32", "f64"):
            bits, back = f"as_{_NAMES[word]}({{1}})", f"AS_{type_.upper()}(({word})%s)"
        found[f"match.{type_}"] = match.replace("$", word).replace("@", bits) + " & {0}"
        for mode, source in _SOURCES.items():
            moved = shuffle.replace("$", word).replace("@", f"{bits}, {source}")
            found[f"shuffle {mode}.{type_}"] = back % moved
    return found


_EXCHANGE = "exchanges + (exchange ^= 1)"
_EMULATED_WARPS = _warps(
    f"emulated_ballot({_EXCHANGE}, @)",
    f"emulated_shuffle({_EXCHANGE}, @, active)",
    f"emulated_match({_EXCHANGE}, @, active)",
) | {
    "syncwarp": "block_barrier()",
    "prepare warps": "local Exchange exchanges[2]; u32 exchange = 0",
}
_SUB_GROUPS = _warps("warp_ballot(@)", "warp_shuffle_$(@, active)", "warp_match_$(@, active)") | {
    "syncwarp": "sub_group_barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
    "warp any": "sub_group_any(active)",
}

_REPORTS = {
    "fail": "fail(mailbox, kernel_number, launch, site, {operands})",
    "print": "{ global u64* words = line_record(mailbox, lines, kernel_number, {site}, {count}); "
    "if (words) { {words} } }",
    "reported word": "words[{n}] = {0}; ",
    "cold word": "(i64){0}",
    "watchful loop": "for (u32 pass = 1;; pass++)",
    "has failed": "has_failed(mailbox, launch, pass)",
}


def _update(kind: str, space: str, type_: str, following: str) -> str:
    """An atomic that has no instruction. Most minima and maxima write nothing."""
    name, word = f"{kind}_{space}_{type_}", f"u{type_[1:]}"
    operands = f"{type_} a" + f", {type_} b" * (kind == "cas")
    following = f"({type_})({fill(following, 'old', 'a', 'b', T=type_)})"
    lines = [f"// {name}", f"INLINE {type_} {name}(in_{space} {type_}* item, {operands}) {{"]
    if space == "local":
        lines += f"  const {type_} old = *item;", f"  *item = {following};", "  return old;"
    else:
        swap = f"{'atom' if word == 'u64' else 'atomic'}_cmpxchg((in_{space} {word}*)item"
        lines += (
            f"  for ({word} seen = {swap}, 0, 0);;) {{",
            f"    const {type_} old = as_{_NAMES[type_]}(seen);",
            f"    const {word} had = seen, wanted = as_{_NAMES[word]}({following});",
            f"    if (wanted == had || (seen = {swap}, had, wanted)) == had) return old;",
            "  }",
        )
    return "\n".join([*lines, "}"])


@functools.cache
def _support() -> dict[tuple[str, ...], str]:
    paragraphs: list[str] = []
    for text in read_support(os.path.join(os.path.dirname(__file__), "support.cl")).values():
        types = (*_INTEGER_TYPES, "f16", "f32", "f64") if "$T" in text else [""]
        paragraphs += (text.replace("$T", type_) for type_ in types)
    afters = {k: v for k, v in (expressions.SPELLINGS | _INTEGERS).items() if k.startswith("after")}
    kinds = dict.fromkeys(key.split()[1].removesuffix(".f") for key in afters)
    for kind, space, type_ in itertools.product(kinds, ("global", "shared", "local"), _NAMES):
        following = afters.get(f"after {kind}.{type_[0]}") or afters[f"after {kind}"]
        paragraphs.append(_update(kind, space, type_, following))
    return {names_of(text): text for text in paragraphs}


@functools.cache
def dialect_of(target: Target) -> Dialect:
    spellings = expressions.SPELLINGS | _INTEGERS | _FLOATS | _FAST_MATH | _MEMORY | _ATOMICS
    spellings |= _THREADS | _REPORTS | (_SUB_GROUPS if target.sub_groups else _EMULATED_WARPS)
    spellings |= _WITH_FLOAT64 if target.has_float64 else _WITHOUT_FLOAT64
    if not target.is_gpu:
        spellings |= _ON_CPUS
    if target.reorders_sums:
        spellings["keep order"] = "#pragma clang loop vectorize(disable)"
    if target.loses_negations:
        spellings |= _HIDDEN_NEGATIONS
    if target.loses_flags:
        spellings["flag"] = "volatile bool"
    if target.hoists_addresses:
        spellings["thread_idx"] = "({T})fresh_id{n}()"
    if target.has_float64 and not target.has_exact_division:
        spellings |= _EXACT_BY_FLOAT64
    real = "as_double" if target.has_float64 else "as_ulong"
    return Dialect(
        {k: v.replace("AS_F32", "as_float").replace("AS_F64", real) for k, v in spellings.items()},
        _support(),
        is_vectorised=not target.is_gpu,
    )
