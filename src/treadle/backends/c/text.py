"""Lines of C that point back at Python, and the user's own text made harmless in them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from treadle.errors import Span

_MAX_NAME = 64
_MAX_INDENT = 24


def identifier(text: str) -> str:
    """A C name like `text`. It may still be a keyword, so callers add to it."""
    name = "_".join(re.findall("[A-Za-z0-9]+", text))[:_MAX_NAME].rstrip("_")
    return name if name[:1].isalpha() else f"n{name}"


def _comment(text: str) -> str:
    """Printable ASCII that cannot continue onto the next line."""
    return re.sub(r"[^ -~]", "?", text.strip()).rstrip("\\/ ")


def _file_name(path: str) -> str:
    """NVRTC takes no quote or control character here, and crashes on a name that ends in /."""
    printable = "".join(c if c.isprintable() and c not in '"?' else "_" for c in path)
    return printable.replace("\\", "/").rstrip("/") or "_"


class Lines:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0
        self._place: tuple[str, int] = ("", 0)

    def add(self, text: str, span: Span | None = None) -> None:
        """A line of code. Profilers and debuggers will count it to the Python line of `span`."""
        indent = "  " * min(self._depth, _MAX_INDENT)
        if span:
            file = "" if span.file == self._place[0] else f' "{_file_name(span.file)}"'
            if (span.file, span.line) != self._place and (comment := _comment(span.text)):
                self.lines.append(f"{indent}// {comment}")
            self._place = span.file, span.line
            self.lines.append(f"#line {span.line}{file}")
        self.lines.append(indent + text)

    @contextmanager
    def block(self, heading: str, span: Span | None = None) -> Iterator[None]:
        self.add(f"{heading} {{".lstrip(), span)
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")
