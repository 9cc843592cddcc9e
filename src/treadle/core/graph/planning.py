"""From a model to a back end's plan: embedded graphs are spliced in, and conditions get values."""

from __future__ import annotations

from treadle.backends.graphs import (
    Action,
    Branch,
    Condition,
    Copy,
    Fill,
    Launch,
    Plan,
    Record,
    Step,
    Wait,
    actions,
)
from treadle.core.graph.model import Model, Operation, Turn
from treadle.core.typing import GraphNodeType
from treadle.errors import GraphError


def plan_of(model: Model) -> Plan:
    planner = _Planner()
    plan = planner.plan(model)
    for action in actions(plan):
        if isinstance(action, Launch) and not planner.conditions.issuperset(action.conditions):
            raise GraphError("a kernel is given a condition of another graph")
    return plan


class _Planner:
    def __init__(self) -> None:
        self.conditions: set[Condition] = set()

    def plan(self, model: Model) -> Plan:
        steps: list[Step] = []
        self._splice(model, steps, ())
        return tuple(steps)

    def _splice(self, model: Model, steps: list[Step], entry: tuple[int, ...]) -> tuple[int, ...]:
        """Add a model's steps after some others, and give the last of them."""
        if not model.is_body:
            entry = self._reset(model.family.conditions, steps, entry)
        positions: dict[int, int] = {}
        ends: dict[Turn, int] = {}
        for number in model.in_order():
            operation = model.operations[number]
            after = tuple(sorted(positions[earlier] for earlier in model.pred[number])) or entry
            if operation.bodies:  # Nodes that hold copies of one graph, at any depth, take turns.
                turns = set().union(*(body.turns() for body in operation.bodies))
                after = tuple(sorted({*after, *(ends[turn] for turn in turns if turn in ends)}))
                if operation.type is GraphNodeType.GRAPH:
                    after = self._splice(operation.bodies[0], steps, after)
                ends |= dict.fromkeys(turns, len(steps))
            positions[number] = len(steps)
            steps.append(Step(self._action(operation), after, (operation.owners, model.family)))
        return tuple(at for number, at in positions.items() if not model.succ[number]) or entry

    def _reset(
        self, conditions: list[Condition], steps: list[Step], entry: tuple[int, ...]
    ) -> tuple[int, ...]:
        self.conditions.update(conditions)
        steps += (
            Step(Fill(each._address, each._default, 4, 1), entry, each) for each in conditions
        )
        return tuple(range(len(steps) - len(conditions), len(steps))) or entry

    def _action(self, operation: Operation) -> Action:
        action = operation.action
        if isinstance(action, Branch):
            bodies = tuple(map(self.plan, operation.bodies))
            if any(isinstance(step.action, Record | Wait) for body in bodies for step in body):
                raise GraphError(
                    "the body of a conditional node cannot record or wait for an event"
                )
            return action._replace(bodies=bodies)
        if isinstance(action, Copy | Fill) and not action.size:
            return None
        return action if operation.is_enabled else None
