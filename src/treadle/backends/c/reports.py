"""C that tells the host something: a line to print, or why a thread failed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from treadle.backends.c.dialect import type_name
from treadle.backends.c.variables import Code
from treadle.compiler import ir
from treadle.compiler.types import int32, int64, uint32, uint64
from treadle.errors import Span


class Reports:
    def __init__(self, code: Code, checks: list[ir.Value]) -> None:
        self.code = code
        self.words = [f"word{n}" for n in range(max((len(op.args) for op in checks), default=0))]
        """The variables that carry a failure's operands to its exit."""
        self.sites: list[ir.Value] = []
        self._exits = 0

    @contextmanager
    def failing_exit(
        self, checks: list[ir.Value], span: Span | None, passing: Callable[[], str]
    ) -> Iterator[None]:
        """Surround code with the one exit that all its failures take. The others go `passing`."""
        if not checks:
            yield
            return
        self._exits += 1
        code, words = self.code, self.words
        code.add(f"i64 site, {', '.join(f'{word} = 0' for word in words)};")
        with code.block(""):
            yield
        code.add(passing(), span)
        report = code.spell("fail", ir.void, words=self._listed(words), operands=", ".join(words))
        code.add(f"{self._exit}: {report};", span)

    def print(self, value: ir.Value) -> None:
        code = self.code
        words, site = self._listed(map(code.expressions.word, value.args)), self._site(value)
        text = code.spell("print", ir.void, site=site, words=words, count=len(value.args))
        code.define(value, text)

    def check(self, value: ir.Value) -> None:
        code, test = self.code, value.args[0]
        is_bad = code.spell("not", test.type, code.operand(test))
        code.add(f"if (unlikely({is_bad})) {{ {self._failure(value)} }}", value.span)

    def indices(self, group: list[ir.Value]) -> None:
        """One branch for several index checks. Behind it they are told apart."""
        code, tests = self.code, list(map(self._is_out_of_bounds, group))
        any_test = " | ".join(f"({test})" for test in tests) if len(tests) > 1 else tests[0]
        with code.block(f"if (unlikely({any_test}))", group[0].span):
            for value, test in zip(group[:-1], tests, strict=False):
                code.add(f"if ({test}) {{ {self._failure(value)} }}", value.span)
            code.add(self._failure(group[-1]), group[-1].span)

    @property
    def _exit(self) -> str:
        return "failed" if self._exits == 1 else f"failed{self._exits}"

    def _listed(self, words: Iterable[str]) -> str:
        spell = self.code.spell
        return "".join(spell("reported word", ir.void, word, n=n) for n, word in enumerate(words))

    def _site(self, value: ir.Value) -> int:
        self.sites.append(value)
        return len(self.sites) - 1

    def _failure(self, value: ir.Value) -> str:
        first = int(value.op == "check")  # Its test is known to be false.
        moves = "".join(
            f"word{n} = {self.code.expressions.word(arg, is_cold=True)}; "
            for n, arg in enumerate(value.args[first:], first)
        )
        return f"site = {self._site(value)}; {moves}goto {self._exit};"

    def _is_out_of_bounds(self, value: ir.Value) -> str:
        code, cast, (position, extent) = self.code, self.code.expressions.cast, value.args[:2]
        is_short = code.held(position) is int32 and code.held(extent) is int32
        signed, unsigned = (int32, uint32) if is_short else (int64, uint64)
        text, length = code.operand(position, signed), code.operand(extent, signed)
        if position.lo < 0:
            wrapped, text = code.spell("wrap", signed, text, length), code.name(value)
            code.add(f"const {type_name(signed)} {text} = {wrapped};", value.span)
            code.texts[value] = cast(text, signed, code.held(value))
        else:
            code.texts[value] = code.operand(position, code.held(value))
        return code.spell(
            "le", unsigned, *(cast(side, signed, unsigned) for side in (length, text))
        )
