"""Writes the API reference as Markdown, from the docstrings of the imported package.

Reading the source would not do: many names load on first use, and enum members, device facts and
index registers get their docstrings at run time.
"""

import ast
import enum
import functools
import inspect
import itertools
import pkgutil
import re
import sys
import textwrap

import treadle
from tests.public_names import Walk, exports
from treadle.backends.cuda import flags
from treadle.lang import vectors

MODULES = [
    "treadle", *(f"treadle.{name}" for name in sorted(treadle._NAMESPACES)),
    "treadle.compute", "treadle.random", "treadle.core", "treadle.core.graph",
    "treadle.core.system", "treadle.core.system.typing", "treadle.core.typing",
    "treadle.core.utils",
]  # fmt: skip
OPAQUE = {"ArrayType", "Register", "ScalarType", "Signature", "Span", "Storage"}
"""Programs hold, pass and print these, but their members are not public."""
MADE_BY_FUNCTIONS = {"Algorithm", "Array", "Context", "DeviceFunction", "Kernel", "ThreadGenerator"}
"""Their constructors are not public."""
OTHER_TYPES = """# Other types

Functions return or accept these types. Use their members, but do not import or construct them.
Where one is an enum, pass its string.
"""


class Undocumented(Exception):
    """Something public has no docstring."""


@functools.cache
def assigned_docs(owner):
    """The strings that follow assignments in the source of a module or class, by name."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(owner)))
    except (OSError, TypeError):  # It was made by a call, or is Python's own.
        return {}
    body = tree.body[0].body if inspect.isclass(owner) else tree.body
    docs = {}
    for pair in itertools.pairwise(body):
        match pair:
            case (
                ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)),
                ast.Expr(ast.Constant(str(text))),
            ):
                docs[name] = inspect.cleandoc(text)
    return docs


def constant_doc(name, value):
    """What the module that defines a constant says of it, or else what its class says."""
    for module in [m for path, m in sys.modules.items() if path.partition(".")[0] == "treadle"]:
        if name in vars(module) and vars(module)[name] is value and name in assigned_docs(module):
            return assigned_docs(module)[name]
    return f"`{value!r}`, as in `math`." if isinstance(value, float) else own_doc(value)


def own_doc(value):
    """A docstring, unless a class only inherits it or Python made it up from the fields."""
    if inspect.isclass(value):
        doc = vars(value).get("__doc__") or ""
        return "" if doc.startswith(f"{value.__name__}(") else inspect.cleandoc(doc)
    return inspect.getdoc(value) if callable(value) or hasattr(value, "__dict__") else ""


class Source(str):
    """Text that a signature shows as it stands."""

    __repr__ = str.__str__


@functools.cache
def private_aliases(module_name):
    """Those that take one line, by name."""
    source = inspect.getsource(sys.modules[module_name])
    return dict(re.findall(r"^(_\w+): TypeAlias = (.*[\w\]])$", source, re.M))


def type_text(annotation, module_name):
    """An annotation as it is written, but with its module's private aliases spelled out."""
    annotation = getattr(annotation, "__forward_arg__", annotation)
    if annotation is inspect.Parameter.empty:
        return annotation
    if not isinstance(annotation, str):
        return Source(inspect.formatannotation(annotation))

    def spelled_out(match):
        alias = private_aliases(module_name).get(match[0])
        return type_text(alias, module_name) if alias else match[0]

    return Source(re.sub(r"\b_[A-Z]\w*", spelled_out, annotation))


def default_text(value):
    if isinstance(value, enum.Enum):
        return value.value
    if inspect.isclass(value) and value.__module__ == "numpy":
        return Source(f"np.{value.__name__}")
    return Source("...") if value is ... or " at 0x" in repr(value) else value


def vendors_name(class_name, field):
    """What NVIDIA's own documents call a field."""
    if class_name == "DeviceProperties":
        return f"CU_DEVICE_ATTRIBUTE_{field.upper()}"
    spellings = {"ProgramOptions": flags.NVRTC, "LinkerOptions": flags.NVJITLINK}
    return re.sub(r"\{.*\}", "…", spellings.get(class_name, {}).get(field, ""))


def declaration(name, function, is_method=False):
    """A call's signature as a block of code, with a line for each parameter if it is long."""
    signature = inspect.signature(function)
    text = functools.partial(type_text, module_name=function.__module__)
    parameters = [
        each.replace(annotation=text(each.annotation), default=default_text(each.default))
        for each in list(signature.parameters.values())[is_method:]
        if not each.name.startswith("_")
    ]
    result = signature.empty if inspect.isclass(function) else signature.return_annotation
    ending = "" if result is signature.empty else f" -> {text(result)}"
    listed = str(inspect.Signature(parameters))[1:-1]
    if len(name + listed + ending) > 78:
        bare = (inspect.Parameter(each.name, each.kind) for each in parameters)
        full = {str(each).partition(":")[0].partition("=")[0]: each for each in parameters}
        words = str(inspect.Signature(bare))[1:-1].split(", ")  # These include `/` and `*`.
        listed = "".join(f"\n    {full.get(word, word)}," for word in words) + "\n"
    return f"```python\n{name}({listed}){ending}\n```\n"


def has_public_constructor(class_):
    """Many classes refuse to be called, with a constructor that takes any objects."""
    return (
        class_.__name__ not in MADE_BY_FUNCTIONS
        and any(map(inspect.isfunction, (class_.__init__, class_.__new__)))
        and list(inspect.signature(class_).parameters) != ["args", "kwargs"]
    )


def table(header, rows):
    """It leaves out the columns that are empty."""
    is_filled = list(map(any, zip(*rows, strict=True)))
    lines = [itertools.compress(line, is_filled) for line in (header, ["---"] * len(header), *rows)]
    return "".join(f"| {' | '.join(' '.join(c.split()) for c in line)} |\n" for line in lines)


class Reference:
    """`pages()` maps paths to Markdown, and raises `Undocumented` if a docstring is missing."""

    def __init__(self):
        self.modules = {path: self.module_at(path) for path in MODULES}
        self.classes = Walk("treadle", self.modules.values()).classes
        self.homes = {}
        self.missing = []

    @staticmethod
    def module_at(path):
        return pkgutil.resolve_name(path.replace(".", ":", 1))

    def pages(self):
        pages = {f"api/{path}.md": self.module(path) for path in self.modules}
        others = {c for c in self.classes if c not in self.homes}
        pages["api/types.md"] = "\n".join(
            [OTHER_TYPES]
            + [
                f"## `{class_.__name__}`\n\n{self.class_(class_, is_exported=False)}"
                for class_ in sorted(others, key=lambda c: (c.__name__, c.__module__))
            ]
        )
        if self.missing:
            raise Undocumented(", ".join(self.missing))
        return pages

    def required(self, name, doc):
        if not doc:
            self.missing.append(name)
        return f"{doc}\n"

    def module(self, path):
        module = self.modules[path]
        parts = [f"# {path}\n", self.required(path, own_doc(module))]
        names = [*exports(module), *getattr(module, "_SUBMODULES", ())]
        for name in sorted(names, key=str.lower):
            parts += [f"## `{name}` {{#{name}}}\n", self.export(path, name, getattr(module, name))]
        if module is treadle:
            listed = ", ".join(f"`{name}`" for name in vectors.NAMES)
            parts += ["## Vector types\n", f"{own_doc(vectors)}\n", f"{listed}\n"]
        return "\n".join(parts)

    def export(self, path, name, value):
        where = f"{path}.{name}"
        if inspect.ismodule(value):
            return f"The module [{where}]({where}.md).\n"
        if inspect.isclass(value):
            if (home := self.homes.setdefault(value, path)) != path:
                return f"The same as [`{home}.{name}`]({home}.md#{name}).\n"
            return self.class_(value, is_exported=True)
        if inspect.isfunction(value):
            return f"{declaration(name, value)}\n{self.required(where, own_doc(value))}"
        return self.required(where, constant_doc(name, value))

    def class_(self, class_, is_exported):
        name = class_.__name__
        parts = [self.required(name, own_doc(class_))]
        if issubclass(class_, enum.Enum):
            return "\n".join([*parts, self.enum(class_)])
        if name in OPAQUE:
            return "\n".join([*parts, "Its members are not public.\n"])
        bases = [b for b in class_.__bases__ if b in self.classes or issubclass(b, Exception)]
        if bases:
            parts.append(f"A subclass of {' and '.join(f'`{b.__name__}`' for b in bases)}.\n")
        if is_exported and has_public_constructor(class_):
            parts.insert(0, declaration(name, class_))
        fields, methods = [], []
        members = self.classes[class_]  # The order of a tuple's fields is public too.
        for member in members if issubclass(class_, tuple) else sorted(members, key=str.lower):
            value = inspect.getattr_static(class_, member, None)
            if any(
                member in self.classes.get(base, ())
                and inspect.getattr_static(base, member, None) is value
                for base in bases
            ):
                continue
            if inspect.isfunction(getattr(value, "__func__", value)):
                function = getattr(class_, member)
                methods += [
                    f"### `{name}.{member}`\n",
                    declaration(member, function, is_method=inspect.isfunction(value)),
                    self.required(f"{name}.{member}", own_doc(function)),
                ]
            else:
                fields.append(self.field(class_, member, value))
        if fields:
            parts.append(table(["Attribute", "Type", "NVIDIA's name", "Meaning"], fields))
        return "\n".join(parts + methods)

    def field(self, class_, name, value):
        """A row for what is read without a call. A plain field may be explained by its class."""
        if getter := getattr(value, "fget", None) or getattr(value, "func", None):
            type_ = inspect.get_annotations(getter).get("return")
            doc = self.required(f"{class_.__name__}.{name}", inspect.getdoc(getattr(class_, name)))
        else:
            owners = class_.__mro__
            types = (inspect.get_annotations(owner).get(name) for owner in owners)
            type_ = next(filter(None, types), None)
            docs = [
                assigned_docs(owner).get(name) for owner in owners if owner.__module__ != "builtins"
            ]
            descriptor = getattr(value, "__dict__", {}) if hasattr(value, "__get__") else {}
            doc = next(filter(None, docs), descriptor.get("__doc__", ""))
        type_ = type_ and type_text(type_, class_.__module__)
        code = name, type_, vendors_name(class_.__name__, name)
        return [*(f"`{cell}`" if cell else "" for cell in code), doc]

    def enum(self, class_):
        rows = [
            [
                f"`{name}`",
                f'`"{member.value}"`',
                self.required(f"{class_.__name__}.{name}", vars(member).get("__doc__")),
            ]
            for name, member in class_.__members__.items()
        ]
        return table(["Member", "String", "Meaning"], rows)
