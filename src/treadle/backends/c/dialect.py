"""What differs between the C languages of GPUs, as data."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.types import ScalarType

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_BRACKETED = re.compile(r"\([^()]*\)")
_REMARK = re.compile(r"(//|#line).*")


class Dialect(NamedTuple):
    """The spellings of one language.

    A spelling is found under `key.type`, such as "div.f32", else under `key.kind`, such as "div.f",
    else under `key`. In it `{0}` is an operand and `{T}` the type.
    """

    spellings: Mapping[str, str]
    support: Mapping[tuple[str, ...], str]
    """Definitions by their names, each after those that it uses. A kernel gets what it needs."""
    is_vectorised: bool = False
    """Whether its compiler makes vectors of threads, and so must see adjacent accesses."""

    def find(self, key: str, type_: ScalarType) -> str | None:
        keys = f"{key}.{type_name(type_)}", f"{key}.{type_.kind}", key
        return next((self.spellings[key] for key in keys if key in self.spellings), None)

    def spell(self, key: str, type_: ScalarType, *operands: str, **fields: object) -> str:
        template = self.find(key, type_)
        assert template is not None, f"no spelling of {key} for {type_}"
        return fill(template, *operands, **{"T": type_name(type_), **fields})

    def definitions_for(self, code: str) -> list[str]:
        named, found = _words(code), []
        for names, definition in reversed(list(self.support.items())):
            if not named.isdisjoint(names):
                named |= _words(definition)
                found.append(definition)
        return found[::-1]


def type_name(type_: ScalarType) -> str:
    """Every dialect defines these short names."""
    if type_ is ir.address:
        return "address"
    return "bool" if type_.kind == "b" else f"{type_.kind}{type_.bits}"


def read_support(path: str) -> dict[tuple[str, ...], str]:
    """The paragraphs of a file after its first, by the names that open their comments."""
    with open(path, encoding="utf-8") as file:
        _, *paragraphs = file.read().strip().split("\n\n")
    return {names_of(text): text for text in paragraphs}


def names_of(paragraph: str) -> tuple[str, ...]:
    return tuple(paragraph.splitlines()[0][2:].partition(":")[0].split())


def fill(template: str, *operands: str, **fields: object) -> str:
    """A template with its operands in it, bracketed where an operator could split them."""

    def replacement(match: re.Match[str]) -> str:
        if not match[1].isdigit():
            return str(fields[match[1]])
        before, after = template[: match.start()], template[match.end() :]
        stands_alone = before.endswith(("(", ", ", " = ")) and after[:1] in ",);"
        operand = operands[int(match[1])]
        return operand if stands_alone or _is_atom(operand) else f"({operand})"

    return _PLACEHOLDER.sub(replacement, template)


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", _REMARK.sub("", code)))


def _is_atom(expression: str) -> bool:
    count = 1
    while count:
        expression, count = _BRACKETED.subn("", expression)
    return " " not in expression and not expression.startswith("-")
