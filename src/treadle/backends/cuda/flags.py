"""How NVIDIA's tools spell each option of a program or a linker.

A spelling with a field takes a value, and is repeated for each item of a list. One without is a
switch. A tool ignores the options that it does not list.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

NVRTC = {
    "arch": "--gpu-architecture={}",
    "relocatable_device_code": "--relocatable-device-code={}",
    "extensible_whole_program": "--extensible-whole-program",
    "debug": "--device-debug",
    "lineinfo": "--generate-line-info",
    "device_code_optimize": "--dopt=on",
    "ptxas_options": "--ptxas-options={}",
    "max_register_count": "--maxrregcount={}",
    "ftz": "--ftz={}",
    "prec_sqrt": "--prec-sqrt={}",
    "prec_div": "--prec-div={}",
    "fma": "--fmad={}",
    "use_fast_math": "--use_fast_math",
    "extra_device_vectorization": "--extra-device-vectorization",
    "link_time_optimization": "--dlink-time-opt",
    "gen_opt_lto": "--gen-opt-lto",
    "define_macro": "--define-macro={}",
    "undefine_macro": "--undefine-macro={}",
    "include_path": "--include-path={}",
    "use_bundled_headers": "--use-bundled-headers={}",
    "pre_include": "--pre-include={}",
    "no_source_include": "--no-source-include",
    "std": "--std={}",
    "builtin_move_forward": "--builtin-move-forward={}",
    "builtin_initializer_list": "--builtin-initializer-list={}",
    "disable_warnings": "--disable-warnings",
    "restrict": "--restrict",
    "device_as_default_execution_space": "--device-as-default-execution-space",
    "device_int128": "--device-int128",
    "optimization_info": "--optimization-info={}",
    "no_display_error_number": "--no-display-error-number",
    "diag_error": "--diag-error={}",
    "diag_suppress": "--diag-suppress={}",
    "diag_warn": "--diag-warn={}",
    "brief_diagnostics": "--brief-diagnostics={}",
    "time": "--time={}",
    "split_compile": "--split-compile={}",
    "fdevice_syntax_only": "--fdevice-syntax-only",
    "minimal": "--minimal",
    "no_cache": "--no-cache",
    "fdevice_time_trace": "--fdevice-time-trace={}",
    "device_float128": "--device-float128",
    "frandom_seed": "--frandom-seed={}",
    "ofast_compile": "--Ofast-compile={}",
}

_SHARED = {
    "arch": "-arch={}",
    "debug": "-g",
    "ftz": "-ftz={:d}",
    "prec_sqrt": "-prec-sqrt={:d}",
    "prec_div": "-prec-div={:d}",
    "fma": "-fma={:d}",
}

NVVM = _SHARED | {"link_time_optimization": "-gen-lto"}

NVJITLINK = _SHARED | {
    "max_register_count": "-maxrregcount={}",
    "time": "-time",
    "verbose": "-verbose",
    "link_time_optimization": "-lto",
    "ptx": "-ptx",
    "optimization_level": "-O{}",
    "lineinfo": "-lineinfo",
    "kernels_used": "-kernels-used={}",
    "variables_used": "-variables-used={}",
    "optimize_unused_variables": "-optimize-unused-variables",
    "ptxas_options": "-Xptxas={}",
    "split_compile": "-split-compile={}",
    "split_compile_extended": "-split-compile-extended={}",
    "no_cache": "-no-cache",
}


def spell(spellings: Mapping[str, str], options: Mapping[str, Any]) -> list[str]:
    """A tool's command line for the options that are set."""
    flags: list[str] = []
    for name, spelling in spellings.items():
        value = options.get(name)
        if value is None or ("{" not in spelling and not value):
            continue
        if isinstance(value, bool) and "{}" in spelling:
            value = str(value).lower()
        flags += map(spelling.format, value if isinstance(value, list | tuple) else [value])
    return flags
