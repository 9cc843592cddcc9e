"""Splits a kernel at its barriers, which must be in flow that is uniform over the block.

What lies between two barriers is a *segment*, run for one vector of threads after another. The
constructs around barriers run once for the block, as scalar code. A value that a later segment
needs is computed again there if it is index arithmetic, and otherwise waits in the block's frame.
"""

from __future__ import annotations

from treadle.backends.native.guesses import Guesses, is_arithmetic
from treadle.compiler import ir
from treadle.compiler.uniformity import Uniformity

_SHORT = 20


class Segment(ir.Scope):
    """Its body may also hold four operations of its own, whose `attr` is a value of the kernel.

    "save" stores its operand in the frame as that value, and "restore" loads it. "export" hands it
    to the block's own code. "count" adds to it the lanes in which its operand is true.
    """

    __slots__ = ("present",)

    def __init__(self) -> None:
        super().__init__()
        self.present: set[ir.Value] = set()
        """The values from outside the block's own code that it defines or has at hand."""

    @property
    def is_short_step(self) -> bool:
        """Whether it is a little work in shared memory alone."""
        statements = list(ir.walk(self.bodies[0]))
        return len(statements) <= _SHORT and all(
            value.op in ir.PURE or (value.op in ("load", "store") and value.attr.space == "shared")
            for value in ir.operations(self.bodies[0])
        )

    def thread_bound(self, axis: int) -> ir.Value | None:
        """If all of it is under `if threadIdx.x < n`, that n: no later thread has work to do."""
        effects = (s for s in self.bodies[0] if not ir.is_pure(s))
        work = [s for s in effects if not (isinstance(s, ir.Value) and s.op == "restore")]
        if len(work) != 2 or not isinstance(branch := work[0], ir.If):
            return None
        if ir.escapes([branch]) or not isinstance(work[1], ir.Leave):
            return None
        test, is_plain = branch.args[0], len(branch.bodies[1]) == 1
        if not is_plain or test.op not in ("lt", "eq") or test.args[1] in self.present:
            return None
        thread, bound = test.args
        if (thread.op, thread.attr) != ("thread_idx", axis):
            return None
        if test.op == "eq":
            return ir.constant(bound.type, max(1, bound.attr + 1)) if bound.is_constant else None
        return bound


def split(program: ir.Program, guesses: Guesses) -> tuple[ir.Body, Uniformity]:
    """The block's own code, in which segments stand for the threads' work."""
    splitter = _Splitter(program, guesses)
    return splitter.block_code(program.root.bodies[0]), splitter.block


class _Splitter:
    def __init__(self, program: ir.Program, guesses: Guesses) -> None:
        self.root = program.root
        self.guesses = guesses
        self.block = Uniformity(program)
        self.outer: set[ir.Construct] = set()
        self.home: dict[ir.Value, Segment | None] = {}
        """Where each value that is not the block's own is defined. None if by jumps."""
        self.kept: set[tuple[str, ir.Value]] = set()

    def is_block_level(self, statement: ir.Statement) -> bool:
        return any(
            (isinstance(inner, ir.Value) and inner.op in ir.BARRIERS)
            or (isinstance(inner, ir.Jump) and inner.target in self.outer)
            for inner in ir.walk([statement])
        )

    def block_code(self, body: ir.Body) -> ir.Body:
        code: ir.Body = []
        pending: ir.Body = []
        for statement in body:
            if self.is_block_level(statement):
                moves = self.hand_over(statement)
                if pending or not self.hand_over_early(statement, moves, code):
                    code += self.segment([*pending, *moves], falls_through=True)
                code.append(self.block_statement(statement))
                pending = []
            elif isinstance(statement, ir.Value) and self.is_hoistable(statement):
                code.append(statement)
            else:
                pending.append(statement)
                self.home.update(dict.fromkeys(_defined_by(statement)))
        return code + self.segment(pending, falls_through=False)

    def is_hoistable(self, value: ir.Value) -> bool:
        is_uniform = value.op in ir.PURE and self.block.stride(value) == 0
        return is_uniform and not any(arg in self.home for arg in value.args)

    def hand_over(self, statement: ir.Statement) -> list[ir.Value]:
        """What each thread must do just before a statement of the block."""
        if isinstance(statement, ir.Value):
            return [ir.Value("count", ir.void, (vote,), statement) for vote in statement.args]
        moves = zip(_phis_set_by(statement), statement.args, strict=False)
        varying = ((phi, arg) for phi, arg in moves if self.block.stride(phi) != 0)
        return [ir.Value("save", ir.void, (arg,), phi) for phi, arg in varying]

    def hand_over_early(self, jump: ir.Statement, saves: list[ir.Value], code: ir.Body) -> bool:
        """Save a loop's variables where they are computed, if nothing later needs the old ones.
        That spares a segment which would only copy them. Tell whether it was done."""
        homes = [self.home.get(save.args[0]) for save in saves]
        if not isinstance(jump, ir.Repeat) or not all(home in code for home in homes):
            return False
        segments = [statement for statement in ir.walk(code) if isinstance(statement, Segment)]
        places = [segments.index(home) for home in homes if home]
        for save, place in zip(saves, places, strict=True):
            if any(save.attr in later.present for later in segments[place + 1 :]):
                return False
        for save, place in zip(saves, places, strict=True):
            segments[place].bodies[0].insert(-1, save)
        return True

    def block_statement(self, statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Value):
            return statement
        for place, arg in zip(
            _phis_set_by(statement) or statement.args, statement.args, strict=True
        ):
            if self.block.stride(place) == 0:
                self.keep("export", arg)
        if isinstance(statement, ir.Construct):
            self.outer.add(statement)
            phis = (*statement.results, *_phis_set_by(statement))
            self.home.update({phi: None for phi in phis if self.block.stride(phi) != 0})
            statement.bodies = tuple(map(self.block_code, statement.bodies))
        return statement

    def segment(self, statements: ir.Body, falls_through: bool) -> ir.Body:
        if not statements or isinstance(statements[0], ir.Leave):
            return statements
        segment = Segment()
        body = segment.bodies[0]
        defined = (value for statement in statements for value in _defined_by(statement))
        segment.present.update(value for value in defined if value in self.home)
        self.home.update(dict.fromkeys(segment.present, segment))
        for statement in ir.walk(statements):
            for arg in statement.args:
                self.provide(segment, arg)
        body += statements
        if falls_through:
            body.append(ir.Leave(segment))
        return [segment]

    def provide(self, segment: Segment, value: ir.Value) -> None:
        """Make a value of an earlier segment available at the start of this one."""
        if value not in self.home or value in segment.present:
            return
        segment.present.add(value)
        if is_arithmetic(value) and self.guesses.stride(value) is not None:
            for arg in value.args:
                self.provide(segment, arg)
            segment.bodies[0].append(value)
        else:  # Even from one address, vectors may have loaded different things.
            self.keep("save", value)
            segment.bodies[0].append(ir.Value("restore", ir.void, (), value))

    def keep(self, how: str, value: ir.Value) -> None:
        """Have the segment that defines a value save or export it."""
        if (how, value) not in self.kept and (segment := self.home.get(value)):
            self.kept.add((how, value))
            segment.bodies[0].insert(-1, ir.Value(how, ir.void, (value,), value))


def _defined_by(statement: ir.Statement) -> tuple[ir.Value, ...]:
    if isinstance(statement, ir.Construct):
        return statement.results
    return (statement,) if isinstance(statement, ir.Value) else ()


def _phis_set_by(statement: ir.Construct | ir.Jump) -> tuple[ir.Value, ...]:
    return statement.phis if isinstance(statement, ir.Jump) else statement.params
