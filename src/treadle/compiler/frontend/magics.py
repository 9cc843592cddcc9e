"""The text under IPython's `%time` and `%timeit`, which compile it and keep no source."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from types import FunctionType

_FILES = ("<timed exec>", "<timed eval>", "<magic-timeit>")
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_CALL = re.compile(rf"run_(?:line|cell)_magic\('time(?:it)?', ({_STRING})(?:, ({_STRING}))?\)")


def timed_sources(function: FunctionType) -> Iterator[list[str]]:
    """Each text in the session's history that may have defined a function, the latest first."""
    if function.__code__.co_filename not in _FILES:
        return
    for entry in reversed(function.__globals__.get("_ih", ())):
        for line, cell in _CALL.findall(entry):
            if cell:
                yield ast.literal_eval(cell).lstrip("\n").splitlines(keepends=True)
            line = ast.literal_eval(line)
            for word in re.finditer(r"\S+", line):  # Options such as `-n 10` may come first.
                yield [line[word.start() :]]
