"""Writes one LLVM function as text. Operands are strings: `%7`, `-1`, `splat (i32 0)`."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from treadle.compiler import folding, ir
from treadle.compiler.scoped import ScopedDict
from treadle.compiler.types import ScalarType, float16, int64, sized

Code: TypeAlias = Callable[[], str | None]
"""Emits some code, and gives its result if it has one."""
_SPACES = ("global", "shared", "local", "frame")
_FOLDED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_LIKELY, _UNLIKELY, _UNROLLED, _FIRST_SPACE = "!0", "!1", "!3", 4


def type_name(type_: ScalarType, lanes: int = 0) -> str:
    """A scalar type, or a vector of it. float16 is kept as its bits."""
    is_float = type_.kind == "f" and type_ is not float16
    item = {32: "float", 64: "double"}[type_.bits] if is_float else f"i{type_.bits}"
    return f"<{lanes} x {item}>" if lanes else item


def mangled(type_: ScalarType, lanes: int = 0) -> str:
    """A type as it appears in the name of an intrinsic."""
    letter = "f" if type_.kind == "f" and type_ is not float16 else "i"
    return f"{f'v{lanes}' if lanes else ''}{letter}{type_.bits}"


def literal(type_: ScalarType, number: float, lanes: int = 0) -> str:
    if type_.kind == "b":
        text = "true" if number else "false"
    elif type_.kind == "f" and type_ is not float16:
        text = "0x" + struct.pack(">d", float(type_(number))).hex().upper()
    else:
        bits = ir.bits_of(ir.constant(type_, number)) if type_ is float16 else int(number)
        text = str(folding.wrapped(bits, sized("i", type_.bits)))
    return f"splat ({type_name(type_)} {text})" if lanes else text


def integers(type_: ScalarType, numbers: Any) -> str:
    """A constant vector."""
    return f"<{', '.join(f'{type_name(type_)} {literal(type_, n)}' for n in numbers)}>"


def alias_tag(space: str) -> str:
    """Tells LLVM that accesses to different memory spaces never overlap."""
    return f"!tbaa !{_FIRST_SPACE + 2 * _SPACES.index(space)}"


def stack_alignment(type_: str) -> int:
    """Each access must state it, or LLVM takes a vector to be aligned to its whole size."""
    return 64 if type_[0] == "<" else 8


class Slot:
    """A typed place in memory."""

    def __init__(self, function: Function, type_: str, pointer: str, space: str = "") -> None:
        self.fn = function
        self.type = type_
        self.pointer = pointer
        promise = f"align 1, {alias_tag(space)}" if space else f"align {stack_alignment(type_)}"
        self._place = f"ptr {pointer}, {promise}"

    def get(self) -> str:
        return self.fn.emit(f"load {self.type}, {self._place}")

    def set(self, operand: str | int) -> None:
        self.fn.do(f"store {self.type} {operand}, {self._place}")


class Function:
    def __init__(self) -> None:
        self.entry: list[str] = []
        self.block: list[str] = []
        self.blocks = [self.block]
        self.label = "entry"
        self.declarations: dict[str, str] = {}
        self.known: ScopedDict[Hashable, Any] = ScopedDict()
        """What is already computed on every path to here."""
        self._parts: dict[str, tuple[str, ...]] = {}
        """The two tests that each result of `both` is made of."""
        self._count = 0

    def name(self, hint: str) -> str:
        self._count += 1
        return f"{hint}{self._count}"

    def do(self, instruction: str) -> None:
        self.block.append(f"  {instruction}")

    def emit(self, instruction: str) -> str:
        result = self.name("%v")
        self.block.append(f"  {result} = {instruction}")
        return result

    def pure(self, instruction: str) -> str:
        result: str | None = self.known.get(instruction)
        if result is None:
            result = self.known[instruction] = self.emit(instruction)
        return result

    def arithmetic(self, op: str, a: str | int, b: str | int, type_: str = "i64") -> str:
        """An integer instruction, unless its operands make it needless."""
        a, b = str(a), str(b)
        if op in _FOLDED and type_ == "i64" and "%" not in a + b:
            return str(folding.wrapped(_FOLDED[op](int(a), int(b)), int64))
        neutral = {"add": "0", "mul": "1", "and": "true" if type_ == "i1" else "-1"}.get(op)
        if neutral in (a, b):
            return b if a == neutral else a
        return "0" if op == "mul" and "0" in (a, b) else self.pure(f"{op} {type_} {a}, {b}")

    def both(self, *tests: str) -> str:
        result = "true"
        for test in dict.fromkeys(tests):
            if not self.known.get(("holds", test)):
                parts, result = (result, test), self.arithmetic("and", result, test, "i1")
                self._parts.setdefault(result, () if result in parts else parts)
        return result

    def offset(self, pointer: str, bytes_: str | int) -> str:
        if str(bytes_) == "0":
            return pointer
        return self.pure(f"getelementptr i8, ptr {pointer}, i64 {bytes_}")

    def call(self, result: str, name: str, *args: tuple[str, str], flags: str = "") -> str:
        """The text of a call, whose callee this declares."""
        self.declarations[name] = f"declare {result} @{name}({', '.join(t for t, _ in args)})"
        return f"call {flags}{result} @{name}({', '.join(map(' '.join, args))})"

    def slot(self, type_: str, is_zeroed: bool = False) -> Slot:
        """A variable, which LLVM keeps in registers unless it is indexed."""
        name = self.name("%slot")
        self.entry.append(f"  {name} = alloca {type_}, align {stack_alignment(type_)}")
        if is_zeroed:
            self.entry.append(
                f"  store {type_} zeroinitializer, ptr {name}, align {stack_alignment(type_)}"
            )
        return Slot(self, type_, name)

    def hidden(self, type_: str, operand: str) -> str:
        """The same value, of which LLVM knows nothing."""
        slot = self.slot(type_)
        slot.set(operand)
        return self.emit(f"load volatile {type_}, ptr {slot.pointer}")

    def start(self, label: str) -> None:
        self.label, self.block = label, [f"{label}:"]
        self.blocks.append(self.block)

    def goto(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, test: str, then: str, orelse: str, is_likely: bool | None = None) -> None:
        weights = "" if is_likely is None else f", !prof {_LIKELY if is_likely else _UNLIKELY}"
        self.do(f"br i1 {test}, label %{then}, label %{orelse}{weights}")

    def require(self, test: str, otherwise: str, is_likely: bool | None = True) -> None:
        """Go on only if the test holds."""
        if test != "true" and not self.known.get(("holds", test)):
            label = self.name("ok")
            self.branch(test, label, otherwise, is_likely)
            self.start(label)
            pending = [test]
            while pending:
                if not self.known.get(("holds", part := pending.pop())):
                    self.known["holds", part] = True
                    pending += self._parts.get(part, ())

    @contextmanager
    def region(self) -> Iterator[None]:
        """Code that does not dominate what follows it."""
        mark = self.known.mark()
        yield
        self.known.roll_back(mark)

    @contextmanager
    def when(
        self, test: str, is_likely: bool | None = None, rejoins: bool = True
    ) -> Iterator[None]:
        then, end = self.name("then"), self.name("end")
        self.branch(test, then, end, is_likely)
        self.start(then)
        with self.region():
            yield
        if rejoins:
            self.goto(end)
        self.start(end)

    def either(
        self, test: str, type_: str, then: Code, orelse: Code, is_likely: bool | None = True
    ) -> str:
        """The value of one of two pieces of code. With no type they are run for their effects."""
        if test == "true" or self.known.get(("holds", test)):
            return then() or ""
        labels, end, incoming = (self.name("then"), self.name("else")), self.name("end"), []
        self.branch(test, *labels, is_likely)
        for label, arm in zip(labels, (then, orelse), strict=True):
            self.start(label)
            with self.region():
                incoming.append(f"[{arm()}, %{self.label}]")
            self.goto(end)
        self.start(end)
        return type_ and self.emit(f"phi {type_} {', '.join(incoming)}")

    @contextmanager
    def count(
        self, start: str | int, stop: str | int, step: str | int = 1, is_unrolled: bool = False
    ) -> Iterator[str]:
        """A counted loop, which must run at least once."""
        if isinstance(start, int) and isinstance(stop, int) and start + int(step) >= stop:
            yield str(start)
            return
        counter, top, end = self.slot("i64"), self.name("for"), self.name("end")
        counter.set(start)
        self.goto(top)
        self.start(top)
        with self.region():
            yield (value := counter.get())
        counter.set(following := self.emit(f"add nsw i64 {value}, {step}"))
        self.branch(self.emit(f"icmp slt i64 {following}, {stop}"), top, end)
        if is_unrolled:
            self.block[-1] += f", !llvm.loop {_UNROLLED}"
        self.start(end)

    def text(self, heading: str) -> str:
        metadata = [
            f'{_LIKELY} = !{{!"branch_weights", i32 2000, i32 1}}',
            f'{_UNLIKELY} = !{{!"branch_weights", i32 1, i32 2000}}',
            '!2 = !{!"memory"}',
            f'{_UNROLLED} = distinct !{{{_UNROLLED}, !{{!"llvm.loop.unroll.full"}}}}',
        ]
        for n, space in enumerate(_SPACES):
            tag, type_ = f"!{_FIRST_SPACE + 2 * n}", f"!{_FIRST_SPACE + 2 * n + 1}"
            metadata += f"{tag} = !{{{type_}, {type_}, i64 0}}", f'{type_} = !{{!"{space}", !2}}'
        body = (line for block in self.blocks for line in block)
        lines = f"{heading} {{", "entry:", *self.entry, *body, "}", *self.declarations.values()
        return "\n".join((*lines, *metadata, ""))
