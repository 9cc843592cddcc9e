"""What to write in place of something that a kernel cannot call or find."""

from __future__ import annotations

from treadle.compiler.interruptions import uninterrupted
from treadle.errors import CompileError

_ALLOCATING = frozenset({"array", "asarray", "copy", "empty", "full", "ones", "zeros"})
_BY_NAME = {"prange": "use range", "literal_unroll": "a loop over a tuple is unrolled without it"}


def cannot_call(function: object, name: str) -> CompileError:
    owner = getattr(function, "__self__", None)
    home = str(getattr(function, "__module__", None) or type(owner).__module__).split(".")
    hint = _BY_NAME.get(name)
    if "random" in home:
        hint = "draw from rng = td.random.thread_rng(seed)"
    elif home[:2] == ["numba", "cuda"]:
        hint = "this is numba.cuda's: import it from treadle"
    elif home[0] == "numpy":
        if name.removesuffix("_like") in _ALLOCATING:
            hint = "use td.local.array(shape, dtype), or pass the array in"
    elif hasattr(function, "__wrapped__"):
        hint = f"its decorator made it a {type(function).__name__}: call the plain function"
    return CompileError(f"{name}() is not supported in a kernel", hint=hint)


def nearest_attribute(obj: object, name: str) -> str | None:
    with uninterrupted():
        from difflib import get_close_matches
    return next((f"did you mean `{close}`?" for close in get_close_matches(name, dir(obj))), None)
