"""Walks a package's public API, and finds what breaks the rules for names and enums.

A module is public if it has `__all__`. A class is public if such a module exports it, or if the
annotations of something public mention it. Constructors count only for their enums: many are the
factories' own.
"""

import ast
import enum
import functools
import importlib
import inspect
import re
import sys
import textwrap
import typing
from pathlib import Path
from types import ModuleType
from typing import Literal, NamedTuple

RULES = {
    "case": "PEP 8: CapWords for classes, UPPER_CASE for enum members, and otherwise snake_case",
    "noun": "a property is a noun",
    "verb": "a method starts with a verb (one that is new to the API goes in VERBS)",
    "getter": "what takes no argument and only reads is a property",
    "boolean": "a boolean, and nothing else, starts with is_",
    "positive": "a boolean is not negated",
    "word": "one word for each concept",
    "close": "clean-up is close(), with is_closed and `with`",
    "stutter": "a member does not repeat its class's name",
    "enum": "an enum is a StrEnum, whose members print as their strings",
    "enum docs": "an enum and each of its members have a docstring",
    "enum error": "a wrong string is a ValueError that lists the choices",
    "enum integer": "an enum that converts to an integer also accepts it",
    "choice": "what is enum-like takes `TheEnum | str`, never Literal, and gives a member",
    "visible": "type checkers see each export, and each annotation resolves",
}
GETTING = set("get set create make".split())
VERBS = GETTING | set(
    """add allocate as begin build can chain clone close compile complete copy deallocate embed end
    fill flatten from inspect instantiate join launch link map query ravel record render reset
    reshape specialize sort split squeeze sync take to transpose trim unmap update upload view
    wait clear discard register prefetch replace enable disable switch print explain
    export reduce""".split()
)
RETIRED_WORDS = {"alloc", "dealloc", "cond", "synchronize", "def"}
"""The API says allocate, deallocate, condition, sync and definition."""
CLEANING = {"cleanup", "destroy", "dispose", "free", "release", "shutdown"}

_CAP_WORDS = re.compile(r"([A-Z][a-z0-9]*)+")
_SNAKE = re.compile(r"[a-z][a-z0-9_]*")
_UPPER = re.compile(r"[A-Z][A-Z0-9_]*")
_NEGATED = re.compile(r"^is_(not?_|non|un(?!i))|disabled")
_ENUM_LIKE = re.compile(r"(.*_)?(backend|kind|mode|order|policy|stage|type)")


class Finding(NamedTuple):
    name: str
    rule: str


def public_modules(package, internal=()):
    """The package's modules that have `__all__`, but for those in its internal subpackages."""
    root = Path(package.__file__).parent
    for file in sorted(root.rglob("*.py")):
        parts = file.relative_to(root).with_suffix("").parts
        if parts[0] not in internal and re.search(r"^__all__\b", file.read_text("utf-8"), re.M):
            name = ".".join((package.__name__, *parts)).removesuffix(".__init__")
            yield importlib.import_module(name)


def exports(module):
    """A module's public names, with those that it keeps from `import *`."""
    return [*module.__all__, *getattr(module, "_NAMED_LIKE_BUILTINS", ())]


@functools.cache
def _tree(module):
    return ast.parse(inspect.getsource(module))


@functools.cache
def _scope(module_name):
    """A module's names as a type checker has them."""
    module = sys.modules[module_name]
    names = dict(vars(module))
    for node in _tree(module).body:
        if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
            exec(compile(ast.Module(node.body, []), module_name, "exec"), names)
    return names


def _bound_in_source(module):
    pending, names = list(_tree(module).body), set()
    while pending:
        match node := pending.pop():
            case ast.FunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.alias():
                names.add(node.asname or node.name)
            case ast.Name(ctx=ast.Store()):
                names.add(node.id)
            case _:
                pending += ast.iter_child_nodes(node)
    return names


@functools.cache
def _fields_set_in_methods(class_):
    """The names that a class assigns on `self`."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(class_)))
    except (OSError, TypeError):  # It was made by a call, and so has no methods of its own.
        return set()
    stores = (n for n in ast.walk(tree) if isinstance(n, ast.Attribute))
    return {n.attr for n in stores if type(n.ctx) is ast.Store and ast.unparse(n.value) == "self"}


def _snake(class_name):
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", class_name).lower()


class Walk:
    """`findings` are the broken rules, and `seen` has the name of everything that was checked.

    `classes` maps each public class to the names of its public members.
    """

    def __init__(self, package_name, modules):
        self.package_name = package_name
        self.findings = set()
        self.seen = set()
        self.classes = {}
        self._visited = set()
        for module in modules:
            self.module(module)

    def require(self, holds, name, rule):
        assert rule in RULES
        self.seen.add(name)
        if not holds:
            self.findings.add(Finding(name, rule))

    def is_ours(self, obj):
        return str(getattr(obj, "__module__", "")).partition(".")[0] == self.package_name

    def module(self, module):
        visible = _bound_in_source(module)
        for name in exports(module):
            value = getattr(module, name)
            self.require(name in visible, name, "visible")
            if inspect.isclass(value):
                self.require(_CAP_WORDS.fullmatch(name), name, "case")
                self.class_(value)
            elif inspect.isfunction(value):
                self.require(_SNAKE.fullmatch(name), name, "case")
                self.signature(name, value)
            elif isinstance(value, ModuleType):
                self.require(_SNAKE.fullmatch(name), name, "case")
                self.require(hasattr(value, "__all__"), name, "visible")
            else:
                self.require(_SNAKE.fullmatch(name) or _UPPER.fullmatch(name), name, "case")
                self.class_(type(value))

    def types(self, name, annotation, module_name, follows=True):
        """The alternatives of an annotation. With `follows`, the classes in it become public."""
        try:
            while isinstance(annotation, str | typing.ForwardRef):
                text = getattr(annotation, "__forward_arg__", annotation)
                annotation = eval(text, _scope(module_name))
        except (NameError, AttributeError):
            self.require(False, name, "visible")
            return []
        origin, args = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is Literal:
            self.require(not any(isinstance(arg, str) for arg in args), name, "choice")
            return list(map(type, args))
        inner = [type_ for arg in args for type_ in self.types(name, arg, module_name, follows)]
        if origin in (typing.Union, type(int | str)):
            return inner
        if follows or isinstance(annotation, enum.EnumType):
            self.class_(origin or annotation)
        return [origin or annotation]

    def signature(self, name, function, follows=True):
        """Check a function's parameters, and give the types of its result."""
        function = inspect.unwrap(function)
        signature = inspect.signature(function)
        for param in signature.parameters.values():
            if not param.name.startswith("_"):
                where = f"{name}({param.name})"
                self.require(_SNAKE.fullmatch(param.name), where, "case")
                types = self.types(where, param.annotation, function.__module__, follows)
                self.choice(where, param.name, types, is_input=True)
        for overload in typing.get_overloads(function):
            self.types(name, inspect.signature(overload).return_annotation, function.__module__)
        result = self.types(name, signature.return_annotation, function.__module__)
        self.choice(name, name.rpartition(".")[2], result, is_input=False)
        return result

    def choice(self, where, name, types, is_input):
        has_enum = any(isinstance(type_, enum.EnumType) for type_ in types)
        if has_enum:
            self.require(is_input is None or (str in types) == is_input, where, "choice")
        elif _ENUM_LIKE.fullmatch(name):
            self.require(str not in types, where, "choice")

    def class_(self, class_):
        if not inspect.isclass(class_) or not self.is_ours(class_) or class_ in self._visited:
            return
        self._visited.add(class_)
        name = class_.__name__
        if name.startswith("_"):
            return
        self.require(_CAP_WORDS.fullmatch(name), name, "case")
        if issubclass(class_, enum.Enum):
            self.classes[class_] = list(class_.__members__)
            return self.enum(class_)
        members = {}
        for base in filter(self.is_ours, reversed(class_.__mro__)):
            names = *vars(base), *inspect.get_annotations(base), *_fields_set_in_methods(base)
            members |= dict.fromkeys(names, base)
        self.classes[class_] = [member for member in members if not member.startswith("_")]
        for member, base in members.items():
            if not member.startswith("_"):
                self.member(class_, base, member)
            elif member in ("__init__", "__new__", "__call__") and not issubclass(base, tuple):
                self.signature(name, getattr(base, member), follows=member == "__call__")
        if "close" in members:
            self.require({"is_closed", "__enter__", "__exit__"} <= set(members), name, "close")

    def member(self, class_, base, name):
        where, words = f"{class_.__name__}.{name}", name.split("_")
        value = inspect.getattr_static(class_, name, None)
        is_constant = _UPPER.fullmatch(name) and not hasattr(value, "__get__")
        self.require(_SNAKE.fullmatch(name) or is_constant, where, "case")
        self.require(f"_{_snake(class_.__name__)}_" not in f"_{name}_", where, "stutter")
        self.require(RETIRED_WORDS.isdisjoint(words), where, "word")
        if inspect.isfunction(function := getattr(value, "__func__", value)):
            types = self.signature(where, function)
            takes_nothing = value is function and len(inspect.signature(function).parameters) == 1
            self.require(not (takes_nothing and words[0] in ("get", "is")), where, "getter")
            self.require(words[0] not in CLEANING, where, "close")
            self.require(words[0] in {"is", *VERBS, *CLEANING, *RETIRED_WORDS}, where, "verb")
            self.require(words[0] != "is" or types == [bool], where, "boolean")
        else:
            types = [type_ for type_ in self.field(where, base, name, value) if type_ is not None]
            is_boolean = set(types) - {type(None)} == {bool}
            self.require(words[0] not in GETTING, where, "noun")
            self.require(not types or is_boolean == (words[0] == "is"), where, "boolean")
        self.require(not _NEGATED.search(name), where, "positive")

    def field(self, where, base, name, value):
        """The types of what is read without a call, as far as they are declared."""
        if getter := getattr(value, "fget", None) or getattr(value, "func", None):
            return self.signature(where, getter) if inspect.isfunction(getter) else []
        annotation = inspect.get_annotations(base).get(name)
        if generic := getattr(value, "__orig_class__", None):  # A descriptor, as in Field[bool]().
            annotation = typing.get_args(generic)[0]
        elif annotation is None:
            annotation = getattr(base.__init__, "__annotations__", {}).get(name)
        types = self.types(where, annotation, base.__module__)
        self.choice(where, name, types, is_input=None)  # A field may be given, or only read.
        return types

    def enum(self, class_):
        name = class_.__name__
        is_string = issubclass(class_, enum.StrEnum)
        self.require(is_string and all(str(m) == m.value == m for m in class_), name, "enum")
        self.require(vars(class_).get("__doc__"), name, "enum docs")
        for member_name, member in class_.__members__.items():
            where = f"{name}.{member_name}"
            self.require(_UPPER.fullmatch(member_name), where, "case")
            self.require(vars(member).get("__doc__"), where, "enum docs")
            if is_string and hasattr(member, "__int__"):
                self.require(_attempt(class_, int(member)) is member, where, "enum integer")
        error = _attempt(class_, "no such choice")
        lists = isinstance(error, ValueError) and all(repr(m.value) in str(error) for m in class_)
        self.require(lists, name, "enum error")


def _attempt(class_, value):
    try:
        return class_(value)
    except Exception as error:
        return error
