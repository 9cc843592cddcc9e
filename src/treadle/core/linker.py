"""Linking pieces of device code into one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from treadle.backends import watching
from treadle.backends.cuda import flags, linking
from treadle.core.object_code import ObjectCode
from treadle.core.options import as_options
from treadle.core.resource import Closable
from treadle.core.tool import architecture, target_format
from treadle.core.typing import CompilerBackendType, ObjectCodeFormatType
from treadle.errors import CUDAError


@dataclass
class LinkerOptions:
    """nvJitLink's options. None leaves its default, and for `arch` means the current device's."""

    name: str | None = "<default linker>"
    """The name of the result."""
    arch: str | None = None
    """Such as "sm_90"."""
    max_register_count: int | None = None
    time: bool | None = None
    verbose: bool | None = None
    link_time_optimization: bool | None = None
    ptx: bool | None = None
    """Its value is ignored: it is on exactly when the target is "ptx"."""
    optimization_level: int | None = None
    debug: bool | None = None
    lineinfo: bool | None = None
    ftz: bool | None = None
    prec_div: bool | None = None
    prec_sqrt: bool | None = None
    fma: bool | None = None
    kernels_used: str | tuple[str, ...] | list[str] | None = None
    variables_used: str | tuple[str, ...] | list[str] | None = None
    optimize_unused_variables: bool | None = None
    ptxas_options: str | tuple[str, ...] | list[str] | None = None
    split_compile: int | None = None
    split_compile_extended: int | None = None
    no_cache: bool | None = None


class Linker(Closable):
    """Links object code, so that a kernel can call functions that were compiled apart from it."""

    def __init__(
        self, *object_codes: ObjectCode, options: LinkerOptions | Mapping[str, Any] | None = None
    ) -> None:
        if not object_codes:
            raise ValueError("a linker needs at least one ObjectCode")
        for piece in object_codes:
            if not isinstance(piece, ObjectCode):
                raise TypeError(f"expected an ObjectCode, not {type(piece).__name__}")
        self._pieces = object_codes
        self._options = asdict(as_options(LinkerOptions, options))
        self._options["arch"] = architecture(self._options["arch"])
        self._last = linking.Linked()

    @classmethod
    def which_backend(cls) -> CompilerBackendType:
        """The tool that links, which is always nvJitLink."""
        return CompilerBackendType.NVJITLINK

    def link(self, target_type: ObjectCodeFormatType | str) -> ObjectCode:
        """Link to "cubin", or to "ptx" with link-time optimisation."""
        self._check_open()
        target = target_format(target_type, ("cubin", "ptx"), self._options["arch"])
        options: dict[str, Any] = self._options | {"ptx": target == "ptx"}
        is_optimized = options["link_time_optimization"]
        if not is_optimized and any(piece.code_type == "ltoir" for piece in self._pieces):
            raise ValueError("linking LTO IR needs link_time_optimization=True")
        if not is_optimized and target == "ptx":
            raise ValueError("linking to PTX needs link_time_optimization=True")
        inputs = [
            (piece.code, piece.code_type, piece.name or f"input {number}")
            for number, piece in enumerate(self._pieces, 1)
        ]
        with watching.compiling(f"{options['name'] or 'object code'} (link)"):
            linked = linking.link(inputs, flags.spell(flags.NVJITLINK, options), target)
        self._last = linked
        if linked.failure:
            raise CUDAError(f"the link failed, {linked.failure}:\n{linked.error_log.rstrip()}")
        symbols = {k: v for piece in self._pieces for k, v in piece.symbol_mapping.items()}
        return ObjectCode._create(linked.code, target, options["name"] or "", symbols)

    def get_error_log(self) -> str:
        """The errors of the last link."""
        return self._last.error_log

    def get_info_log(self) -> str:
        """What else the last link said, as `verbose`, `time` and `ptxas_options` ask."""
        return self._last.info_log
