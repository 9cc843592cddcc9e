"""How an OpenCL compiler spells the options of a program. It ignores the others."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

_SWITCHES = {
    ("use_fast_math", True): "-cl-fast-relaxed-math",
    ("ftz", True): "-cl-denorms-are-zero",
    ("fma", True): "-cl-mad-enable",
    ("prec_div", True): "-cl-fp32-correctly-rounded-divide-sqrt",
    ("prec_sqrt", True): "-cl-fp32-correctly-rounded-divide-sqrt",
    ("device_code_optimize", False): "-cl-opt-disable",
    ("disable_warnings", True): "-w",
}


def command_line(options: Mapping[str, Any]) -> list[str]:
    flags = [flag for (name, value), flag in _SWITCHES.items() if options[name] == value]
    flags += [f"-cl-std={_word(std, 'std')}" for std in _listed(options["std"])]
    return flags + [
        f"-I {_word(path, 'include_path')}" for path in _listed(options["include_path"])
    ]


def with_preamble(text: str, name: str, options: Mapping[str, Any]) -> str:
    """Macros go in the source, since drivers split a command line at spaces each in its own way."""
    lines = []
    for macro in options["define_macro"]:
        symbol, equals, value = macro.partition("=")
        lines.append(f"#define {symbol} {value if equals else 1}")
    lines += (f"#undef {symbol}" for symbol in _listed(options["undefine_macro"]))
    lines += (f'#include "{path}"' for path in _listed(options["pre_include"]))
    if broken := next((line for line in lines if re.search(r"[\r\n\0]|\\$", line)), None):
        raise ValueError(f"a macro or a file's name must be one line, not {broken!r}")
    label = re.sub(r'["\\\x00-\x1f]', "_", name)
    return "\n".join((*lines, f'#line 1 "{label}"', text))


def _listed(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value]) if item]


def _word(text: str, option: str) -> str:
    if re.search(r"[\s\"']", text):
        raise ValueError(f"OpenCL's compilers take no spaces or quotes in {option}: {text!r}")
    return text
