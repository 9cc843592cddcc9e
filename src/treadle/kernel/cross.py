"""Compiles a kernel for an NVIDIA architecture that the machine need not have."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from treadle.backends.cuda import compiler, emitter
from treadle.backends.geometry import Geometry
from treadle.compiler.frontend.functions import Options
from treadle.compiler.printer import format_program
from treadle.core.object_code import ObjectCode
from treadle.core.typing import ObjectCodeFormatType
from treadle.kernel.variants import specialized, translate_once

_WRAPPERS = {"cubin": ObjectCode.from_cubin, "ptx": ObjectCode.from_ptx}


class CrossCompilation:
    def __init__(
        self,
        function: FunctionType,
        options: Options,
        args: tuple[Any, ...],
        shape: Geometry,
        arch: str,
    ) -> None:
        self.program = specialized(
            translate_once(function, options, args, emitter.PRIMITIVES), shape
        )
        self.arch = arch
        self.ir_text = format_program(self.program)  # The emitter changes the program.
        self.source = compiler.source_for(self.program, arch)

    def text(self, stage: str) -> str:
        if stage == "asm":
            return compiler.build(self.source, self.arch, "ptx").decode()
        return self.source.text if stage == "source" else self.ir_text

    def cache(self) -> str:
        """Put the cubin in the disk cache, where a launch on such a GPU finds it. Give its key."""
        compiler.build(self.source, self.arch, "cubin")
        return compiler.cache_key(self.source, self.arch, "cubin")

    def object_code(self, target: ObjectCodeFormatType) -> ObjectCode:
        if (wrap := _WRAPPERS.get(target)) is None:
            raise ValueError(f"a Python kernel compiles to 'cubin' or 'ptx', not {str(target)!r}")
        name, code = self.program.name, compiler.build(self.source, self.arch, target)
        return wrap(code, name=name, symbol_mapping={name: self.source.symbol})
