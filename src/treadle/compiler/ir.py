"""The intermediate representation: typed scalars in SSA form, under structured control flow.

    body      = statement*, ending in a jump or in a construct that is never left
    statement = Value                                    an operation, which is also its result
              | If(test, then, orelse) -> results
              | Scope(body) -> results
              | Loop(params = initial values, body) -> results
              | Leave(construct, values)                 to just after any enclosing construct
              | Repeat(loop, values)                     only as the last statement of its loop

A value is visible from its definition to the end of its body. Tuples, complex numbers, records
and arrays exist only in the front end, and every call is inlined. All operations are total: none
traps or is undefined, whatever its operands. A thread ends by leaving the program's root scope.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from treadle.compiler.types import ScalarType, boolean, int64
from treadle.errors import Span, TreadleError

WARP_SIZE = 32
MAX_EXTENT = 1 << 60
"""No array is longer along any axis, so index arithmetic has room before it wraps."""

address = ScalarType("uint64")
"""The type of the start of an array. Memory is reached as an address plus a byte offset."""
address.name = "address"


def _operations(**groups: str) -> dict[str, str]:
    """Each operation's operands: T has the result's type, U any one type, B is bool, I is int64,
    A is an address, M is a uint32 lane mask, and * is any number of anything."""
    return {
        name: operands.strip("_") for operands, names in groups.items() for name in names.split()
    }


PURE = _operations(
    # Indices and sizes carry an axis; `allocate` carries an Allocation.
    _="thread_idx block_idx block_dim grid_dim global_idx cluster_dim "
    "allocate dynamic_shared_bytes",
    T="neg not fabs sqrt floor ceil trunc rint popc clz brev",
    TT="add sub mul div floordiv mod and or xor shl shr min max copysign",
    TTT="fma",
    U="convert bitcast",
    UU="eq ne lt le",
    BTT="select",
    II="wrap",  # A negative index counts from the extent.
    AII="item",  # An address plus bytes plus items, for the access that follows. Only C has it.
    AI="map_shared",  # The same shared array in the cluster's block of a rank, which is in bounds.
) | {"call": "*"}  # A function of the target's math library, by name.

INEXACT = frozenset({"add", "sub", "mul", "div", "fma", "sqrt"})
"""The float operations that a back end may reorder and approximate if they carry "fast"."""

WARP = _operations(_="active_lanes", M="syncwarp", MB="ballot", MU="match", MTI="shuffle")
BARRIERS = _operations(_="barrier cluster_barrier grid_barrier", B="barrier_count")
"""Each waits for the threads, of a block or cluster or grid, that have not returned."""
EFFECTS = {
    **WARP,
    **BARRIERS,
    **_operations(_="fence", U="pause", AI="load", AIU="store"),
    "prefetch": "AI",  # Carries an Access.
    "copy": "AIA",  # Between memory and a local array, where "copy" is a primitive. Carries a Copy.
    "atomic": "AIT*",
    "index": "II*",  # `wrap`, but the thread fails if it is out of bounds. Carries a Report.
    "check": "B*",  # The thread fails unless the test holds. Carries a Report.
    "print": "*",
    "trace": "AI*",  # Logs a number and no flags or two, for the sanitizer. Carries a tag.
}
OPERANDS = PURE | EFFECTS


class Allocation(NamedTuple):
    """A shared or local array. Shared memory that is sized at launch has no size."""

    space: str
    size: int | None
    alignment: int
    number: int
    shape: tuple[int, ...] = ()
    itemsize: int = 1


class Access(NamedTuple):
    """How a load, store or atomic reaches memory."""

    space: str
    """"global", "shared", "local", or "cluster" for an address from `map_shared`."""
    is_aligned: bool = True
    kind: str = ""
    """An atomic's operation, or the cache hint of a load or store."""


class Copy(NamedTuple):
    """Bytes that move in as few accesses as their address allows."""

    direction: str
    """"in" to the local array, or "out" of it."""
    size: int
    widest: int
    """The bytes of an access, if the address is aligned to that."""
    narrowest: int


class Report(NamedTuple):
    """What the host makes of the values that a thread prints or fails with."""

    exception: type[BaseException] | None
    pieces: tuple[str | tuple[int, str], ...]
    """Text, and between it the position of an operand with its format specification."""


DEADLOCK = Report(
    TreadleError,
    ("deadlock: threads wait for each other at different warp operations or kinds of barrier",),
)
"""The one report that the compiler adds by itself."""


class Value:
    """An operation and its result. Constants, parameters and phis are in no body.

    `lo` and `hi` bound an integer or a bool, in every thread that computes it.
    """

    __slots__ = ("args", "attr", "hi", "lo", "op", "span", "type")
    bodies = ()

    def __init__(
        self,
        op: str,
        type_: ScalarType,
        args: tuple[Value, ...] = (),
        attr: Any = None,
        span: Span | None = None,
    ) -> None:
        self.op = op
        self.type = type_
        self.args = args
        self.attr = attr
        self.span = span
        self.lo, self.hi = type_.min, type_.max

    @property
    def is_constant(self) -> bool:
        return self.op == "const"

    def within(self, lo: int, hi: int) -> Value:
        self.lo, self.hi = lo, hi
        return self


def constant(type_: ScalarType, number: float) -> Value:
    """A constant, which must be exact in its type."""
    if type_.kind == "f":
        return Value("const", type_, attr=float(number))
    return Value("const", type_, attr=int(number)).within(int(number), int(number))


def bits_of(value: Value) -> int:
    """The bit pattern of a constant."""
    if value.type.kind == "f":
        return int(value.type(value.attr).view(f"u{value.type.itemsize}"))
    return int(value.attr) % (1 << value.type.bits)


def phi(type_: ScalarType) -> Value:
    """A construct's result or a loop's parameter: it takes its value from jumps."""
    return Value("phi", type_)


class Construct:
    __slots__ = ("args", "bodies", "params", "results", "span")

    def __init__(self, args: tuple[Value, ...], arms: int, span: Span | None) -> None:
        self.args = args
        self.bodies: tuple[Body, ...] = tuple([] for _ in range(arms))
        self.params: tuple[Value, ...] = ()
        """Only a loop has any."""
        self.results: tuple[Value, ...] = ()
        self.span = span


class If(Construct):
    __slots__ = ()

    def __init__(self, test: Value, span: Span | None = None) -> None:
        super().__init__((test,), 2, span)


class Scope(Construct):
    __slots__ = ()

    def __init__(self, span: Span | None = None) -> None:
        super().__init__((), 1, span)


class Loop(Construct):
    """With a `step`, the first parameter is a counter that moves by it and never wraps."""

    __slots__ = ("step",)

    def __init__(self, initial: Sequence[Value], span: Span | None = None) -> None:
        super().__init__(tuple(initial), 1, span)
        self.params = tuple(phi(value.type) for value in initial)
        self.step: Value | None = None


class Jump:
    __slots__ = ("args", "target")
    bodies = ()

    def __init__(self, target: Construct, args: Iterable[Value] = ()) -> None:
        self.target = target
        self.args = tuple(args)

    @property
    def phis(self) -> tuple[Value, ...]:
        """The values that this jump's arguments become."""
        return self.target.results


class Leave(Jump):
    __slots__ = ()


class Repeat(Jump):
    __slots__ = ()
    target: Loop

    @property
    def phis(self) -> tuple[Value, ...]:
        return self.target.params


Statement: TypeAlias = Value | Construct | Jump
Body: TypeAlias = list[Statement]


class ArrayParams(NamedTuple):
    """The parameters that make one array."""

    base: Value
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]
    itemsize: int


class Program(NamedTuple):
    """A kernel. Each parameter is passed as one 8-byte word."""

    name: str
    params: tuple[Value, ...]
    root: Scope
    block: tuple[int, int, int] = (0, 0, 0)
    """The block shape that it is specialised for."""
    cluster: tuple[int, int, int] = (1, 1, 1)
    """The same of a cluster, in blocks."""
    is_cooperative: bool = False
    """Whether all blocks must run at once: the launch asks for it, or there is a grid barrier."""
    arrays: tuple[ArrayParams, ...] = ()


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, nested ones too, in program order."""
    stack = [iter(body)]
    while stack:
        for statement in stack[-1]:
            yield statement
            if statement.bodies:
                stack.extend(map(iter, reversed(statement.bodies)))
                break
        else:
            stack.pop()


def operations(body: Iterable[Statement]) -> Iterator[Value]:
    return (statement for statement in walk(body) if isinstance(statement, Value))


def loops(body: Iterable[Statement]) -> Iterator[Loop]:
    return (statement for statement in walk(body) if isinstance(statement, Loop))


def holds(body: Iterable[Statement], ops: Container[str]) -> bool:
    """Whether any of these operations is among the statements, at any depth."""
    return any(value.op in ops for value in operations(body))


def is_pure(statement: Statement) -> bool:
    return isinstance(statement, Value) and statement.op in PURE


def ends_body(statement: Statement) -> bool:
    """Whether nothing after this statement can run."""
    if isinstance(statement, Construct):
        jumps = (jump for jump in walk([statement]) if isinstance(jump, Leave))
        return all(jump.target is not statement for jump in jumps)
    return isinstance(statement, Jump)


def escapes(body: Iterable[Statement]) -> set[Construct]:
    """The constructs outside these statements that they jump to."""
    inside = list(walk(body))
    return {jump.target for jump in inside if isinstance(jump, Jump)}.difference(inside)


def phi_sources(body: Iterable[Statement]) -> dict[Value, list[Value]]:
    """For each phi, the values that it may take."""
    sources: dict[Value, list[Value]] = {}
    for statement in walk(body):
        if isinstance(statement, Jump | Loop):
            phis = statement.params if isinstance(statement, Loop) else statement.phis
            for target, value in zip(phis, statement.args, strict=True):
                sources.setdefault(target, []).append(value)
    return sources


def allocations(program: Program, space: str) -> dict[Allocation, int]:
    """The byte offset of each array in a memory space. Those sized at launch come last."""
    found = {op.attr for op in operations([program.root]) if op.op == "allocate"}
    offsets, end = {}, 0
    for array in sorted(found, key=lambda array: (array.size is None, array.number)):
        if array.space == space:
            alignment = 128 if array.size is None else array.alignment
            offsets[array] = end = -(-end // alignment) * alignment
            end += array.size or 0
    return offsets


def static_bytes(program: Program, space: str) -> int:
    """How much of a memory space the program takes, before any that is sized at launch."""
    ends = (offset + (array.size or 0) for array, offset in allocations(program, space).items())
    return max(ends, default=0)


void = ScalarType("bool")
"""The type of an operation that has no result."""
void.name = "void"
TRUE, FALSE = constant(boolean, 1), constant(boolean, 0)
ZERO, ONE = constant(int64, 0), constant(int64, 1)
