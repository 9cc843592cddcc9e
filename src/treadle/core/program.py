"""Compiling CUDA C++, PTX, NVVM IR and OpenCL C."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, fields
from typing import Any, Protocol, TypeAlias, cast

from treadle.backends import watching
from treadle.backends.cuda import flags, nvrtc, nvvm
from treadle.backends.cuda.nvrtc import Compiled
from treadle.compiler import disk_cache
from treadle.compiler.cache import counters
from treadle.compiler.interruptions import uninterrupted
from treadle.core.device import Device
from treadle.core.linker import Linker, LinkerOptions
from treadle.core.object_code import ObjectCode
from treadle.core.options import as_options
from treadle.core.resource import Closable
from treadle.core.tool import architecture, target_format
from treadle.core.typing import CompilerBackendType, ObjectCodeFormatType, SourceCodeType
from treadle.errors import UnsupportedError

_Strings: TypeAlias = str | list[str] | tuple[str, ...]
_Numbers: TypeAlias = int | list[int] | tuple[int, ...]
_Macro: TypeAlias = str | tuple[str, str]

_LANGUAGES = {
    SourceCodeType.CXX: (CompilerBackendType.NVRTC, ("ptx", "cubin", "ltoir")),
    SourceCodeType.PTX: (CompilerBackendType.NVJITLINK, ("ptx", "cubin")),
    SourceCodeType.NVVM: (CompilerBackendType.NVVM, ("ptx", "ltoir")),
    SourceCodeType.OPENCL: (CompilerBackendType.OPENCL, ("opencl",)),
}

# With any of these, a compile reads or writes something that the key of a cache does not hold.
_UNCACHED_TEXT = r"include|embed|__DATE__|__TIME"
_UNCACHED_OPTIONS = ("pre_include", "time", "fdevice_time_trace", "no_cache")


@dataclass
class ProgramOptions:
    """NVRTC's options. None leaves its default, and for `arch` means the current device's.

    A macro is a name, or a tuple of a name and a value. The compilers of PTX, NVVM IR and
    OpenCL C take the options that they have, and ignore the others.
    """

    name: str | None = "default_program"
    """The file's name in logs."""
    arch: str | None = None
    """Such as "sm_90", or "compute_90" for PTX."""
    relocatable_device_code: bool | None = None
    extensible_whole_program: bool | None = None
    debug: bool | None = None
    lineinfo: bool | None = None
    device_code_optimize: bool | None = None
    ptxas_options: _Strings | None = None
    max_register_count: int | None = None
    ftz: bool | None = None
    prec_sqrt: bool | None = None
    prec_div: bool | None = None
    fma: bool | None = None
    use_fast_math: bool | None = None
    extra_device_vectorization: bool | None = None
    link_time_optimization: bool | None = None
    """Its value is ignored: it is on exactly when the target is "ltoir"."""
    gen_opt_lto: bool | None = None
    define_macro: _Macro | Sequence[_Macro] | None = None
    undefine_macro: _Strings | None = None
    include_path: _Strings | None = None
    use_bundled_headers: bool | None = None
    """Use the CUDA headers that NVRTC 13.3 and later hold."""
    pre_include: _Strings | None = None
    no_source_include: bool | None = None
    std: str | None = None
    builtin_move_forward: bool | None = None
    builtin_initializer_list: bool | None = None
    disable_warnings: bool | None = None
    restrict: bool | None = None
    device_as_default_execution_space: bool | None = None
    device_int128: bool | None = None
    optimization_info: str | None = None
    no_display_error_number: bool | None = None
    diag_error: _Numbers | None = None
    diag_suppress: _Numbers | None = None
    diag_warn: _Numbers | None = None
    brief_diagnostics: bool | None = None
    time: str | None = None
    """A file for the times of the phases."""
    split_compile: int | None = None
    fdevice_syntax_only: bool | None = None
    minimal: bool | None = None
    no_cache: bool | None = None
    """It skips treadle's cache too."""
    fdevice_time_trace: str | None = None
    device_float128: bool | None = None
    frandom_seed: str | None = None
    ofast_compile: str | None = None


class _Log(Protocol):
    def write(self, text: str, /) -> object: ...


class _Store(Protocol):
    def get(self, key: bytes, /) -> bytes | None: ...
    def __setitem__(self, key: bytes, data: bytes, /) -> None: ...


class _DiskStore:
    def get(self, key: bytes) -> bytes | None:
        data = disk_cache.load(key.hex())
        counters.disk_hits += data is not None
        return data

    def __setitem__(self, key: bytes, data: bytes) -> None:
        disk_cache.store(key.hex(), data)


class Program(Closable):
    """Source code in "c++", "ptx", "nvvm" or "opencl".

    OpenCL C is compiled by the current device's driver. The others need no GPU and no driver.
    """

    def __init__(
        self,
        code: str | bytes | bytearray,
        code_type: SourceCodeType | str,
        options: ProgramOptions | Mapping[str, Any] | None = None,
    ) -> None:
        self._language = SourceCodeType(code_type)
        if not isinstance(code, str | bytes | bytearray):
            raise TypeError(f"code is a str or bytes, not {type(code).__name__}")
        self._code = code.encode() if isinstance(code, str) else bytes(code)
        is_text = self._language in (SourceCodeType.CXX, SourceCodeType.OPENCL)
        if is_text and b"\0" in self._code.rstrip(b"\0"):
            raise ValueError("the code holds a zero byte, where the compiler would stop reading")
        self._options = given = asdict(as_options(ProgramOptions, options))
        self._name: str = given["name"] or "default_program"
        given["define_macro"] = _macros(given["define_macro"])
        if self._language == SourceCodeType.OPENCL:
            given["arch"] = ""
            return
        given["arch"] = architecture(given["arch"])
        given["use_bundled_headers"] = _header_folder() if given["use_bundled_headers"] else None

    @property
    def backend(self) -> CompilerBackendType:
        """The tool that compiles this language."""
        return _LANGUAGES[self._language][0]

    def compile(
        self,
        target_type: ObjectCodeFormatType | str,
        name_expressions: Sequence[str] = (),
        logs: _Log | None = None,
        *,
        cache: _Store | None = None,
    ) -> ObjectCode:
        """Compile to "cubin", "ptx", "ltoir" or "opencl", and write any warnings to `logs`.

        `name_expressions` are C++ names, such as "scale<float>", to instantiate and to find with
        `get_kernel`. `cache` is a mapping of bytes to bytes to use in place of the disk cache.
        """
        self._check_open()
        target = target_format(target_type, _LANGUAGES[self._language][1], self._options["arch"])
        if isinstance(name_expressions, str):
            raise TypeError(f"name_expressions is a sequence, such as [{name_expressions!r}]")
        options: dict[str, Any] = self._options | {"link_time_optimization": target == "ltoir"}
        store = _DiskStore() if cache is None else cache
        is_linked = self._language == SourceCodeType.PTX  # The linker times itself.
        with nullcontext() if is_linked else watching.compiling(self._name):
            if self._language == SourceCodeType.CXX:
                compiled = self._compile_cxx(options, target, tuple(name_expressions), store)
            elif self._language == SourceCodeType.OPENCL:
                compiled = self._compile_opencl(store)
            elif self._language == SourceCodeType.PTX:
                compiled = self._assemble(options, target)
            else:
                options["arch"] = options["arch"].replace("sm", "compute")
                command = flags.spell(flags.NVVM, options)
                compiled = nvvm.compile_ir(self._code, self._name, command, target)
        if logs is not None and compiled.log:
            logs.write(compiled.log)
        return ObjectCode._create(compiled.code, target, self._name, compiled.lowered_names)

    def _compile_cxx(
        self, options: dict[str, Any], target: str, names: tuple[str, ...], store: _Store
    ) -> Compiled:
        source, command = self._code.decode(), flags.spell(flags.NVRTC, options)
        request = (source, self._name, command, target, names)
        identity = [nvrtc.version(), request]
        return self._cached(identity, names, store, lambda: nvrtc.compile_source(*request))

    def _compile_opencl(self, store: _Store) -> Compiled:
        if not (device := Device()).can_load(ObjectCodeFormatType.OPENCL):
            raise UnsupportedError(
                f"{device._label} cannot compile OpenCL C: make an OpenCL device current"
            )
        with uninterrupted():
            from treadle.backends.opencl import flags, library
        backend = cast(Any, device._backend)
        source = flags.with_preamble(self._code.rstrip(b"\0").decode(), self._name, self._options)
        command = flags.command_line(self._options)

        def build() -> Compiled:
            return Compiled(*library.compile_source(backend, source, command), {})

        return self._cached([library.FORMAT, backend.identity, source, command], (), store, build)

    def _cached(
        self, identity: object, names: Sequence[str], store: _Store, build: Callable[[], Compiled]
    ) -> Compiled:
        options = self._options
        text = " ".join([self._code.decode(), *options["define_macro"], *names])
        text = re.sub(r"\\\s*\n", "", text)
        is_cached = not (
            re.search(_UNCACHED_TEXT, text) or any(map(options.get, _UNCACHED_OPTIONS))
        )
        key = bytes.fromhex(disk_cache.key_of("program 1", json.dumps(identity)))
        if is_cached and (stored := store.get(key)):
            header, _, code = stored.partition(b"\n")
            return Compiled(code, *json.loads(header))
        compiled = build()
        counters.compilations += 1
        if is_cached:
            store[key] = json.dumps(compiled[1:]).encode() + b"\n" + compiled.code
        return compiled

    def _assemble(self, options: dict[str, Any], target: str) -> Compiled:
        if target == "ptx":
            return Compiled(self._code, "", {})
        shared = {field.name: options.get(field.name) for field in fields(LinkerOptions)}
        linker = Linker(ObjectCode.from_ptx(self._code, name=self._name), options=shared)
        return Compiled(linker.link(target).code, linker.get_info_log(), {})


def _macros(given: Any) -> list[str]:
    """Each macro as "NAME" or "NAME=VALUE"."""
    is_pair = isinstance(given, tuple) and len(given) == 2
    if isinstance(given, str) or (is_pair and not any(isinstance(x, tuple) for x in given)):
        given = [given]
    macros = []
    for macro in given.items() if isinstance(given, Mapping) else given or ():
        match macro:
            case str():
                macros.append(macro)
            case (str(name), value):
                macros.append(f"{name}={value}")
            case _:
                raise TypeError(f"a macro is a name or a (name, value) tuple, not {macro!r}")
    return macros


def _header_folder() -> str:
    """Where NVRTC unpacks its own copy of CUDA's headers."""
    return os.path.join(disk_cache.folder(), "headers", "{}.{}".format(*nvrtc.version()))
