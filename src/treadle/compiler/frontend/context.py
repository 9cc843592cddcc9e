"""The state of one translation, which the front end's parts and the macros of `lang` share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable

from treadle.compiler import ir
from treadle.compiler.builder import Builder
from treadle.compiler.frontend import messages, numbers
from treadle.compiler.frontend.builtin import builtin_named
from treadle.compiler.frontend.functions import Options
from treadle.compiler.frontend.inputs import Inputs
from treadle.compiler.frontend.values import Value
from treadle.errors import CompileError

MAX_NODES = 200_000
"""How many statements and expressions a kernel may come to, with its calls and tuples unrolled."""
MAX_NESTING = 500
"""How deep statements and expressions may nest, through calls. An `elif` or a term is a level."""


class Unreachable(Exception):
    """The expression being translated never gives a value: a call in it always raises."""


class Context(ABC):
    def __init__(
        self, inputs: Inputs, primitives: frozenset[str], prunes_on_captures: bool
    ) -> None:
        self.root = ir.Scope()
        self.out = Builder(self.root.bodies[0])
        self.inputs = inputs
        self.primitives = primitives
        self.prunes_on_captures = prunes_on_captures
        self.options = Options(boundscheck=True)
        self.call_site: Hashable = None
        self.allocations: dict[Hashable, ir.Allocation] = {}
        self.nodes = 0
        self.nesting = 0

    @abstractmethod
    def call(self, callee: Value, /, *args: Value, **keywords: Value) -> Value:
        """Inline a call."""

    def call_builtin(self, name: str, *args: Value) -> Value:
        return self.call(builtin_named(name), *args)

    @property
    def checks_bounds(self) -> bool:
        return bool(self.options.boundscheck)

    def enter_node(self) -> None:
        self.nodes += 1
        self.nesting += 1
        if self.nodes > MAX_NODES:
            hint = "every call is inlined, and a loop over a tuple is unrolled"
            raise CompileError(f"the kernel has over {MAX_NODES:,} expressions", hint=hint)
        if self.nesting > MAX_NESTING:
            hint = "split long expressions and elif chains into several statements"
            raise CompileError(f"the kernel nests over {MAX_NESTING} levels deep", hint=hint)

    def known(self, value: ir.Value) -> ir.Value | None:
        """The constant that a branch's test is, if only one arm should be compiled."""
        if self.prunes_on_captures:
            return self.inputs.constant(value)
        return value if value.is_constant else None

    def constant(self, value: Value, role: str, limit: int | None = None) -> int:
        """An integer that must be known at compile time."""
        found = self.inputs.constant(numbers.integer(self.out, value, role))
        if not found:
            hint = "use a literal, or a global or closure variable"
            raise CompileError(f"{role} must be known when the kernel is compiled", hint=hint)
        if limit is not None and found.attr > limit:
            raise CompileError(f"{role} is {found.attr}, over the limit of {limit}")
        return int(found.attr)

    def check(self, test: ir.Value, exception: type[BaseException], *message: Value) -> None:
        """Make the threads in which `test` is false fail."""
        if not (test.is_constant and test.attr):
            messages.emit(self.out, "check", exception, [test], message)
