"""What a back end provides for graphs: it is given a plan, and replays it."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from treadle.backends.memory import address_of
from treadle.errors import UnsupportedError

if TYPE_CHECKING:
    from treadle.backends.code import Configured
    from treadle.backends.interface import BackendDevice, Marker, Queue, View


class Condition:
    """A uint32 in a device's memory, which Python kernels set and branches read."""

    _view: View
    _default: int

    @property
    def _address(self) -> int:
        return address_of(self._view)


class Launch(NamedTuple):
    kernel: Configured
    arguments: tuple[Any, ...]
    """As `Submit` takes them, but a kernel from object code may also be given a `Condition`."""
    conditions: tuple[Condition, ...] = ()
    """Those that the kernel can set."""


class Copy(NamedTuple):
    target: int
    source: int
    size: int


class Fill(NamedTuple):
    """Rows of `width` words. The rows start `pitch` bytes apart."""

    target: int
    word: int
    word_size: int
    width: int
    height: int = 1
    pitch: int = 0

    @property
    def size(self) -> int:
        return self.word_size * self.width * self.height


class Call(NamedTuple):
    """A Python function, or compiled code if it has `data`, as `Queue.call_compiled` takes it."""

    function: Callable[..., object]
    data: Any = None

    @property
    def function_address(self) -> int:
        return ctypes.cast(cast(Any, self.function), ctypes.c_void_p).value or 0

    @property
    def data_address(self) -> int:
        return ctypes.cast(self.data, ctypes.c_void_p).value or 0


class Record(NamedTuple):
    marker: Marker


class Wait(NamedTuple):
    marker: Marker


class Foreign(NamedTuple):
    """What another library queued during capture, as `Recorder.stop` gave it."""

    work: Any


class Branch(NamedTuple):
    kind: str
    """A value of `core.typing.GraphConditionalType`."""
    condition: Condition
    bodies: tuple[Plan, ...]
    """They hold no `Record` and no `Wait`."""


Action: TypeAlias = Launch | Copy | Fill | Call | Record | Wait | Foreign | Branch | None


class Step(NamedTuple):
    action: Action
    after: tuple[int, ...]
    """The positions of the steps that it depends on, which are all earlier."""
    owners: object = None
    """Keeps alive what the action has only the address of."""


Plan: TypeAlias = tuple[Step, ...]


def actions(plan: Plan) -> Iterator[Action]:
    """Every action, those in branches too."""
    for action, *_ in plan:
        yield action
        if isinstance(action, Branch):
            for body in action.bodies:
                yield from actions(body)


class Replay(ABC):
    """A plan that is ready to run. Its caller orders the launches, which never overlap."""

    handle = 0
    """The vendor's handle, where there is one."""

    @abstractmethod
    def launch(self, queue: Queue) -> None:
        """Queue one run, which keeps all that it uses alive. A failed kernel ends every loop."""

    def upload(self, queue: Queue) -> None:  # noqa: B027
        """Queue whatever the first launch would otherwise have to do first."""

    @abstractmethod
    def update(self, plan: Plan) -> None:
        """Make later launches run another plan."""


class Recorder(ABC):
    """Records what other libraries queue in a stream of its own."""

    handle: int

    @abstractmethod
    def start(self) -> None:
        """Record from now on."""

    @abstractmethod
    def stop(self) -> Any:
        """The work since the start, for a `Foreign` action, or None if there was none."""


class Graphs(ABC):
    """The graphs of one device."""

    def __init__(self, device: BackendDevice) -> None:
        self.device = device

    @abstractmethod
    def instantiate(self, plan: Plan, uses_priorities: bool) -> Replay:
        """Make a plan ready, or refuse what the device cannot do in it."""

    def create_recorder(self) -> Recorder:
        """A recorder that has not started."""
        raise UnsupportedError("only a CUDA stream has a handle for other libraries during capture")
