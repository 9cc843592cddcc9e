"""A C function as it is written: its lines, and the text that stands for each value."""

from __future__ import annotations

import itertools
from collections import Counter

from treadle.backends.c.dialect import Dialect, type_name
from treadle.backends.c.expressions import Expressions
from treadle.backends.c.text import Lines
from treadle.compiler import ir

_MAX_INLINED = 60
"""An expression that is used once goes into its user, up to this many characters."""


def address_spaces(program: ir.Program) -> dict[ir.Value, str]:
    """The addresses that are not global, and their spaces. No join mixes two."""
    operations = list(ir.operations([program.root]))
    sources = {
        phi: values
        for phi, values in ir.phi_sources([program.root]).items()
        if phi.type is ir.address
    }
    kept: dict[ir.Allocation, list[ir.Value]] = {}  # A resumable kernel keeps some in local cells.
    for value in operations:
        if value.op == "store" and value.args[2].type is ir.address:
            kept.setdefault(value.args[0].attr, []).append(value.args[2])
        elif value.type is ir.address:
            is_load = value.op == "load"
            sources[value] = kept.setdefault(value.args[0].attr, []) if is_load else [*value.args]
    spaces = {value: value.attr.space for value in operations if value.op == "allocate"}
    while found := {
        value: spaces[source]
        for value, values in sources.items()
        for source in values
        if source in spaces and value not in spaces
    }:
        spaces |= found
    return spaces


class Code(Lines):
    def __init__(self, program: ir.Program, dialect: Dialect) -> None:
        super().__init__()
        self.dialect = dialect
        self.spell = dialect.spell
        self.texts: dict[ir.Value, str] = {}
        self.expressions = Expressions(dialect, self.texts.__getitem__, program)
        self.operand, self.held = self.expressions.operand, self.expressions.held
        self._numbers = itertools.count()
        self._spaces = address_spaces(program)
        self.uses = Counter(arg for user in ir.walk([program.root]) for arg in user.args)

    def name(self, value: ir.Value, stem: str = "v") -> str:
        """A new variable. The number keeps it apart from every other name."""
        self.texts[value] = f"{stem}{next(self._numbers)}"
        return self.texts[value]

    def declaration(self, value: ir.Value, stem: str = "v") -> str:
        return f"{self.type_of(value)} {self.name(value, stem)}"

    def type_of(self, value: ir.Value) -> str:
        """That of the variable which holds a value."""
        if value.type is ir.address:
            return self.spell("address", ir.void, space=self._spaces.get(value, "global"))
        return type_name(self.held(value))

    def define(self, value: ir.Value, text: str) -> None:
        """Compute a value here."""
        if value.type is not ir.void and self.uses[value]:
            text = f"const {self.declaration(value)} = {text}"
        self.add(f"{text};", value.span)

    def define_pure(self, value: ir.Value, text: str, user: ir.Statement | None) -> None:
        """Compute a value here, or inside its only user, if that has the same Python line."""
        span = getattr(user, "span", None)
        is_beside = span and value.span and span[:3] == value.span[:3]
        is_read_once = self.uses[value] == 1 and getattr(user, "op", "") not in ("wrap", "index")
        if is_beside and is_read_once and len(text) <= _MAX_INLINED:
            self.texts[value] = text
        else:
            self.define(value, text)
