"""Sets what costs time beside the user's own lines."""

from __future__ import annotations

import ast
import linecache
import os
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType
from typing import NamedTuple

from treadle import errors
from treadle.backends.costs import HINTS, Costs, Finding
from treadle.compiler import ir
from treadle.compiler.frontend.source import FunctionNode, definition_of
from treadle.errors import Span

_BUILTINS = tuple(
    os.path.join(os.path.dirname(errors.__file__), package, "")
    for package in ("compiler", "lang", "compute", "arrays", "random")
)
_WIDTH = 100


class Explanation(str):
    """Text that a prompt or a notebook shows as it is, and not as a quoted string."""

    def __repr__(self) -> str:
        return str(self)


class _Listing(NamedTuple):
    file: str
    function: str
    lines: dict[int, str]


def explain(function: FunctionType, costs: Costs, place: str) -> Explanation:
    notes: dict[tuple[str, int], dict[tuple[int, str], Finding]] = {}
    for finding in costs.findings():
        span = _users(finding.span)
        if span and not (finding.kind.startswith("divergent") and _is_in_builtin(finding, span)):
            on_line = notes.setdefault((span.file, span.line), {})
            column = -1 if finding.kind == "float64" else span.start  # The first one tells why.
            on_line.setdefault((column, finding.kind), finding._replace(span=span))
    kinds = {kind for on_line in notes.values() for _, kind in on_line}
    block = " x ".join(map(str, costs.block))
    out = [f"{function.__name__} on {place}, in blocks of {block}. {costs.summary}"]
    listings = list(_listings(function, costs.program))
    digits = max(len(str(number)) for listing in listings for number in listing.lines)
    for file, name, lines in listings:
        out += "", f'File "{file}", in {name}'
        margin = min(len(text) - len(text.lstrip()) for text in lines.values() if text)
        for number, text in lines.items():
            out.append(f"{number:>{digits + 2}} | {text[margin:]}".rstrip())
            for _, (kind, span, remark) in sorted(notes.pop((file, number), {}).items()):
                assert span
                lead = _plain(text[margin : span.start])
                mark = "^" * max(1, len(_plain(text[span.start : span.end])))
                out.append(f"{'':{digits + 2}} | {' ' * len(lead)}{mark} {kind}: {remark}")
    out += "", "Hints" if kinds else "Nothing here is known to be slow."
    for kind, hint in HINTS.items():
        if kind in kinds:
            out += textwrap.wrap(f"  {kind}: {hint}", _WIDTH, subsequent_indent="    ")
    return Explanation("\n".join(map(_plain, out)))


def _plain(text: str) -> str:
    """A tab is one column, and whatever would steer a terminal is spelled out."""
    return "".join(c if c.isprintable() else " " if c == "\t" else ascii(c)[1:-1] for c in text)


def _users(span: Span | None) -> Span | None:
    """The innermost call that is not within a builtin."""
    return span and next((s for s in span.chain() if not s.file.startswith(_BUILTINS)), None)


def _is_in_builtin(branch: Finding, users: Span) -> bool:
    """Such a branch, which the user cannot change, has the span of a call or of an operator."""
    with suppress(SyntaxError):
        match ast.parse(users.text[users.start : users.end]).body:
            case [ast.Expr(ast.Call() | ast.BinOp()) | ast.AugAssign()]:
                return True
    return users is not branch.span


def _listings(kernel: FunctionType, program: ir.Program) -> Iterator[_Listing]:
    """The kernel, and then each function of the user's that has left a trace in the program."""
    own = definition_of(kernel)
    yield _Listing(own.file, own.name, _lines_of(own.node, own.lines))
    shown = {(own.file, number) for number in _lines_of(own.node, own.lines)}
    spans = (getattr(statement, "span", None) for statement in ir.walk([program.root]))
    for span in _calls(spans):
        if (span.file, span.line) not in shown and span.text:
            yield _Listing(span.file, span.function, lines := _lines_around(span))
            shown.update((span.file, number) for number in lines)


def _calls(spans: Iterable[Span | None]) -> Iterator[Span]:
    for innermost in dict.fromkeys(filter(None, spans)):
        for span in reversed(list(innermost.chain())):
            if not span.file.startswith(_BUILTINS):
                yield span


def _lines_of(node: FunctionNode, lines: list[str]) -> dict[int, str]:
    last = node.end_lineno or node.lineno
    return {number: lines[number - 1].rstrip() for number in range(node.lineno, last + 1)}


def _lines_around(span: Span) -> dict[int, str]:
    """The lines of a span's function, or only its own if the file has changed since."""
    source = linecache.getlines(span.file)
    with suppress(SyntaxError, ValueError):
        for node in reversed(list(ast.walk(ast.parse("".join(source))))):  # The innermost first.
            is_named = getattr(node, "name", "<lambda>") == span.function
            if isinstance(node, FunctionNode) and is_named:
                lines = _lines_of(node, source)
                if lines.get(span.line) == span.text:
                    return lines
    return {span.line: span.text}
