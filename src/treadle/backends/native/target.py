"""The processor that code is made for, and LLVM's part: text to object code, and loading it."""

from __future__ import annotations

import functools
import weakref
from typing import Any, ClassVar, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from treadle.backends.native import perf
from treadle.compiler.interruptions import compiling, uninterrupted

PRIMITIVES: frozenset[str] = frozenset()
"""Vector code from the portable bodies beats the C library's scalar functions."""

VERSIONS = f"llvmlite {llvmlite.__version__}, LLVM {'.'.join(map(str, llvm.llvm_version_info))}"
_LONG_LINES = 20_000
_TANGLED_BLOCKS = 8_000
_MAX_VECTOR_MENTIONS = 50_000


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def register_bits(self) -> int:
        return 512 if self.has("avx512f") else 256 if self.has("avx") else 128

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    @property
    def converts_int64(self) -> bool:
        """Whether vectors of int64 convert to and from floats in one instruction."""
        return self.has("avx512dq") or not self.is_x86

    @property
    def has_near_data(self) -> bool:
        """Whether JITLink loads its code, and keeps constants close enough to need no register."""
        return "windows" not in self.triple

    def masks_stores(self, itemsize: int) -> bool:
        """Before AVX-512, AMD's masked store is slower than a loop over the lanes."""
        is_microcoded = self.has("sse4a") and not self.has("avx512f")
        return self.masks_loads(itemsize) and not is_microcoded

    def masks_loads(self, itemsize: int) -> bool:
        """Whether a load of such items can leave lanes out."""
        return self.has("avx512bw") or (self.has("avx") and itemsize >= 4)

    def gathers(self, itemsize: int) -> bool:
        """Whether to gather such items by one instruction. A load for each lane beats that on Ice
        Lake, so it is kept for Sapphire Rapids and later, which are known by their float16."""
        return self.has("avx512fp16") and itemsize >= 4

    @property
    def pause(self) -> str:
        """The instruction that tells the core that a loop is only waiting."""
        return f"call void @llvm.{'x86.sse2.pause()' if self.is_x86 else 'aarch64.hint(i32 1)'}"


# Every use of llvmlite has these two decorators, or Ctrl-C or a fork could leave its lock held.
@functools.cache
@compiling
@uninterrupted()
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return Target(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )


def _machine(target: Target, level: int) -> Any:
    model = "small" if target.has_near_data else "large"
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=level, reloc="pic", codemodel=model, jit=True
    )


@compiling
@uninterrupted()
def build(source: str, target: Target, as_text: bool = False, is_optimized: bool = True) -> Any:
    """The object code of a module, or its assembly."""
    is_optimized = is_optimized and not _is_tangled(source)
    is_long = source.count("\n") > _LONG_LINES
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(source, context) as module,
        _machine(target, 0 if not is_optimized else 1 if is_long else 2) as machine,
    ):
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        if is_optimized:
            _optimize(module, machine, is_long)
        return machine.emit_assembly(module) if as_text else machine.emit_object(module)


def _is_tangled(source: str) -> bool:
    """Whether any optimisation would take time quadratic in the blocks of code, and can be left
    out. Vectors then share no places on the stack, so there must not be too many."""
    return source.count(":\n") > _TANGLED_BLOCKS and source.count(" x ") < _MAX_VECTOR_MENTIONS


def _optimize(module: Any, machine: Any, is_long: bool) -> None:
    with llvm.create_pipeline_tuning_options(speed_level=1) as options:
        options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
        with llvm.create_pass_builder(machine, options) as builder:
            passes = _few_passes() if is_long else builder.getFunctionPassManager()
            passes.run(module.get_function("kernel"), builder)
            # llvmlite's own `close` reaches the wrong base class, and leaks 70 kB a module.
            llvm.NewPassManager._dispose(passes)
            passes.detach()


def _few_passes() -> Any:
    """They halve LLVM's time. With nothing moved out of loops, the code is somewhat slower."""
    passes = llvm.create_new_function_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes


class Library:
    """Object code in executable memory, for as long as this lives. `perf` shows its label."""

    _loaded: ClassVar[dict[weakref.ref[Library], tuple[Any, Any]]] = {}
    """Each new one unloads those that are gone, since a finalizer could not do so safely."""

    @compiling
    @uninterrupted()
    def __init__(self, code: bytes, *names: str, label: str = "runtime") -> None:
        for gone in [library for library in self._loaded if library() is None]:
            for part in self._loaded.pop(gone):
                part.close()
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in names:
            builder.export_symbol(name)
        # A linker of its own, since one never forgets a library's name and symbols.
        linker = llvm.create_lljit_compiler(use_jit_link=host().has_near_data)
        tracker = builder.link(linker, "treadle")
        self._loaded[weakref.ref(self)] = tracker, linker  # The first refers to the second.
        self.addresses: dict[str, int] = {name: tracker[name] for name in names}
        if perf.is_wanted():
            perf.announce(label, code, self.addresses, self)
