"""Control flow for a vector of threads.

Uniform flow stays branches. Under a divergent construct, lanes that jump are parked in their
target, and the code goes on with those that remain; when none do it *drains* to the next place
where some may wait.

Code under a guessed test is emitted twice. The fast version has all lanes on and takes every guess
for right. Until it first changes memory, a wrong guess just starts the general version instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from treadle.backends.native.fuel import Fuel, cost, is_brief
from treadle.backends.native.guessing import Guesser
from treadle.backends.native.lanes import Lanes
from treadle.backends.native.masks import ALL
from treadle.backends.native.ordering import Pins, checks_first, work_before_exit
from treadle.backends.native.variables import Variable
from treadle.compiler import ir

_CHANGES_STATE = frozenset({"store", "atomic", "print", "trace", "save", "export", "count"})
_MAX_VERSION_DEPTH = 3
_MAX_VERSIONED_SIZE = 1500


def _changes_state(statements: Sequence[ir.Statement]) -> bool:
    return ir.holds(statements, _CHANGES_STATE)


def _usual_arm(branch: ir.If) -> int:
    """The arm that most vectors probably take: one that stays, and the longer if both do."""
    then, orelse = ((branch in ir.escapes(arm), cost(arm)) for arm in branch.bodies)
    return 1 if orelse > then else 0


class Label:
    """A place that jumps go to, with the variables that they set."""

    def __init__(self, lanes: Lanes, phis: Sequence[ir.Value], is_divergent: bool) -> None:
        self.lanes = lanes
        self.name = lanes.fn.name("join")
        self.is_divergent = is_divergent
        variables = (Variable(lanes, phi) for phi in phis)
        self.slots = {variable: lanes.fn.slot(variable.name) for variable in variables}
        self.arrived = lanes.fn.slot(lanes.mask_name)
        self.drain = self.name if is_divergent else None
        """Where the code goes when the lanes now on have all jumped."""
        self.is_reached = False
        self.loses_lanes = False
        if is_divergent:
            for slot in (self.arrived, *self.slots.values()):
                slot.set("zeroinitializer")

    def arrive(self, values: Sequence[ir.Value]) -> None:
        lanes, mask = self.lanes, self.lanes.mask
        joins_others = self.is_divergent and mask != ALL
        for (variable, slot), value in zip(self.slots.items(), values, strict=True):
            operand = variable.operand(value)
            slot.set(variable.blended(operand, slot.get()) if joins_others else operand)
        if joins_others:
            mask = lanes.one.plain("or", lanes.mask_type, self.arrived.get(), mask)
        self.arrived.set(mask)
        self.is_reached = True

    def define_phis(self) -> None:
        for variable, slot in self.slots.items():
            variable.define(slot.get())


class Flow:
    def __init__(self, guesser: Guesser, fuel: Fuel, operation: Callable[[ir.Value], None]) -> None:
        self.guesser = guesser
        self.lanes = guesser.lanes
        self.fn = guesser.fn
        self.fuel = fuel
        self.operation = operation
        self.pins = Pins(self.lanes)
        self.divergent = self.lanes.guesses.exact.divergent
        self.ends: dict[ir.Construct, Label] = {}
        """Of the constructs that this code is inside, outermost first."""
        self.tops: dict[ir.Construct, Label] = {}
        self.versions = 0
        """How many fast versions this code is inside. General code counts as the limit."""

    def segment(self, segment: ir.Construct) -> str:
        """Emit a segment, and give the mask of the lanes that have not returned."""
        self.lanes.computed.clear()
        end = Label(self.lanes, (), is_divergent=True)
        self.inside(segment, end, partial(self.body, segment.bodies[0]))
        return end.arrived.get()

    def inside(self, construct: ir.Construct, end: Label, emit: Callable[[], None]) -> None:
        self.ends[construct] = end
        with self.fn.region():
            emit()
        del self.ends[construct]
        self.fn.start(end.name)

    def body(self, body: Sequence[ir.Statement]) -> None:
        body = checks_first(body, self.lanes) if self.is_fast else body
        for position, statement in enumerate(body):
            if isinstance(statement, ir.Value):
                self.operation(statement)
                self.pins.after(statement)
                if statement.op in _CHANGES_STATE:
                    self.guesser.checkpoint = None
            elif isinstance(statement, ir.Jump):
                self.jump(statement)
            elif not (self.is_guessed(statement) and ir.escapes([statement])):
                self.construct(statement, self.wants_versions([statement]))
            elif self.wants_versions(body[position:]):  # What follows a guard depends on it too.
                self.versioned(partial(self.body, body[position:]))
                return
            else:
                self.construct(statement, is_versioned=False)

    def is_guessed(self, statement: ir.Statement) -> bool:
        return isinstance(statement, ir.If) and statement.args[0] in self.lanes.guesses

    @property
    def is_fast(self) -> bool:
        return self.guesser.checkpoint is not None and self.lanes.mask == ALL

    def wants_versions(self, statements: Sequence[ir.Statement]) -> bool:
        if not self.is_guessed(statements[0]) or self.is_fast:
            return False
        size = sum(1 for _ in ir.walk(statements))
        return self.versions < _MAX_VERSION_DEPTH and size <= _MAX_VERSIONED_SIZE

    def versioned(self, emit: Callable[[], None]) -> None:
        fn, lanes, guesser = self.fn, self.lanes, self.guesser
        general, mask, depth = fn.name("general"), lanes.mask, self.versions
        with fn.region():
            fn.require(lanes.is_full(), general)
            lanes.mask, guesser.checkpoint, self.versions = ALL, general, depth + 1
            emit()
        fn.start(general)
        with fn.region():
            lanes.mask, guesser.checkpoint, self.versions = mask, None, _MAX_VERSION_DEPTH
            emit()
        self.versions = depth

    def construct(self, construct: ir.Construct, is_versioned: bool) -> None:
        fn, lanes = self.fn, self.lanes
        mask, checkpoint = lanes.mask, self.guesser.checkpoint
        end = Label(lanes, construct.results, construct in self.divergent)
        emit = partial(self.body, construct.bodies[0])
        if isinstance(construct, ir.Loop):
            emit = partial(self.loop, construct)
        elif isinstance(construct, ir.If):
            emit = partial(self.branch, construct, end)
        self.inside(construct, end, partial(self.versioned, emit) if is_versioned else emit)

        self.guesser.checkpoint = None if _changes_state([construct]) else checkpoint
        lanes.mask = end.arrived.get() if end.loses_lanes else mask
        if not end.is_reached:
            fn.goto(self.drain())
        elif end.is_divergent and end.loses_lanes:
            fn.require(lanes.is_any(lanes.mask), self.drain(), None)
        if end.is_reached:
            end.define_phis()

    def drain(self) -> str:
        return next(end.drain for end in reversed(self.ends.values()) if end.drain)

    def branch(self, branch: ir.If, end: Label) -> None:
        fn, test = self.fn, branch.args[0]
        labels = fn.name("then"), fn.name("else")
        if self.lanes.is_uniform(test):
            fn.branch(self.lanes.scalar(test), *labels)
            self.either_arm(branch, labels)
        elif self.is_guessed(branch) and self.is_fast:
            usual, rare = _usual_arm(branch), fn.name("rare")
            fn.branch(self.guesser.is_surely(test, not usual), labels[usual], rare, True)
            fn.start(rare)
            with fn.region():
                is_other = self.guesser.is_surely(test, bool(usual))
                fn.branch(is_other, labels[not usual], str(self.guesser.checkpoint))
            end.drain = None  # No lane waits for the other arm.
            self.either_arm(branch, labels)
            end.drain = end.name
        else:
            self.both_arms(branch, end, labels[1])

    def either_arm(self, branch: ir.If, labels: tuple[str, str]) -> None:
        on_entry = self.lanes.mask, self.guesser.checkpoint
        for label, arm in zip(labels, branch.bodies, strict=True):
            self.fn.start(label)
            self.lanes.mask, self.guesser.checkpoint = on_entry
            with self.fn.region():
                self.body(arm)

    def both_arms(self, branch: ir.If, end: Label, between: str) -> None:
        fn, lanes, checkpoint = self.fn, self.lanes, self.guesser.checkpoint
        bits = lanes.bits(branch.args[0])
        masks = lanes.masked(bits), lanes.masked(bits, is_inverted=True)
        for arm, mask, drain in zip(branch.bodies, masks, (between, end.name), strict=True):
            with fn.region():
                if len(arm) > 1 or branch.results or ir.escapes(arm) != {branch}:
                    fn.require(lanes.is_any(mask), drain, None)
                lanes.mask, self.guesser.checkpoint, end.drain = mask, checkpoint, drain
                self.body(arm)
            if drain == between:
                fn.start(between)
                checkpoint = None if _changes_state(arm) else checkpoint

    def loop(self, loop: ir.Loop) -> None:
        inside = set(ir.walk(loop.bodies[0]))
        # To start again from outside the loop would repeat its stores, or much of its work.
        if _changes_state([loop]) or any(map(self.is_guessed, inside)):
            self.guesser.checkpoint = None
        top = self.tops[loop] = Label(self.lanes, loop.params, is_divergent=False)
        top.arrive(loop.args)
        self.fn.goto(top.name)
        self.fn.start(top.name)
        if any(ir.escapes([construct]) - inside for construct in inside & self.divergent):
            self.lanes.mask = top.arrived.get()
        top.define_phis()
        work, rest = work_before_exit(loop) if loop in self.divergent else ([], loop.bodies[0])
        if work:
            self.body(work)
            self.pins.keep([value for value in rest[-1].args if value in work])
        self.body(rest)

    def jump(self, jump: ir.Jump) -> None:
        if isinstance(jump, ir.Repeat):
            top = self.tops[jump.target]
            top.arrive(jump.args)
            self.fuel.burn(cost(jump.target.bodies[0]), top.name, not is_brief(jump.target))
            return
        passed = list(self.ends.values())
        if target := self.ends.get(jump.target):  # A thread that ends arrives nowhere.
            target.arrive(jump.args)
            passed = passed[passed.index(target) + 1 :]
        while passed and not passed[-1].drain:  # No lane waits there, so it is simply left.
            passed.pop()
        for end in passed:
            end.loses_lanes = True
        self.fn.goto(target.drain or target.name if target and not passed else self.drain())
