"""Finds or makes the compiled code for a launch.

A *family* is all that is known about one function's code, whichever closure it is called through.
Each *variant* of it is a translation for some types of arguments and captures, and has an
executable for each block shape.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable
from functools import partial
from types import FunctionType
from typing import Any

from treadle.backends import watching
from treadle.backends.code import Executable
from treadle.backends.geometry import Geometry, check_shared_bytes
from treadle.backends.interface import BackendDevice, Limits, Queue
from treadle.compiler import ir
from treadle.compiler.cache import Cache
from treadle.compiler.frontend import Request, Translated, translate
from treadle.compiler.frontend.functions import Options
from treadle.compiler.frontend.values import Path
from treadle.compiler.interruptions import compiling
from treadle.compiler.passes import specialize
from treadle.compiler.types import ArrayType
from treadle.core.storage import Storage
from treadle.errors import CompileError, LaunchError
from treadle.kernel.binder import array_type_of, make_binding

MAX_VARIANTS = 64
_TEAM_BYTES = 128
"""The shared memory in which a GPU counts a block's threads out of its cluster or grid."""
_ATTEMPTS = 4
"""Another thread may change a capture between a translation and its first use."""


def _static_bytes(program: ir.Program, space: str, limit: int, hint: str | None = None) -> int:
    """The size of a program's arrays in one space of memory, which must be within a limit."""
    if (size := ir.static_bytes(program, space)) > limit:
        arrays = (op for op in ir.operations([program.root]) if op.op == "allocate")
        largest = max((a for a in arrays if a.attr.space == space), key=lambda a: a.attr.size or 0)
        message = f"{size} bytes of {space} arrays are over the limit of {limit}"
        raise CompileError(message, largest.span, hint)
    return size


def _checked_shared_bytes(program: ir.Program, limits: Limits) -> int:
    _static_bytes(program, "local", limits.max_local_bytes)
    hint = "size it at launch, with shape 0"
    ops = (value.op for value in ir.operations([program.root]))
    reserved = 0 if {"grid_barrier", "map_shared"}.isdisjoint(ops) else _TEAM_BYTES
    return reserved + _static_bytes(
        program, "shared", limits.max_static_shared_bytes - reserved, hint
    )


def specialized(program: ir.Program, shape: Geometry) -> ir.Program:
    return specialize(program, shape.block, shape.is_small, shape.cluster, shape.is_cooperative)


@compiling
def translate_once(
    function: FunctionType, options: Options, args: tuple[Any, ...], primitives: frozenset[str]
) -> ir.Program:
    """A program for no device that is here, with the captured integers as they are now."""

    def type_of(obj: object) -> ArrayType | None:
        return array_type_of(obj._view if isinstance(obj, Storage) else obj, may_be_short=True)

    request = Request(function, options, args, primitives, type_of, lambda path, value: False)
    program = translate(request).program
    _checked_shared_bytes(program, Limits())
    return program


class Variant:
    def __init__(self, translated: Translated, count: int, backend: BackendDevice) -> None:
        self.translated = translated
        self.program = translated.program
        self.backend = backend
        self.bind, self.foreign = make_binding(translated, count, backend)
        self._executables: Cache[Hashable, Executable] = Cache("executables", 32)
        self._shared_bytes = _checked_shared_bytes(self.program, backend.limits)

    def with_program(self, program: ir.Program) -> Variant:
        """One for the same arguments, whose code a tool has changed."""
        twin = copy.copy(self)
        twin.program, twin._executables = program, Cache("executables", 32)
        return twin

    def executable(self, geometry: Geometry) -> Executable:
        check_shared_bytes(self._shared_bytes + geometry.shared_bytes, self.backend.limits)
        key = geometry.block, geometry.is_small, geometry.cluster, geometry.is_cooperative
        return self._executables.get(key) or self._compile(key, geometry)

    @compiling
    def _compile(self, key: Hashable, geometry: Geometry) -> Executable:
        if (executable := self._executables.get(key)) is None:
            span = self.program.root.span
            with watching.compiling(self.program.name, span.file if span else ""):
                executable = self.backend.compile(specialized(self.program, geometry))
            self._executables.put(key, executable)
        return executable


class _Family:
    def __init__(self, function: FunctionType) -> None:
        self.code = function.__code__  # Keeps its id, which is in the key, from being reused.
        self.variants: tuple[Variant, ...] = ()
        self.first_values: dict[Path, int | None] = {}

    def is_changing(self, path: Path, value: int) -> bool:
        if self.first_values.setdefault(path, value) != value:
            self.first_values[path] = None
        return self.first_values[path] is None


_families: Cache[Hashable, _Family] = Cache("kernels", 256)


def find_variant(
    function: FunctionType,
    options: Options,
    args: tuple[Any, ...],
    queue: Queue,
    use: Hashable = None,
) -> tuple[Variant, tuple[Any, ...]]:
    """The variant that fits a launch, and the arguments of its code.

    A generic kernel has a family for each `use`, which keeps the search short.
    """
    key = id(function.__code__), options, queue.device, use
    if family := _families.get(key):
        for variant in family.variants:
            if (words := variant.bind(function, args, queue)) is not None:
                return variant, words
    return _add_variant(key, function, options, args, queue)


@compiling
def _add_variant(
    key: Hashable, function: FunctionType, options: Options, args: tuple[Any, ...], queue: Queue
) -> tuple[Variant, tuple[Any, ...]]:
    if (family := _families.get(key)) is None:
        _families.put(key, family := _Family(function))
    for variant in family.variants:  # Another thread may have been quicker.
        if (words := variant.bind(function, args, queue)) is not None:
            return variant, words
    backend, file = queue.device, function.__code__.co_filename
    with watching.compiling(function.__name__, file, is_counted=False):
        type_of = partial(array_type_of, may_be_short=backend.limits.has_short_arrays)
        request = Request(function, options, args, backend.primitives, type_of, family.is_changing)
        for _ in range(_ATTEMPTS):
            variant = Variant(translate(request), len(args), backend)
            if (words := variant.bind(function, args, queue)) is not None:
                family.variants = (variant, *family.variants[: MAX_VARIANTS - 1])
                return variant, words
    raise LaunchError(f"a capture of {function.__name__} is different each time that it is read")
