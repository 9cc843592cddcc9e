"""Finds the syntax tree of a function, and proves that it is the code that Python holds."""

from __future__ import annotations
import __future__

import ast
import dis
import inspect
import linecache
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from types import CodeType, FunctionType
from typing import NamedTuple, TypeAlias, cast

from treadle.compiler.cache import Cache
from treadle.compiler.frontend.magics import timed_sources
from treadle.compiler.interruptions import parse
from treadle.errors import CompileError, Span

FunctionNode: TypeAlias = ast.FunctionDef | ast.Lambda

_CODE_PARTS = ("co_name", "co_code", "co_consts", "co_names", "co_varnames", "co_linetable")
_NAMING = frozenset((*dis.hasname, *dis.hasconst, *dis.haslocal))


class Definition(NamedTuple):
    """A function's tree, with the file that it is in."""

    node: FunctionNode
    file: str
    lines: list[str]

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")

    @property
    def body(self) -> list[ast.stmt]:
        body = self.node.body
        return body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]

    def span(self, node: ast.expr | ast.stmt, caller: Span | None = None) -> Span:
        text = self.lines[node.lineno - 1].rstrip()
        start = node.col_offset
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        if not text.isascii():  # Columns count bytes.
            start, end = (len(text.encode()[:column].decode()) for column in (start, end))
        return Span(self.file, self.name, node.lineno, text, start, end or len(text), caller)


_definitions: Cache[int, tuple[CodeType, Definition]] = Cache("definitions", 256)
_files: Cache[str, list[ast.stmt]] = Cache("parsed files", 32)


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    if cached := _definitions.get(id(code)):
        return cached[1]
    for lines in chain(_sources(function), timed_sources(function)):
        if node := _find_unwarned(function, lines):
            definition = Definition(node, code.co_filename, lines)
            _definitions.put(id(code), (code, definition))
            return definition
    span = Span(code.co_filename, code.co_name, code.co_firstlineno)
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise CompileError("a kernel cannot be or call an async function", span)
    if private := next(
        (name for name in code.co_names if re.fullmatch(r"_\w+__\w*[^_]", name)), None
    ):
        message = (
            f"the private name `{private[private.rindex('__') :]}` is not supported in a kernel"
        )
        raise CompileError(message, span, "give it one leading underscore")
    # Under `python -c`, Python 3.13 has that text for "<string>", which `exec` uses as a name too.
    if any(_sources(function)) and code.co_filename != "<string>":
        message = f"the source of {code.co_name} has changed on disk since Python loaded it"
        raise CompileError(message, span, "reload its module, or restart Python")
    message = f"Python kept no source for {code.co_name}, so it cannot be compiled"
    raise CompileError(message, span, "define it in a file, a notebook or IPython")


def remember_source(function: FunctionType) -> None:
    """Read a function's file now, while it still says what Python compiled."""
    linecache.checkcache(function.__code__.co_filename)
    with suppress(CompileError, RecursionError):  # The first launch reports it.
        definition_of(function)


def _sources(function: FunctionType) -> Iterator[list[str]]:
    """The file as it was last read, then as it is now."""
    yield linecache.getlines(function.__code__.co_filename, function.__globals__)
    with suppress(OSError):
        yield inspect.findsource(function)[0]


def _find_unwarned(function: FunctionType, lines: list[str]) -> FunctionNode | None:
    """Python has warned of a file's syntax already. `catch_warnings` is not safe among threads."""
    filters = cast(list[object], warnings.filters)
    rule = "ignore", None, Warning, function.__code__.co_filename.removesuffix(".py"), 0
    try:
        filters.insert(0, rule)
        return _find(function, lines)
    finally:
        try:  # Ctrl-C could land in `suppress`.
            filters.remove(rule)
        except ValueError:
            pass


def _find(function: FunctionType, lines: list[str]) -> FunctionNode | None:
    code, text = function.__code__, "".join(lines)
    is_rewritten = "@pytest_ar" in function.__globals__
    with suppress(SyntaxError, ValueError):
        if (module := _files.get(text)) is None:
            _files.put(text, module := parse(text, code.co_filename).body)
        for node in _candidates(code, module):
            # A file's imports change how its calls compile. IPython compiles each statement alone.
            for imports in (list(_imports(module)), []):
                rebuilt = _compiled(node, code, imports)
                if all(getattr(rebuilt, part) == getattr(code, part) for part in _CODE_PARTS):
                    return node
                if is_rewritten and _differs_only_in_asserts(node, rebuilt, code):
                    return node
    return None


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])


def _candidates(code: CodeType, module: list[ast.stmt]) -> Iterator[FunctionNode]:
    line = code.co_firstlineno
    for statement in module:
        if _first_line(statement) <= line <= (statement.end_lineno or line):
            for node in ast.walk(statement):
                if isinstance(node, FunctionNode) and _first_line(node) == line:
                    yield node


def _imports(nodes: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """The statements that import names into a module's own scope."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            if getattr(node, "module", None) != "__future__":
                yield node
        elif not isinstance(node, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _imports(ast.iter_child_nodes(node))


def _compiled(node: FunctionNode, like: CodeType, imports: list[ast.stmt]) -> CodeType:
    """The code of a tree, with the same names free as were free where `like` was written."""
    is_global = isinstance(node, ast.FunctionDef) and node.name not in like.co_freevars
    opening = f"global {getattr(node, 'name', '')}" if is_global else "pass"
    module = parse(f"def wrapper({', '.join(like.co_freevars)}): {opening}")
    wrapper = cast(ast.FunctionDef, module.body[0])
    wrapper.body.append(
        node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)
    )
    module.body += imports
    flags = like.co_flags & __future__.annotations.compiler_flag
    (outer,) = _nested(compile(module, like.co_filename, "exec", flags, dont_inherit=True))
    code = _nested(outer)[-1]
    return _nested(code)[-1] if getattr(node, "type_params", None) else code  # They have a scope.


def _nested(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _differs_only_in_asserts(node: FunctionNode, rebuilt: CodeType, code: CodeType) -> bool:
    """pytest rewrites the asserts of a test module, so there the rest has to be proof enough."""
    asserts = (child for child in ast.walk(node) if isinstance(child, ast.Assert))
    lines = {line for a in asserts for line in range(a.lineno, (a.end_lineno or a.lineno) + 1)}
    return bool(lines) and _outline(rebuilt, lines) == _outline(code, lines)


def _outline(code: CodeType, skipped: set[int]) -> set[tuple[object, ...]]:
    """The parameters of a function, and its names, constants and operators with their positions."""
    outline: set[tuple[object, ...]] = {code.co_varnames[: code.co_argcount]}
    for step in dis.get_instructions(code):
        where, is_telling = step.positions, step.opcode in _NAMING or step.opname.endswith("_OP")
        if isinstance(step.argval, CodeType):
            outline |= _outline(step.argval, skipped)
        elif is_telling and where and where.lineno not in skipped and step.argval is not None:
            outline.add((where, repr(step.argval)))
    return outline
