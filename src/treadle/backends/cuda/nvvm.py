"""libNVVM, which compiles NVVM IR with no driver and no GPU."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.backends.cuda import toolkit
from treadle.backends.cuda.nvrtc import Compiled
from treadle.errors import CUDAError


def compile_ir(source: bytes, name: str, options: Sequence[str], target: str) -> Compiled:
    """Compile text or bitcode to "ptx" or "ltoir"."""
    nvvm = toolkit.load("nvvm")
    program = nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, source, len(source), name)
        # The compiler trusts its input, and may crash on what the verifier would refuse.
        nvvm.verify_program(program, len(options), list(options))
        nvvm.compile_program(program, len(options), list(options))
        code = toolkit.output(nvvm, program, "compiled_result")
        log = toolkit.text_of(toolkit.output(nvvm, program, "program_log"))
    except nvvm.nvvmError as error:
        log = toolkit.text_of(toolkit.output(nvvm, program, "program_log"))
        raise CUDAError(f"{name} did not compile, {error}:\n{log}") from None
    finally:
        nvvm.destroy_program(program)
    return Compiled(code.rstrip(b"\0") if target == "ptx" else code, log, {})
