"""Pickles kernels by value: as source text, with copies of what they capture.

A kernel can only read an object's attributes, so a module, class or instance is stored as a
namespace of those that the source mentions. The loader then needs none of the user's code.

A pickle names treadle's public objects, and the loaders at the end of this file. Every later
release must keep those, and read every earlier FORMAT.
"""

from __future__ import annotations

import ast
import copy
import hashlib
import linecache
import pickle
import symtable
import sys
from collections import namedtuple
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, Flag
from functools import cache, partial
from importlib import import_module
from pkgutil import resolve_name
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, cast

import numpy as np

from treadle.compiler.frontend.builtin import builtin_for
from treadle.compiler.frontend.functions import Options, py_func_of
from treadle.compiler.frontend.inputs import check_tuple_class, is_library
from treadle.compiler.frontend.source import FunctionNode, definition_of
from treadle.compiler.signatures import numbas_signatures
from treadle.compiler.types import ArrayType, Signature, scalar_type
from treadle.errors import CompileError
from treadle.kernel.kernel import DeviceFunction, Jitted, jit

FORMAT = 1
_ABSENT = object()


class _Call:
    """Unpickles as the result of a call. Any part of the call may be another of these."""

    def __init__(self, function: Any, /, *args: Any, **keywords: Any) -> None:
        self.recipe: tuple[Any, ...] = _call, (function, args, keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe


def reduce_jitted(jitted: Jitted) -> tuple[Any, ...]:
    packed: _Call = _by_value(jitted)
    return packed.recipe


def reduce_decorated(decorator: object, function: object) -> tuple[Any, ...]:
    """For what a public decorator has made of a function of kernel code."""
    return _Call(_by_value(decorator), _by_value(function)).recipe


def _by_value(function: Any) -> Any:
    packer = _Packer()
    try:
        packed = packer.pack(function)
        packer.fill_namespaces()
    except CompileError as error:  # Some function has no source, or some class is refused.
        name = getattr(function, "__name__", function)
        raise pickle.PicklingError(f"cannot pickle {name}: {error}") from None
    return packed


class _Packer:
    """Functions and namespaces are made empty and then filled, so they may refer to each other."""

    def __init__(self) -> None:
        self.packed: dict[int, tuple[object, Any]] = {}
        """Each object, which keeps its id from being reused, and what stands for it."""
        self.mentioned: set[str] = set()
        self.namespaces: list[tuple[object, set[str], SimpleNamespace]] = []
        """Each object, the names that have been looked up in it, and its copy."""

    def pack(self, value: Any) -> Any:
        if id(value) not in self.packed:  # Through a cycle it may get there first.
            self.packed.setdefault(id(value), (value, self.stand_in(value)))
        return self.packed[id(value)][1]

    def stand_in(self, value: Any) -> Any:
        if name := _public_names().get(id(value)):
            return _Call(resolve_name, name)
        match value:
            case Jitted():
                return self.jitted(value)
            case ModuleType() if _is_everywhere(value.__name__):
                return _Call(import_module, value.__name__)
            case type() if hasattr(value, "_in_kernel"):  # What `gpu_struct` made.
                gpu_struct = _Call(resolve_name, "treadle.compute:gpu_struct")
                return _Call(gpu_struct, cast(Any, value).dtype, value.__name__)
            case FunctionType() | type() if _is_everywhere(value.__module__):
                return value
            case FunctionType():
                return self.function(value)
            case type():
                return self.class_(value)
            case MethodType():
                return _Call(partial, self.pack(value.__func__), self.pack(value.__self__))
            case partial():
                return _Call(
                    partial, *self.pack((value.func, *value.args)), **self.pack(value.keywords)
                )
            case Enum():
                return _Call(self.pack(type(value)), value.value)
            case tuple() if hasattr(value, "_fields"):
                return _Call(self.pack(type(value)), *map(self.pack, value))
            case tuple() | list():
                return tuple(map(self.pack, value))
            case Mapping():
                return {key: self.pack(item) for key, item in value.items()}
            case _ if inner := py_func_of(value):  # A vectorized one, or Numba's.
                if not isinstance(options := getattr(value, "_options", None), Options):
                    options = Options(signatures=numbas_signatures(value))
                return self.jitted(DeviceFunction(inner, options))
            case _ if hasattr(type(value), "cast_python_value"):  # One of Numba's types.
                return self.pack(scalar_type(value.name))
        return value if _is_data(value) else self.namespace(value)

    def jitted(self, value: Jitted) -> _Call:
        options = value._options
        settings = {
            "device": isinstance(value, DeviceFunction),
            "boundscheck": options.boundscheck,
            "fastmath": options.fastmath,
            "launch_bounds": getattr(value, "_max_threads", None),
            "debug": getattr(value, "_waits", False),
        }
        declared = [
            (result, [tuple(arg[:3]) if isinstance(arg, ArrayType) else arg for arg in arguments])
            for result, arguments in options.signatures
        ]
        return _Call(_jitted, FORMAT, self.pack(value.py_func), self.pack(declared), settings)

    def function(self, function: FunctionType) -> _Call:
        node = _bare(definition_of(function).node)
        strings = _lift_quoted(node)
        text = ast.unparse(node)
        self.mentioned.update(n.attr for n in ast.walk(node) if isinstance(n, ast.Attribute))
        call = _Call(_function, FORMAT, text)
        self.packed[id(function)] = function, call

        visible = function.__globals__ | strings
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            visible.pop(name, None)
            with suppress(ValueError):  # It has no value yet.
                visible[name] = cell.cell_contents
        outer = set(_outer_names(symtable.symtable(text, "<kernel>", "exec")))
        captures = {name: visible[name] for name in sorted(outer) if name in visible}
        state = self.pack((captures, function.__defaults__, function.__kwdefaults__))
        call.recipe += state, None, None, _fill
        return call

    def class_(self, class_: type) -> Any:
        name = class_.__name__
        if issubclass(class_, BaseException):  # By name where it can be, so that `except` works.
            is_local = class_.__module__ == "__main__" or "<locals>" in class_.__qualname__
            return _Call(type, name, self.pack(class_.__bases__), {}) if is_local else class_
        if issubclass(class_, Enum):
            base = next((b for b in (int, float, str) if issubclass(class_, b)), None)
            members = class_.__members__
            kind = Flag if issubclass(class_, Flag) else Enum
            values = {key: member.value for key, member in members.items()}
            call = _Call(kind, name, values, type=base, module="unpickled")
            known = {"name", "value", *members, *dir(base or object)}
            extras = {key: self.namespace(member, known) for key, member in members.items()}
            call.recipe += extras, None, None, _fill_members
            return call
        if fields := issubclass(class_, tuple) and getattr(class_, "_fields", None):
            check_tuple_class(class_)
            if "_fields" not in vars(class_):  # So that `isinstance` still knows its base.
                parent = next(each for each in class_.__bases__ if hasattr(each, "_fields"))
                return _Call(type, name, (self.pack(parent),), {})
            defaults = self.pack(list(getattr(class_, "_field_defaults", {}).values()))
            return _Call(namedtuple, name, fields, defaults=defaults, module="unpickled")
        return self.namespace(class_)

    def namespace(self, owner: object, left_out: Iterable[str] = ()) -> SimpleNamespace:
        self.namespaces.append((owner, set(left_out), namespace := SimpleNamespace()))
        return namespace

    def fill_namespaces(self) -> None:
        """An attribute may be a function that mentions more names, hence the repetition."""
        while unfinished := [entry for entry in self.namespaces if self.mentioned - entry[1]]:
            for owner, seen, namespace in unfinished:
                for name in sorted(self.mentioned - seen):
                    seen.add(name)
                    if (value := getattr(owner, name, _ABSENT)) is not _ABSENT:
                        setattr(namespace, name, self.pack(value))


def _is_everywhere(module: str | None) -> bool:
    """Whether every process that has treadle has a module."""
    return is_library(module) or str(module).partition(".")[0] in sys.stdlib_module_names


def _is_data(value: object) -> bool:
    """Whether a kernel reads an object whole, and not by its attributes."""
    if isinstance(value, int | float | complex | str | np.ndarray):
        return True
    if hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__"):
        return True
    return _is_everywhere(type(value).__module__) and not hasattr(value, "__dict__")


@cache
def _public_names() -> dict[int, str]:
    """What `resolve_name` takes for each of treadle's objects, wherever it is defined."""
    package, names = sys.modules["treadle"], {}
    for name in (*package.__all__, *package._NAMED_LIKE_BUILTINS):
        if not isinstance(value := getattr(package, name), int):  # Equal numbers may be one object.
            names[id(value)] = f"treadle:{name}"
        for inner, member in vars(value).items() if isinstance(value, ModuleType) else ():
            if isinstance(member, FunctionType) and builtin_for(member):
                names.setdefault(id(member), f"treadle:{name}.{inner}")
    return names


def _bare(node: FunctionNode) -> FunctionNode:
    """A function without the expressions that Python ran when it was defined."""
    node = copy.deepcopy(node)
    node.args.defaults = [ast.Constant(...) for _ in node.args.defaults]
    node.args.kw_defaults = [default and ast.Constant(...) for default in node.args.kw_defaults]
    if isinstance(node, ast.FunctionDef):
        node.decorator_list, node.returns = [], None
        vars(node)["type_params"] = []
    for child in ast.walk(node.args):
        if isinstance(child, ast.arg):
            child.annotation = None
    return node


def _lift_quoted(node: FunctionNode) -> dict[str, str]:
    """Turn the strings in f-strings' fields into names: Python 3.11 cannot read 3.12's quoting."""
    strings: dict[str, str] = {}

    class Lifter(ast.NodeTransformer):
        def visit_Constant(self, node: ast.Constant) -> ast.expr:
            if not isinstance(node.value, str):
                return node
            strings[name := f"_quoted_{len(strings)}"] = node.value
            return ast.Name(name, ast.Load())

        def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
            return node  # Its text must stay, and the walk comes to its fields.

    for field in ast.walk(node):
        if isinstance(field, ast.FormattedValue):
            field.value = Lifter().visit(field.value)
    return strings


def _outer_names(scope: symtable.SymbolTable) -> Iterator[str]:
    for inner in scope.get_children():
        yield from (symbol.get_name() for symbol in inner.get_symbols() if symbol.is_global())
        yield from _outer_names(inner)


# The loaders


def _check_format(version: int) -> None:
    if version > FORMAT:
        raise pickle.UnpicklingError(f"this kernel has format {version}: it needs a newer treadle")


def _call(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return function(*args, **keywords)


def _function(version: int, text: str) -> FunctionType:
    _check_format(version)
    file = f"<unpickled kernel {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    constants = compile(text, file, "exec", dont_inherit=True).co_consts
    code = next(constant for constant in constants if isinstance(constant, CodeType))
    return FunctionType(code, {"__name__": "unpickled"})


def _fill(function: FunctionType, state: Any) -> None:
    captures, function.__defaults__, function.__kwdefaults__ = state
    function.__globals__.update(captures)


def _fill_members(class_: type[Enum], extras: dict[str, SimpleNamespace]) -> None:
    for name, attributes in extras.items():
        vars(class_[name]).update(vars(attributes))


def _jitted(version: int, function: FunctionType, declared: Any, settings: dict[str, Any]) -> Any:
    _check_format(version)
    listed = [
        Signature(result, tuple(ArrayType(*a) if isinstance(a, tuple) else a for a in arguments))
        for result, arguments in declared
    ]
    return jit(listed, **settings)(function)
