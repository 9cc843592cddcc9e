"""Turns the Python objects that a kernel reaches, by arguments or captures, into values.

Each object read leaves a `Probe`: the path to it, and what must be found there again for the
compiled code to hold. Numbers and arrays become parameters of the program, in probe order.
"""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from itertools import takewhile
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from treadle.compiler import folding, ir
from treadle.compiler.builder import Builder
from treadle.compiler.frontend import advice
from treadle.compiler.frontend.builtin import Register, builtin_for
from treadle.compiler.frontend.functions import (
    Function,
    Options,
    Partial,
    positional_names,
    py_func_of,
)
from treadle.compiler.frontend.source import definition_of
from treadle.compiler.frontend.values import (
    MAX_ITEMS,
    ArrayView,
    Captured,
    Complex,
    Constant,
    Path,
    Record,
    RecordRef,
    Scalar,
    Value,
    index,
    integer_type,
    number,
    refusing_types,
    settled,
)
from treadle.compiler.signatures import numbas_signatures
from treadle.compiler.types import (
    SHORT,
    ArrayType,
    ScalarType,
    boolean,
    float64,
    int64,
    scalar_type,
    sized,
)
from treadle.errors import CompileError, Span

KERNEL: Path = (("kernel", None),)
CONSTANT_MEMORY: Path = (("constant", None),)
_MAX_PATH = 256
_LIBRARIES = frozenset({"treadle", "math", "cmath", "numpy", "operator", "builtins"})
_MISSING = object()
_TUPLE_METHODS = (
    "__add__", "__bool__", "__contains__", "__eq__", "__ge__", "__getitem__", "__gt__", "__iter__",
    "__le__", "__len__", "__lt__", "__mul__", "__ne__", "__reversed__", "__rmul__",
)  # fmt: skip


class Probe(NamedTuple):
    """What was found at `path`.

    The kinds are "same" and "equal" (to `expected`), "type", "absent" (a global that would hide a
    builtin), "length", "record" (of a dtype), and those that feed parameters: "array" (of an
    ArrayType), "integer" (of int64 or uint64), "float" and "complex".
    """

    path: Path
    kind: str
    python_type: type
    expected: Any = None


class RecordWritten(Exception):
    """The kernel assigns to a NumPy record that it was given by value. It must have its memory."""

    def __init__(self, path: Path) -> None:
        self.path = path


def is_library(module: object) -> bool:
    """Whether a module's names never change, so that launches need not read them again."""
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def is_capture(path: Path) -> bool:
    return path[0] == KERNEL[0] or any(
        step.endswith(("global", "cell", "default", "class")) for step, _ in path
    )


def check_tuple_class(class_: type) -> None:
    """Refuse a subclass that has its own meaning for something that kernels do with any tuple."""
    fields = getattr(class_, "_fields", ())
    own = [name for name in _TUPLE_METHODS if isinstance(getattr(class_, name, 0), FunctionType)]
    if fields:  # Kernels refuse to add and repeat named tuples.
        own = [name for name in own if not name.endswith(("add__", "mul__"))]
    for base in takewhile(lambda base: "_fields" not in vars(base), class_.__mro__):
        own += [name for name in fields if name in vars(base)]
    if own:
        raise CompileError(f"{class_.__name__} redefines `{own[0]}`, which a kernel would ignore")


def _step(path: Path | None, step: str, key: Any = None) -> Path | None:
    return path and (*path, (step, key))


class Inputs:
    def __init__(
        self, array_type_of: Callable[[object], ArrayType | None], written_records: Collection[Path]
    ) -> None:
        self.array_type_of = array_type_of
        self.written_records = written_records
        self.prologue = Builder([])
        self.probes: list[Probe] = []
        self.arrays: list[ir.ArrayParams] = []
        self.params: list[ir.Value] = []
        self.writes: dict[Path, Span | None] = {}
        self.integers: dict[ir.Value, tuple[Path, Any]] = {}
        """The parameters that are captured integers, with what they hold now."""
        self.pinned: set[Path] = set()
        """The captured integers whose values the code depends on."""
        self.classes: dict[type, Path] = {}
        """Where the user's classes were found, since their attributes may change."""
        self.names: dict[tuple[str, Any], str] = {}
        """The Python names of the latest steps that go by position, such as ("cell", 0)."""
        self._values: dict[Path, Value] = {}
        self._constants: dict[ir.Value, tuple[ir.Value | None, frozenset[Path]]] = {}

    def adopt(self, obj: Any, path: Path | None) -> Value:
        """The value of an object. Without a path it is a constant."""
        if path is None:
            value = self._adopt(obj, None)
        elif (value := self._values.get(path, _MISSING)) is _MISSING:
            value = self._values[path] = self._adopt(obj, path)
        return value.read() if isinstance(value, Register) else value

    def child(self, obj: Any, path: Path | None, step: str, key: Any) -> Value:
        if path and len(path) > _MAX_PATH:
            raise CompileError(f"a captured object is nested over {_MAX_PATH} levels deep")
        return self.adopt(obj, _step(path, step, key))

    def _attribute(self, obj: object, path: Path | None, name: str) -> Value:
        return self.child(getattr(obj, name), path, "attribute", name)

    def part_of_class(self, class_: type, table: str, key: str) -> Path | None:
        """The path to `class_.table[key]`."""
        return _step(_step(self.classes.get(class_), "attribute", table), "item", key)

    def note_write(self, view: ArrayView, span: Span | None) -> None:
        if CONSTANT_MEMORY in view.owners:
            raise CompileError("a constant array cannot be written")
        for owner in view.owners:
            self.writes.setdefault(owner, span)

    def constant(self, value: ir.Value) -> ir.Value | None:
        """The constant that a value is, given the captured integers, which this then pins."""
        pending = [value]
        while pending:  # Not by recursion: a long kernel makes long chains of operations.
            top = pending[-1]
            args = top.args if top.op in ir.PURE else ()
            if unknown := [arg for arg in args if arg not in self._constants]:
                pending += unknown
            elif pending.pop() not in self._constants:
                self._constants[top] = self._evaluate(top, args)
        found, used = self._constants[value]
        self.pinned |= used
        return found

    def _evaluate(
        self, value: ir.Value, args: tuple[ir.Value, ...]
    ) -> tuple[ir.Value | None, frozenset[Path]]:
        if value in self.integers:
            path, obj = self.integers[value]
            return ir.constant(value.type, obj), frozenset({path})
        known = [found for arg in args if (found := self._constants[arg][0])]
        if 0 < len(known) == len(args) and (found := folding.evaluate(value.op, value.type, known)):
            return found, frozenset().union(*(self._constants[arg][1] for arg in args))
        return value if value.is_constant else None, frozenset()

    def freeze(self, is_changing: Callable[[Path, int], bool]) -> None:
        """Make constants of the captured integers, but for those that are seen to change."""
        frozen = {}
        for param, (path, obj) in self.integers.items():
            if not is_changing(path, int(obj)) or path in self.pinned:
                param.op, param.attr = "const", int(obj)
                param.within(param.attr, param.attr)
                frozen[path] = Probe(path, "equal", type(obj), obj)
        self.params = [param for param in self.params if not param.is_constant]
        self.probes = [frozen.get(probe.path, probe) for probe in self.probes]

    def _probe(self, obj: object, path: Path | None, kind: str, expected: Any = None) -> None:
        if path:
            self.probes.append(Probe(path, kind, type(obj), expected))

    def _param(self, type_: ScalarType, path: Path, part: str = "") -> ir.Value:
        """A parameter, named after where it comes from, for whoever reads the generated code."""
        words: list[object] = []
        for step, key in path:
            if step in ("attribute", "item"):
                words += [] if key is ... else [key]
            else:
                words = [self.names.get((step, key), key)]
        name = "_".join(map(str, [*words, part] if part else words))
        self.params.append(ir.Value("param", type_, attr=name))
        return self.params[-1]

    def _adopt(self, obj: Any, path: Path | None) -> Value:
        if isinstance(obj, int | float | complex | np.number | np.bool_):
            return self._number(obj, path)
        if isinstance(obj, str | Enum | np.dtype):
            self._probe(obj, path, "equal", obj)
            if path and isinstance(obj, Enum) and not is_library(type(obj).__module__):
                self.classes.setdefault(type(obj), (*path, ("class", type(obj).__name__)))
            return obj
        if isinstance(obj, tuple | list):
            return self._sequence(obj, path)
        if isinstance(obj, np.void) and obj.dtype.names:
            return self._record(obj, path)
        if not isinstance(obj, type) and (builtin := builtin_for(obj)):
            self._probe(obj, path, "same", obj)
            return builtin
        if isinstance(obj, FunctionType):
            return self.function(obj, path, Options())
        if isinstance(obj, type | ScalarType | BuiltinFunctionType | np.ufunc | Register | None):
            self._probe(obj, path, "same", obj)
            if path and isinstance(obj, type) and not is_library(obj.__module__):
                self.classes.setdefault(obj, path)
            return obj
        with refusing_types():  # A dict whose keys are its attributes may answer to any name.
            array_type = None if isinstance(obj, dict) else self.array_type_of(obj)
        if path and array_type:
            return self._array(obj, path, array_type)
        return self._object(obj, path)

    def _object(self, obj: Any, path: Path | None) -> Value:
        if isinstance(obj, functools.partial):
            return self._partial(obj, path)
        if isinstance(obj, MethodType):
            self._probe(obj, path, "type")
            callee, owner = (self._attribute(obj, path, name) for name in ("__func__", "__self__"))
            return Partial(callee, (owner,), {})
        if inner := py_func_of(obj):
            if isinstance(options := getattr(obj, "_options", None), Options):
                self._probe(options, _step(path, "attribute", "_options"), "equal", options)
            else:
                options = Options(signatures=numbas_signatures(obj))
                self._probe(obj, path, "same", obj)
            return self.function(inner, _step(path, "attribute", "py_func"), options)
        if type(obj).__module__.startswith("numba.") and hasattr(obj, "cast_python_value"):
            self._probe(obj, path, "same", obj)
            if isinstance(record := getattr(obj, "dtype", None), np.dtype):
                return record
            with refusing_types():
                return scalar_type(obj.name)
        is_module = isinstance(obj, ModuleType)
        home = obj.__name__ if is_module else type(obj).__module__
        if home == "numba.cuda":
            hint = "replace `from numba import cuda` with `import treadle as cuda`"
            raise CompileError("a treadle kernel cannot use numba.cuda", hint=hint)
        is_fixed = is_library(home) and (is_module or home.startswith("treadle.lang"))
        if not path or is_fixed or isinstance(obj, Constant):
            self._probe(obj, path, "same", obj)
            return obj
        self._probe(obj, path, "type")
        return Captured(obj, path)

    def _partial(self, obj: functools.partial[Any], path: Path | None) -> Partial:
        self._probe(obj, path, "type")
        callee, args = (self._attribute(obj, path, name) for name in ("func", "args"))
        where = _step(path, "attribute", "keywords")
        self._probe(obj.keywords, where, "length", len(obj.keywords))
        keywords = {key: self.child(item, where, "item", key) for key, item in obj.keywords.items()}
        return Partial(callee, args, keywords)

    def _number(self, obj: Any, path: Path | None) -> Value:
        if isinstance(obj, Enum) and isinstance(obj, int):
            return Scalar(self._untyped(obj, path, None).ir, enum=type(obj))
        if not isinstance(obj, np.generic | bool):
            return self._untyped(obj, path, None)
        with refusing_types():
            type_ = scalar_type(type(obj))
        out, value = self.prologue, self._untyped(obj, path, type_)
        if isinstance(value, Scalar):
            return Scalar(out.convert(value.ir, type_))
        half = sized("f", type_.bits // 2)
        return Complex(*(Scalar(out.convert(part.ir, half)) for part in (value.real, value.imag)))

    def _untyped(self, obj: Any, path: Path | None, type_: ScalarType | None) -> Value:
        """A number as the 64-bit words in which it is passed."""
        if path is None or (type_ is boolean and is_capture(path)):  # A captured flag is constant.
            self._probe(obj, path, "equal", obj)
            return settled(number(obj.item() if isinstance(obj, np.generic) else obj))
        if isinstance(obj, complex | np.complexfloating):
            self._probe(obj, path, "complex")
            parts = (self._param(float64, path, part) for part in ("real", "imag"))
            return Complex(*(Scalar(part, is_weak=True) for part in parts))
        if isinstance(obj, float | np.floating):
            self._probe(obj, path, "float")
            return Scalar(self._param(float64, path), is_weak=True)
        word = (type_ if type_.bits == 64 else int64) if type_ else integer_type(int(obj))
        self._probe(obj, path, "integer", word)
        param = self._param(word, path)
        if is_capture(path):
            self.integers[param] = path, obj
        return Scalar(param)

    def _record(self, obj: np.void, path: Path | None) -> Record | RecordRef:
        self._probe(obj, path, "record", obj.dtype)
        if path in self.written_records:
            if obj.flags.owndata:  # NumPy gives out only copies of such a record.
                hint = "pass a record that is an item of an array"
                raise CompileError("the kernel writes a record that is in no array", hint=hint)
            owns = _step(_step(path, "attribute", "flags"), "attribute", "owndata")
            self._probe(False, owns, "equal", False)
            return RecordRef(self.child(np.asarray(obj), path, "item", ...))
        fields = {name: self.child(obj[name], path, "item", name) for name in obj.dtype.names or ()}
        for name, field in fields.items():
            if isinstance(field, ArrayView):  # The record's dtype fixes its shape.
                fields[name] = field.replace(shape=tuple(map(index, obj.dtype[name].shape)))
        return Record(fields, path)

    def _sequence(self, obj: tuple[Any, ...] | list[Any], path: Path | None) -> Value:
        if len(obj) > MAX_ITEMS:
            message = f"a {type(obj).__name__} of {len(obj)} items is over the limit of {MAX_ITEMS}"
            raise CompileError(message, hint="make it an array")
        if isinstance(obj, tuple) and type(obj) is not tuple:
            check_tuple_class(type(obj))
        self._probe(obj, path, "length", len(obj))
        items = tuple(self.child(item, path, "item", n) for n, item in enumerate(obj))
        names = getattr(obj, "_fields", None)
        return Record(dict(zip(names, items, strict=True)), class_=type(obj)) if names else items

    def _array(self, obj: object, path: Path, type_: ArrayType) -> ArrayView:
        self._probe(obj, path, "array", type_)
        base, axes = self._param(ir.address, path), range(type_.ndim)
        longest = SHORT if type_.is_short else ir.MAX_EXTENT
        shape = tuple(self._param(int64, path, f"shape{n}").within(0, longest) for n in axes)
        strides = [self._param(int64, path, f"stride{n}") for n in axes]
        if type_.is_short:
            strides = [stride.within(-SHORT, SHORT) for stride in strides]
        self.arrays.append(ir.ArrayParams(base, shape, tuple(strides), type_.dtype.itemsize))
        if type_.unit_axis is not None:
            strides[type_.unit_axis] = index(type_.dtype.itemsize)
        access = ir.Access("global", type_.is_aligned)
        return ArrayView(type_.dtype, access, base, shape, tuple(strides), owners=frozenset({path}))

    def function(self, obj: FunctionType, path: Path | None, options: Options) -> Function:
        module = str(obj.__globals__.get("__name__"))
        is_ours = is_library(module)
        if is_ours and not module.startswith("treadle"):
            raise advice.cannot_call(obj, obj.__name__)
        if is_ours and vars(sys.modules["treadle"]).get(obj.__name__) is obj:
            hint = "call it outside the kernel, or use td.local.array(shape, dtype) and loops"
            raise CompileError(f"{obj.__name__}() runs only on the host", hint=hint)
        code, definition = obj.__code__, definition_of(obj)
        self._probe(code, _step(path, "code"), "same", code)

        def outer(name: str) -> Value:
            if name in code.co_freevars:
                cell = code.co_freevars.index(name)
                try:
                    contents = (obj.__closure__ or ())[cell].cell_contents
                except ValueError:
                    raise CompileError(f"`{name}` has no value yet") from None
                self.names["cell", cell] = name
                return self.child(contents, path, "cell", cell)
            return self._global(obj.__globals__, None if is_ours else path, name)

        def default(name: str) -> Value:
            names = positional_names(definition.node.args)
            if name in names:
                key: Any = names.index(name) - len(names)
                self.names["default", key] = name
                if -key <= len(defaults := obj.__defaults__ or ()):
                    return self.child(defaults[key], path, "default", key)
            elif name in (by_name := obj.__kwdefaults__ or {}):
                return self.child(by_name[name], path, "keyword default", name)
            raise CompileError(f"{definition.name}() is missing its argument `{name}`")

        return Function(obj, definition, outer, default, options)

    def _global(self, names: Mapping[str, Any], path: Path | None, name: str) -> Value:
        if name in names:
            return self.child(names[name], path, "global", name)
        if not hasattr(builtins, name):
            raise CompileError(f"name `{name}` is not defined")
        if path and (probe := Probe(path, "absent", object, name)) not in self.probes:
            self.probes.append(probe)
        return self.adopt(getattr(builtins, name), None)
