"""A C function as it is written: its lines, and the text that stands for each value."""

from __future__ import annotations

from collections import Counter

from treadle.backends.c.dialect import Dialect, type_name
from treadle.backends.c.expressions import Expressions
from treadle.backends.c.text import Lines
from treadle.compiler import ir

_MAX_INLINED = 60
"""An expression that is used once goes into its user, up to this many characters."""


class Code(Lines):
    def __init__(self, program: ir.Program, dialect: Dialect) -> None:
        super().__init__()
        self.dialect = dialect
        self.spell = dialect.spell
        self.texts: dict[ir.Value, str] = {}
        self.expressions = Expressions(dialect, self.texts.__getitem__, program)
        self.operand, self.held = self.expressions.operand, self.expressions.held
        self._uses = Counter(arg for user in ir.walk([program.root]) for arg in user.args)

    def name(self, value: ir.Value, stem: str = "v") -> str:
        """A new variable. The number keeps it apart from every other name."""
        self.texts[value] = f"{stem}{len(self.texts)}"
        return self.texts[value]

    def declaration(self, value: ir.Value, stem: str = "v") -> str:
        return f"{type_name(self.held(value))} {self.name(value, stem)}"

    def define(self, value: ir.Value, text: str) -> None:
        """Compute a value here."""
        if value.type is not ir.void and self._uses[value]:
            text = f"const {self.declaration(value)} = {text}"
        self.add(f"{text};", value.span)

    def define_pure(self, value: ir.Value, text: str, user: ir.Statement | None) -> None:
        """Compute a value here, or inside its only user, if that has the same Python line."""
        span = getattr(user, "span", None)
        is_beside = span and value.span and span[:3] == value.span[:3]
        is_read_once = self._uses[value] == 1 and getattr(user, "op", "") not in ("wrap", "index")
        if is_beside and is_read_once and len(text) <= _MAX_INLINED:
            self.texts[value] = text
        else:
            self.define(value, text)
