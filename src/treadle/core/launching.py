"""Launching any kernel, from Python or from object code, with every option of a launch."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from treadle.backends import watching
from treadle.backends.geometry import Dims, Geometry, dims, geometry, whole_number
from treadle.compiler.cache import Cache
from treadle.core.current import resolve_stream
from treadle.core.device import Device
from treadle.core.stream import Stream, StreamLike
from treadle.core.typing import ClusterSchedulingPolicyType
from treadle.errors import LaunchError

_Sizes: TypeAlias = int | Sequence[int] | None

_HINTS = ("programmatic_stream_serialization", "cluster_scheduling_policy_preference", "priority")
_FIELDS = ("grid", "cluster", "block", "shmem_size", "is_cooperative", *_HINTS)
_fields_of = operator.attrgetter(*_FIELDS)
_NEVER_LAUNCHED = (object(),) * 5
_geometries: Cache[tuple[Any, ...], Geometry] = Cache("launch geometries", 256)


class Launchable(Protocol):
    """What `launch` can launch."""

    def _launcher(self, geometry: Geometry, stream: Stream) -> Callable[..., None]:
        """A function that queues one launch with its arguments, as often as it is called."""


class LaunchConfig:
    """The shape of a launch. With a `cluster` of blocks, `grid` counts clusters.

    Sizes are 1 to 3 integers, and are kept as 3. `shmem_size` is the dynamic shared memory of a
    block, in bytes. A cooperative launch has all its blocks resident, so that they can wait for
    each other. The last three options are advice on scheduling, which a device may ignore.
    """

    grid: Dims
    cluster: Dims | None
    block: Dims
    shmem_size: int
    is_cooperative: bool
    programmatic_stream_serialization: bool
    cluster_scheduling_policy_preference: ClusterSchedulingPolicyType | None
    priority: int | None
    _last: tuple[Any, ...]
    """The stream, queue and kernel of the last launch, their launcher, and its era."""

    def __init__(
        self,
        grid: _Sizes = None,
        cluster: _Sizes = None,
        block: _Sizes = None,
        shmem_size: int | None = None,
        is_cooperative: bool = False,
        programmatic_stream_serialization: bool = False,
        cluster_scheduling_policy_preference: ClusterSchedulingPolicyType | str | None = None,
        priority: int | None = None,
    ) -> None:
        if grid is None or block is None:  # By position, the second is the cluster.
            raise LaunchError("a LaunchConfig needs grid= and block=")
        policy = cluster_scheduling_policy_preference
        vars(self).update(
            grid=dims(grid, "grid"),
            cluster=None if cluster is None else dims(cluster, "cluster"),
            block=dims(block, "block"),
            shmem_size=0 if shmem_size is None else whole_number(shmem_size, "shmem_size", 0),
            is_cooperative=bool(is_cooperative),
            programmatic_stream_serialization=bool(programmatic_stream_serialization),
            cluster_scheduling_policy_preference=(
                None if policy is None else ClusterSchedulingPolicyType(policy)
            ),
            priority=None if priority is None else operator.index(priority),
            _last=_NEVER_LAUNCHED,
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _FIELDS:
            raise AttributeError(f"LaunchConfig has no field {name!r}", name=name, obj=self)
        LaunchConfig.__init__(
            self, **{field: getattr(self, field) for field in _FIELDS} | {name: value}
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LaunchConfig):
            return NotImplemented
        return bool(_fields_of(self) == _fields_of(other))

    def __hash__(self) -> int:
        return hash(_fields_of(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return LaunchConfig, _fields_of(self)

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name in _FIELDS if (value := getattr(self, name)))
        return f"LaunchConfig({', '.join(given)})"

    def _geometry(self, device: Device) -> Geometry:
        key = (device, _fields_of(self))
        if (checked := _geometries.get(key)) is None:
            cluster = self.cluster or (1, 1, 1)
            checked = geometry(
                tuple(map(operator.mul, self.grid, cluster)),
                self.block,
                self.shmem_size,
                device._backend.limits,
                cluster,
                self.is_cooperative,
                tuple((name, value) for name in _HINTS if (value := getattr(self, name))),
            )
            _geometries.put(key, checked)
        return checked


def launch(stream: StreamLike, config: LaunchConfig, kernel: Launchable, *kernel_args: Any) -> None:
    """Queue a `Kernel` from object code, or a `@treadle.jit` kernel, on a stream.

    A `Kernel` takes Buffers and Arrays as their addresses, and Python, NumPy and ctypes scalars.
    """
    try:
        last_stream, queue, last_kernel, launcher, era = config._last
    except AttributeError:
        raise TypeError(f"expected a LaunchConfig, not {type(config).__name__}") from None
    # A stream has another queue once it is closed, or if it follows the current device.
    if (
        kernel is not last_kernel
        or last_stream._queue is not queue
        or stream is not last_stream
        or era is not watching.era
    ):
        launcher = _prepare(resolve_stream(stream), config, kernel)
    launcher(*kernel_args)


def _prepare(stream: Stream, config: LaunchConfig, kernel: Launchable) -> Callable[..., None]:
    if not hasattr(kernel, "_launcher"):
        raise TypeError(f"expected a Kernel or a @treadle.jit kernel, not {type(kernel).__name__}")
    era = watching.era
    launcher = kernel._launcher(config._geometry(stream.device), stream)
    vars(config)["_last"] = stream, stream._queue, kernel, launcher, era
    return launcher
