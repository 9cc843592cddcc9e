"""The one form of a graph, which capture and explicit calls both build: numbered nodes and edges.

Nothing here refers back to what holds it, so a dropped graph lets go of its memory at once.
"""

from __future__ import annotations

import heapq
import itertools
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn
from weakref import WeakValueDictionary

from treadle.backends.graphs import Action, Condition
from treadle.core.typing import GraphNodeType
from treadle.errors import GraphError

if TYPE_CHECKING:
    from treadle.backends.interface import Marker
    from treadle.core.device import Device

MAX_DEPTH = 64
"""How deep branches and embedded graphs may nest."""

_numbers = itertools.count()


class Operation(NamedTuple):
    """What a node does."""

    type: GraphNodeType
    action: Action = None
    """A branch's has no bodies yet."""
    owners: object = None
    subject: Any = None
    """What its node tells the user about: a kernel and its arguments, an event, an allocation."""
    bodies: tuple[Model, ...] = ()
    is_enabled: bool = True


class Turn:
    """The use of a family's conditions and memory, which all its copies share."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.end: Marker | None = None


class Family:
    """What a graph shares with the bodies of its conditional nodes."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.conditions: list[Condition] = []
        self.kept: dict[int, object] = {}
        """Memory that nodes may know only by its address, by its `id`."""
        self.turn = Turn()


class Model:
    def __init__(self, family: Family, depth: int = 0, is_body: bool = False) -> None:
        if depth > MAX_DEPTH:
            raise GraphError(f"graphs are nested over {MAX_DEPTH} levels deep")
        self.family = family
        self.depth = depth
        self.is_body = is_body
        """Whether it belongs to a conditional node, and so to that one's family."""
        self.operations: dict[int, Operation] = {}
        """By the nodes' numbers, in the order in which they were made."""
        self.pred: dict[int, set[int]] = {}
        self.succ: dict[int, set[int]] = {}
        self.freed: dict[int, int] = {}
        """The node that freed each address that is free now."""
        self.reuses_memory = False
        self.fault: str | None = None
        """Why it cannot be run as it is."""
        self.views: WeakValueDictionary[int | None, Any] = WeakValueDictionary()
        """The objects that stand for its nodes, and under None for itself."""

    def __reduce__(self) -> NoReturn:
        raise TypeError("a graph belongs to this process and cannot be pickled")

    def add(self, operation: Operation, after: Iterable[int], number: int | None = None) -> int:
        number = next(_numbers) if number is None else number
        self.operations[number] = operation
        self.pred[number], self.succ[number] = set(after), set()
        for earlier in self.pred[number]:
            self.succ[earlier].add(number)
        return number

    def remove(self, number: int) -> None:
        if self.fault:  # A capture's next node may follow this one.
            raise GraphError(self.fault)
        self.rewire(number, set(), set(self.succ[number]), is_forward=True)
        self.rewire(number, set(), set(self.pred[number]), is_forward=False)
        del self.pred[number], self.succ[number]
        if self.operations.pop(number).type is GraphNodeType.MEM_FREE:
            self.freed = {address: node for address, node in self.freed.items() if node != number}

    def rewire(self, number: int, added: set[int], removed: set[int], is_forward: bool) -> None:
        """Change a node's successors, or its predecessors. A refusal changes nothing."""
        ahead, behind = (self.succ, self.pred) if is_forward else (self.pred, self.succ)
        # Either search would settle it, so the shorter one does.
        searches = zip(_reach(added, ahead), _reach([number], behind), strict=False)
        if any(later == number or earlier in added for later, earlier in searches):
            raise GraphError("the edge would close a cycle: a node cannot run after itself")
        if removed and self.reuses_memory:
            raise GraphError("the graph reuses freed memory, so it cannot lose an edge")
        for other in added:
            behind[other].add(number)
        for other in removed:
            behind[other].remove(number)
        ahead[number] |= added
        ahead[number] -= removed

    def ancestry(self, numbers: Iterable[int]) -> Iterator[int]:
        """Some nodes, and all that run before them."""
        return _reach(numbers, self.pred)

    def in_order(self) -> Iterator[int]:
        """Each node after its predecessors, and otherwise the oldest first."""
        waiting = {number: len(earlier) for number, earlier in self.pred.items()}
        ready = sorted(number for number, count in waiting.items() if not count)
        while ready:
            yield (number := heapq.heappop(ready))
            for later in self.succ[number]:
                waiting[later] -= 1
                if not waiting[later]:
                    heapq.heappush(ready, later)

    def nested(self) -> Iterator[Model]:
        """This model, and all those inside it."""
        yield self
        for operation in self.operations.values():
            for body in operation.bodies:
                yield from body.nested()

    def turns(self) -> set[Turn]:
        """Those of the whole graphs in it that have conditions or memory, its own too."""
        families = (model.family for model in self.nested() if not model.is_body)
        return {family.turn for family in families if family.conditions or family.kept}

    def clone(
        self, depth: int = 0, keeps_numbers: bool = False, family: Family | None = None
    ) -> Model:
        """A copy that no later change touches. Without a family it is a graph of its own."""
        if self.fault:
            raise GraphError(self.fault)
        copy = Model(family or Family(self.family.device), depth, is_body=family is not None)
        if family is None:
            copy.family.conditions += self.family.conditions
            copy.family.kept |= self.family.kept
            copy.family.turn = self.family.turn
        numbers = {}
        for number, operation in self.operations.items():
            if operation.bodies:
                own = None if operation.type is GraphNodeType.GRAPH else copy.family
                bodies = (body.clone(depth + 1, keeps_numbers, own) for body in operation.bodies)
                operation = operation._replace(bodies=tuple(bodies))
            numbers[number] = copy.add(operation, (), number if keeps_numbers else None)
        for old, new in numbers.items():
            copy.pred[new] = {numbers[other] for other in self.pred[old]}
            copy.succ[new] = {numbers[other] for other in self.succ[old]}
        copy.reuses_memory = self.reuses_memory
        return copy

    def difference(self, other: Model) -> str | None:
        """How another model's topology differs. Nodes are paired in the order they were made."""
        if len(self.operations) != len(other.operations):
            return f"{len(other.operations)} nodes take the place of {len(self.operations)}"
        twins = dict(zip(self.operations, other.operations, strict=True))
        for position, (number, twin) in enumerate(twins.items(), 1):
            old, new = self.operations[number], other.operations[twin]
            if old.type is not new.type:
                return f"node {position} is of type '{new.type}', not '{old.type}'"
            if {twins[earlier] for earlier in self.pred[number]} != other.pred[twin]:
                return f"node {position} has other predecessors"
            if _shape(old) != _shape(new):
                return f"node {position} has other branches"
            for inner in map(Model.difference, old.bodies, new.bodies):
                if inner:
                    return f"in node {position}, {inner}"
        return None


def _shape(operation: Operation) -> tuple[str | None, int]:
    return getattr(operation.action, "kind", None), len(operation.bodies)


def _reach(numbers: Iterable[int], edges: dict[int, set[int]]) -> Iterator[int]:
    """The nearest first."""
    seen, pending = set[int](), [numbers]
    for group in pending:
        for number in group:
            if number not in seen:
                yield number
                seen.add(number)
                pending.append(edges[number])
