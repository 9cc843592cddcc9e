"""Writes the function that a launch runs to check a variant's probes and gather its parameters.

It is straight-line Python, such as `if type(v1) is not c0: return`. Names and other text of the
user's reach it as constants, never as source.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from treadle.backends.interface import BackendDevice, Queue
from treadle.compiler.frontend import Translated
from treadle.compiler.frontend.inputs import KERNEL, Probe
from treadle.compiler.frontend.values import Path
from treadle.compiler.types import ArrayType, array_type, check_dtype
from treadle.core.storage import Storage, import_array
from treadle.errors import LaunchError

Binder: TypeAlias = Callable[[FunctionType, tuple[Any, ...], Queue], tuple[Any, ...] | None]
"""Gives the arguments of the compiled code, or None if that code does not fit the launch."""

_STEPS = {
    "global": "{owner}.__globals__[{key}]",
    "cell": "{owner}.__closure__[{key}].cell_contents",
    "default": "{owner}.__defaults__[{key}]",
    "keyword default": "{owner}.__kwdefaults__[{key}]",
    "attribute": "getattr({owner}, {key})",
    "item": "{owner}[{key}]",
    "class": "type({owner})",
    "code": "{owner}.__code__",
}
_TESTS = {
    "same": "{value} is {expected}",
    "absent": "{expected} not in {value}.__globals__",
    "equal": "{value} == {expected}",
    "length": "len({value}) == {expected}",
    "record": "{value}.dtype == {expected}",
}


def array_type_of(obj: Any, may_be_short: bool = False) -> ArrayType | None:
    if isinstance(obj, np.ndarray):
        if hasattr(obj, "_mask"):
            raise TypeError("a kernel would ignore the mask of a masked array; pass its .data")
        check_dtype(obj.dtype)
        return array_type(obj.dtype, obj.shape, obj.strides, obj.flags.aligned, may_be_short)
    storage = import_array(obj)
    return None if storage is None else storage._type


class Binding(NamedTuple):
    bind: Binder
    foreign: dict[int, bool]
    """The positions in its result of arrays that are not treadle's, and whether each is written.
    A host array is there as a NumPy array."""


def make_binding(translated: Translated, count: int, backend: BackendDevice) -> Binding:
    writer, arguments = Writer(backend), [f"a{n}" for n in range(count)]
    writer.guards.append(f"[{', '.join(arguments)}] = args")
    writer.begin(translated, {(("argument", n),): name for n, name in enumerate(arguments)})
    writer.variables[KERNEL] = "kernel"
    for probe in translated.probes:
        writer.probe(probe)
    return Binding(writer.function("kernel, args, queue", writer.packed_words()), writer.foreign)


class Writer:
    """Of one function, which may serve several launches."""

    def __init__(self, backend: BackendDevice) -> None:
        self.backend = backend
        self.constants: dict[str, Any] = {}
        self.guards: list[str] = []
        """Lines that return if the variant does not fit."""
        self.actions: list[str] = []
        """Lines for when it fits, such as those that raise if it must not run."""

    def begin(self, translated: Translated, variables: dict[Path, str]) -> None:
        """Start on a launch, whose probes all lead through these variables."""
        self.translated, self.variables = translated, variables
        self.words: list[str] = []
        self.foreign: dict[int, bool] = {}

    def packed_words(self) -> str:
        return f"({''.join(f'{word}, ' for word in self.words)})"

    def function(self, parameters: str, result: str) -> Any:
        lines = (
            f"def bind({parameters}):",
            " try:",
            *(f"  {line}" for line in self.guards),
            " except (AttributeError, LookupError, TypeError, ValueError): return",
            *(f" {line}" for line in self.actions),
            f" return {result}",
        )
        exec(compile("\n".join(lines), "<treadle binder>", "exec"), self.constants)
        return self.constants.pop("bind")

    def constant(self, value: object) -> str:
        if type(value) is int:
            return str(value)
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def variable(self, path: Path) -> str:
        if path not in self.variables:
            step, key = path[-1]
            owner = self.variable(path[:-1])
            name = self.variables[path] = f"v{len(self.guards)}"
            fetch = _STEPS[step].format(owner=owner, key=self.constant(key))
            self.guards.append(f"{name} = {fetch}")
        return self.variables[path]

    def require(self, test: str) -> None:
        self.guards.append(f"if not ({test}): return")

    def probe(self, probe: Probe) -> None:
        kind, python_type, value = probe.kind, probe.python_type, self.variable(probe.path)
        if kind not in ("same", "absent"):
            is_alike = f"type({value}) is {self.constant(python_type)}"
            if kind == "array" and issubclass(python_type, Storage):
                is_alike += f" or isinstance({value}, {self.constant(Storage)})"
            self.require(is_alike)
        if test := _TESTS.get(kind):
            self.require(test.format(value=value, expected=self.constant(probe.expected)))
        elif kind == "integer":
            if not issubclass(python_type, bool | np.generic):
                least = probe.expected.min or 1 << 63  # Only what int64 cannot hold is uint64.
                self.require(f"{least} <= {value} <= {probe.expected.max}")
            self.words.append(value if python_type is int else f"int({value})")
        elif kind == "float":
            self.words.append(value if python_type is float else f"float({value})")
        elif kind == "complex":
            self.words += f"float({value}.real)", f"float({value}.imag)"
        elif kind == "array":
            self.array(probe, value)

    def array(self, probe: Probe, value: str) -> None:
        if not issubclass(probe.python_type, Storage):
            self.foreign[len(self.words)] = probe.path in self.translated.writes
        if issubclass(probe.python_type, np.ndarray):
            if probe.python_type is not np.ndarray:
                self.guards.append(f"{value} = {self.constant(np.asarray)}({value})")
            self.numpy_array(probe.expected, value)
            is_writable = f"{value}flags.writeable"
        else:
            self.storage(probe, value)
            is_writable = f"{value}._is_writable"
        if probe.path in self.translated.writes:
            span = self.translated.writes[probe.path]
            why = "is read-only, but the kernel writes to it" + (
                f"\n{span.render()}" if span else ""
            )
            self.refuse(f"not {is_writable}", probe.path, why)

    def numpy_array(self, type_: ArrayType, value: str) -> None:
        self.guards.append(f"{value}flags = {value}.flags")
        may_be_short = self.backend.limits.has_short_arrays
        test = f"{self.constant(array_type_of)}({value}, {may_be_short}) == {self.constant(type_)}"
        is_usual = type_.is_aligned and type_.unit_axis == type_.ndim - 1
        if is_usual and not may_be_short:  # Then a quicker test comes first.
            size = type_.dtype.itemsize
            is_packed = (
                f"{value}.strides == ({size},)"
                if type_.ndim == 1
                else f"len(strides := {value}.strides) == {type_.ndim} and strides[-1] == {size}"
            )
            has_dtype = f"{value}.dtype is {self.constant(type_.dtype)}"
            test = f"{has_dtype} and {value}flags.aligned and {is_packed} or {test}"
        self.require(test)
        self.words.append(value)

    def storage(self, probe: Probe, value: str) -> None:
        word = f"{value}._descriptor"
        is_elsewhere = f"{value}._backend is not {self.constant(self.backend)}"
        if not issubclass(probe.python_type, Storage):
            self.guards.append(f"{value} = {self.constant(import_array)}({value}, queue)")
            is_host = f"{value}._backend.shares_host_memory"
            word = f"{value}._view if {is_host} else {word}"
            is_elsewhere += f" and not {is_host}"
        else:
            is_elsewhere += (
                f" and not {self.constant(self.backend.memory.can_reach)}({value}._view)"
            )
        type_ = self.constant(probe.expected)
        self.require(f"{value}._type is {type_} or {value}._type == {type_}")
        self.refuse(is_elsewhere, probe.path, "is on another device")
        self.words.append(word)

    def refuse(self, condition: str, path: Path, why: str) -> None:
        step, key = path[-1]
        if step == "argument":
            what = f"argument {key + 1}"
        else:
            what = f"the array `{key}`" if isinstance(key, str) else "an array"
        message = self.constant(f"{what} of {self.translated.program.name} {why}")
        self.actions.append(f"if {condition}: raise {self.constant(LaunchError)}({message})")
