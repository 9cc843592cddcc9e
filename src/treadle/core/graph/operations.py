"""What each kind of node does, made from a user's arguments and checked."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsInt, TypeAlias, cast

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle.backends.graphs import Branch, Copy, Fill, Record, Wait
from treadle.backends.interface import HostArray, View
from treadle.backends.memory import address_of
from treadle.core.buffer import Buffer, as_address, as_size, fill_pattern
from treadle.core.callbacks import as_call
from treadle.core.event import Event
from treadle.core.graph.capture import Capture
from treadle.core.graph.conditions import GraphCondition
from treadle.core.graph.memory import block_at
from treadle.core.graph.model import Family, Model, Operation
from treadle.core.launching import Launchable, LaunchConfig
from treadle.core.launching import launch as launch_on
from treadle.core.storage import Storage
from treadle.core.stream import Stream
from treadle.core.typing import GraphConditionalType, GraphNodeType
from treadle.errors import GraphError

Operand: TypeAlias = Buffer | Storage | HostArray | SupportsInt
"""A buffer, a device's or a pinned array whose items are adjacent, or an address."""


def launch(
    model: Model, config: LaunchConfig, kernel: Launchable, args: Sequence[Any]
) -> Operation:
    """The launch is captured, so it is checked and bound as any other is."""
    device = model.family.device
    capture = Capture(Model(Family(device)))
    capture.attach(stream := Stream._create(device, device._backend.default_queue), set())
    launch_on(stream, config, kernel, *args)
    (operation,) = capture.model.operations.values()
    return operation._replace(subject=(kernel, tuple(args)))


def memset(
    model: Model, dst: Operand, value: Any, width: int, height: int, pitch: int, owner: object
) -> Operation:
    size = len(pattern := fill_pattern(value))
    width, height, pitch = map(as_size, (width, height, pitch))
    if height > 1 and (pitch < width * size or pitch % size):
        raise ValueError(f"rows of {width} words of {size} bytes cannot be {pitch} bytes apart")
    extent = (height - 1) * pitch + width * size if width and height else 0
    address, owner = _located(model, "dst", dst, extent, owner)
    if address % size:
        raise ValueError(f"words of {size} bytes cannot start at {address:#x}")
    fill = Fill(address, int.from_bytes(pattern, "little"), size, width, height, pitch)
    return Operation(GraphNodeType.MEMSET, fill, owner)


def memcpy(
    model: Model, dst: Operand, src: Operand, size: int, dst_owner: object, src_owner: object
) -> Operation:
    target, dst_owner = _located(model, "dst", dst, size := as_size(size), dst_owner)
    source, src_owner = _located(model, "src", src, size, src_owner)
    if abs(target - source) < size:
        raise ValueError("the two sides of a copy overlap")
    return Operation(GraphNodeType.MEMCPY, Copy(target, source, size), (dst_owner, src_owner))


def callback(fn: Callable[..., object], user_data: Any) -> Operation:
    return Operation(GraphNodeType.HOST, as_call(fn, user_data), subject=fn)


def record(model: Model, event: Event) -> Operation:
    if _checked(event).device is not model.family.device:
        raise GraphError(f"a graph of {model.family.device!r} cannot record another's event")
    return Operation(GraphNodeType.EVENT_RECORD, Record(event._marker), subject=event)


def wait(model: Model, event: Event) -> Operation:
    if _checked(event).device.backend != model.family.device.backend:
        raise GraphError(f"a graph cannot wait for an event of {event.device!r}")
    return Operation(GraphNodeType.WAIT_EVENT, Wait(event._marker), subject=event)


def embed(model: Model, child: Model) -> Operation:
    if child.family.device is not model.family.device:
        raise GraphError(f"a graph of {child.family.device!r} cannot run in another device's")
    return Operation(GraphNodeType.GRAPH, bodies=(child.clone(model.depth + 1),))


def conditional(
    model: Model, kind: GraphConditionalType, condition: GraphCondition, count: int
) -> Operation:
    if not isinstance(condition, GraphCondition):
        raise TypeError(f"expected a GraphCondition, not {type(condition).__name__}")
    if condition not in model.family.conditions:
        raise GraphError("the condition belongs to another graph")
    if (count := operator.index(count)) < 1:
        raise ValueError(f"a switch has at least 1 branch, not {count}")
    bodies = tuple(Model(model.family, model.depth + 1, is_body=True) for _ in range(count))
    return Operation(GraphNodeType.CONDITIONAL, Branch(kind, condition, ()), bodies=bodies)


def _checked(event: Event) -> Event:
    if not isinstance(event, Event):
        raise TypeError(f"expected an Event, not {type(event).__name__}")
    event._check_open()
    if event.is_ipc_enabled:
        raise GraphError("a graph cannot use an event that is shared between processes")
    return event


def _located(
    model: Model, name: str, operand: Operand, size: int, owner: object
) -> tuple[int, object]:
    """The address of so many bytes, and what keeps them alive."""
    if isinstance(operand, np.ndarray):
        if not model.family.device._backend.memory.is_pinned(operand):
            raise GraphError(f"{name} is a host array that is not pinned")
        backend = model.family.device._backend
        operand = Storage(cast(View, backend.memory.mapped(operand)), backend)
    if not isinstance(operand, Buffer | Storage):
        if not (address := as_address(operand)) and size:
            raise ValueError(f"{name} is the null address")
        block = block_at(address)
        for known in (owner, block and block.view):  # An update gives its old array as the owner.
            if isinstance(known, np.ndarray):
                low, high = byte_bounds(known)
                if address == low or low < address < high:
                    _check_room(name, high - address, size)
        return address, block if owner is None else owner
    if owner is not None:
        raise ValueError(f"{name}_owner goes only with an address, since {name} is kept alive")
    device, view = model.family.device, operand._view
    home = operand._home(device.default_stream) if isinstance(operand, Buffer) else operand.device
    if home is not device and not device._backend.memory.can_reach(view):
        raise GraphError(f"{name} is on {home._label}, and the graph on {device._label}")
    if not view.flags.forc:
        raise ValueError(f"the items of {name} are not adjacent")
    if name == "dst" and not view.flags.writeable:
        raise ValueError("dst is read-only")
    _check_room(name, view.nbytes, size)
    return address_of(view), view


def _check_room(name: str, room: int, size: int) -> None:
    if size > room:
        raise ValueError(f"{name} has {room} bytes, but {size} are asked for")
