"""Makes a program log its `events`. This comes before the passes, which merge and drop some."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import reduce
from typing import NamedTuple

from treadle.backends.native.guesses import Guesses
from treadle.compiler import ir
from treadle.compiler.builder import Builder
from treadle.compiler.passes.copying import copied
from treadle.compiler.passes.dead_code import remove_dead_code
from treadle.compiler.passes.waiting import has_divergent_barrier
from treadle.compiler.types import int64, sized
from treadle.compiler.uniformity import Uniformity
from treadle.errors import UnsupportedError
from treadle.tools.sanitizer import events, poison
from treadle.tools.sanitizer.phases import quiet_accesses
from treadle.tools.sanitizer.privacy import owning_axes

_ACCESSES = "load", "store", "atomic"
_DEPARTURES = {
    "barrier": events.BLOCK_BARRIER,
    "barrier_count": events.BLOCK_BARRIER,
    "cluster_barrier": events.CLUSTER_BARRIER,
    "grid_barrier": events.GRID_BARRIER,
}
_POLLING = {("load", "cv"), ("store", "cg"), ("store", "wt")}
"""These reach the memory that all blocks see, and so can be used as atomics are."""


class Use(NamedTuple):
    """How a program may use an array."""

    granule: int = 8
    """No access starts or ends between two multiples of this."""
    kinds: int = 0
    """The union of its accesses' kinds."""

    @staticmethod
    def of_all(uses: Iterable[Use]) -> Use:
        granules, kinds = zip(*uses, strict=True)
        return Use(min(granules), reduce(operator.or_, kinds))


class Instrumented(NamedTuple):
    program: ir.Program
    """It also takes the log's address, and the `bits_of` the arguments that are watched."""
    sites: list[ir.Value]
    """The operations that log. Their numbers start from 1."""
    arrays: list[ir.Value]
    """By their numbers: a parameter or an "allocate"."""
    uses: list[Use]
    owners: list[frozenset[int] | None]
    """The `owning_axes` of each array."""
    is_optional: bool
    """Whether it logs nothing while no argument is watched."""


def bits_of(arrays: Iterable[int]) -> int:
    return sum({1 << number % 63 for number in arrays})


def memory_of(array: ir.Value) -> ir.Allocation | None:
    """The memory of an "allocate". All arrays that are sized at launch have the same, None."""
    allocation: ir.Allocation = array.attr
    return None if allocation.size is None else allocation


def instrument(program: ir.Program) -> Instrumented:
    program = copied(program)
    remove_dead_code(program)
    return _Instrumenter(program).run()


class _Instrumenter:
    def __init__(self, program: ir.Program) -> None:
        self.program = program
        self.log = ir.Value("param", ir.address, attr="log")
        self.watched = ir.Value("param", int64, attr="watched")
        self.out = Builder([])
        self.sites: list[ir.Value] = []
        self.optional: set[ir.Value] = set()
        """The sites that log only if their array is watched."""
        self.used = {arg for user in ir.walk([program.root]) for arg in user.args}
        self.strides = Guesses(program, 0, ir.WARP_SIZE)
        self.sources = ir.phi_sources([program.root])
        operations = list(ir.operations([program.root]))
        swaps = (op for op in operations if op.op == "atomic" and op.attr.kind == "cas")
        self.guesses = {load for swap in swaps for load in self.guesses_of(swap)}
        allocations = {op.attr: op for op in operations if op.op == "allocate"}
        self.arrays = [*(p for p in program.params if p.type is ir.address), *allocations.values()]
        if len(self.arrays) > events.MAX_ARRAYS:
            raise UnsupportedError(f"the sanitizer takes at most {events.MAX_ARRAYS} arrays")
        self.numbers = {_identity(array): n for n, array in enumerate(self.arrays)}
        self.uses: dict[int, Use] = defaultdict(Use)
        self.places: dict[ir.Value, ir.Value] = {}
        """The twin of each address, which says what array it is."""
        self.may_part = has_divergent_barrier(program)
        self.quiet = quiet_accesses(program, self.memories_at)
        has_masks = any(op.op in ir.WARP and op.args for op in operations)
        may_return = program.root in Uniformity(program).divergent
        self.moves_as_one = not (self.may_part or has_masks or may_return)
        """Whether the first thread of a block can log its barriers for all."""
        accesses: list[list[ir.Value]] = [[] for _ in self.arrays]
        for access in (op for op in operations if op.op in _ACCESSES):
            for number in self.arrays_at(access.args[0]):
                accesses[number].append(access)
        # Any access shows that a lane has passed by a call whose mask names it.
        self.owners = [None if has_masks else owning_axes(each) for each in accesses]

    def run(self) -> Instrumented:
        body = self.program.root.bodies[0]
        self.rewrite(body)
        filled = {number for access in self.quiet for number in self.arrays_at(access.args[0])}
        body[:0] = poison.filling([self.arrays[number].attr for number in sorted(filled)])
        program = self.program._replace(params=(*self.program.params, self.log, self.watched))
        uses = [self.uses[n] for n in range(len(self.arrays))]
        is_optional = self.optional.issuperset(self.sites)
        return Instrumented(program, self.sites, self.arrays, uses, self.owners, is_optional)

    def rewrite(self, body: ir.Body) -> None:
        statements, body[:] = body[:], []
        with self.out.inside(body):
            for statement in statements:
                if isinstance(statement, ir.Value):
                    self.out.span = statement.span
                    self.operation(statement)
                    continue
                if not isinstance(statement, ir.If):
                    statement.args = self.with_places(statement.args)
                if isinstance(statement, ir.Construct):
                    statement.params = self.with_places(statement.params)
                    statement.results = self.with_places(statement.results)
                body.append(statement)
                for arm in statement.bodies:
                    self.rewrite(arm)

    def with_places(self, values: tuple[ir.Value, ...]) -> tuple[ir.Value, ...]:
        return (*values, *(self.place(value) for value in values if value.type is ir.address))

    def place(self, address: ir.Value) -> ir.Value:
        if address.op in ("param", "allocate"):
            number = self.numbers[_identity(address)]
            return ir.constant(int64, number << events.ARRAY_SHIFT | events.ORIGIN)
        return self.places.setdefault(address, ir.phi(int64))

    def operation(self, value: ir.Value) -> None:
        out, op = self.out, value.op
        if op in _ACCESSES:
            self.access(value)
            return
        if (op in _DEPARTURES and self.may_part) or op == "syncwarp":
            self.trace(value, events.WARP_ARRIVAL if op == "syncwarp" else events.ARRIVAL)
        out.body.append(value)
        if op in _DEPARTURES and self.moves_as_one:
            with out.when(out.apply("eq", poison.thread_rank(out), ir.ZERO)):
                self.trace(value, _DEPARTURES[op])
        elif op in _DEPARTURES:
            self.trace(value, _DEPARTURES[op])
        elif op in ir.WARP and value.args:
            kind = events.WARP_BARRIER if op == "syncwarp" else events.EXCHANGE
            self.trace(value, kind, out.convert(value.args[0], int64))
        elif op == "fence":
            self.trace(value, events.BLOCK_FENCE if value.attr == "block" else events.DEVICE_FENCE)
        elif op == "select" and value.type is ir.address:
            self.places[value] = out.apply(op, value.args[0], *map(self.place, value.args[1:]))
        elif op == "map_shared":
            array, rank = value.args
            step = ir.constant(int64, 1 << events.OWNER_SHIFT)
            owner = out.apply("mul", out.apply("add", rank, ir.ONE), step)
            self.places[value] = out.apply("add", self.place(array), owner)

    def access(self, value: ir.Value) -> None:
        out, (base, offset, *operands) = self.out, value.args
        size = (operands[0] if operands else value).type.itemsize
        kind, numbers = self.kind_of(value), self.arrays_at(base)
        use = Use(size if value.attr.is_aligned else 1, kind)
        for number in numbers:
            self.uses[number] = Use.of_all((self.uses[number], use))
        is_global = value.attr.space == "global"
        tag = events.IS_GLOBAL * is_global | size.bit_length() - 1 << events.SIZE_SHIFT | kind
        # Threads may all write one value. The first flag compares with earlier writes, and the
        # second with the other lanes.
        compares = kind == events.WRITES and value.attr.space != "local"
        flags = [self.holds_already(value)] if compares else []
        found = self.peek(value) if value in self.quiet and value.op == "atomic" else value
        out.body.append(value)
        if value in self.quiet:
            memories = [self.arrays[number].attr for number in numbers]
            is_wanted = poison.may_be_faulty(out, offset, self.as_bits(found), memories)
        else:
            is_wanted = self.is_watched(value, kind, numbers)
        with out.when(is_wanted) if is_wanted is not ir.TRUE else nullcontext():
            flags += [self.holds_already(value)] if compares else []
            self.trace(value, tag, out.apply("add", self.place(base), offset), *flags)

    def is_watched(self, access: ir.Value, kind: int, numbers: list[int]) -> ir.Value:
        out, is_private = self.out, all(self.owners[number] is not None for number in numbers)
        if access.attr.space != "global" or not (kind == events.READS or is_private):
            return ir.TRUE
        self.optional.add(access)
        bits = out.apply("and", self.watched, ir.constant(int64, bits_of(numbers)))
        return out.apply("ne", bits, ir.ZERO)

    def kind_of(self, access: ir.Value) -> int:
        observes = events.OBSERVES if access in self.used else 0
        if access.op == "atomic":
            is_blind = access.attr.kind == "exch" and not observes
            return events.IS_ATOMIC | events.WRITES | observes | (0 if is_blind else events.READS)
        plain = events.READS if access.op == "load" else events.WRITES
        if (access.op, access.attr.kind) in _POLLING:
            return events.IS_ATOMIC | plain | observes
        return events.IS_ATOMIC | plain if access in self.guesses else plain

    def guesses_of(self, cas: ir.Value) -> list[ir.Value]:
        """A loop around a compare-and-swap starts from a plain read, which may be stale."""
        base, _, expected, _ = cas.args
        origins = self.origins(expected, lambda v: v.op in ("phi", "convert", "bitcast"))
        return [value for value in origins if value.op == "load" and value.args[0] is base]

    def holds_already(self, store: ir.Value) -> ir.Value:
        return self.out.apply("eq", self.peek(store), self.as_bits(store.args[2]))

    def peek(self, write: ir.Value) -> ir.Value:
        """The bits where a write goes. A volatile load is a loop, less code than a gather."""
        base, offset, item, *_ = write.args
        is_regular = self.strides.stride(offset) in (0, item.type.itemsize)
        access = write.attr._replace(kind="" if is_regular else "cv")
        return self.out.emit("load", sized("u", item.type.bits), base, offset, attr=access)

    def as_bits(self, item: ir.Value) -> ir.Value:
        bits = sized("u", item.type.bits)
        return item if item.type is bits else self.out.emit("bitcast", bits, item)

    def origins(self, value: ir.Value, is_copy: Callable[[ir.Value], bool]) -> list[ir.Value]:
        """A value, and all that reach it through copies."""
        found = {value: None}
        for copy in filter(is_copy, pending := [value]):
            sources = self.sources.get(copy, copy.args)
            pending += (fresh := dict.fromkeys(s for s in sources if s not in found))
            found |= fresh
        return pending

    def arrays_at(self, address: ir.Value) -> list[int]:
        """The numbers of the arrays that an address may be the start of."""
        origins = self.origins(address, lambda value: value.type is ir.address)
        starts = (v for v in origins if v.type is ir.address and v.op in ("param", "allocate"))
        return [self.numbers[_identity(start)] for start in starts]

    def memories_at(self, shared: ir.Value) -> list[ir.Allocation | None]:
        return [memory_of(self.arrays[number]) for number in self.arrays_at(shared)]

    def trace(
        self, site: ir.Value, kind: int, number: ir.Value = ir.ZERO, *flags: ir.Value
    ) -> None:
        if site not in self.sites[-1:]:
            self.sites.append(site)
        tag = len(self.sites) << events.SITE_SHIFT | kind
        self.out.emit("trace", ir.void, self.log, number, *flags, attr=tag)


def _identity(array: ir.Value) -> object:
    return array.attr if array.op == "allocate" else array
