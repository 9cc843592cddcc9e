"""Code loaded on a GPU: its kernels, what they allow, and the call that launches one."""

from __future__ import annotations

import ctypes
import math
import struct
import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from treadle.backends.code import Attributes, Function
from treadle.backends.cuda import lifetime, toolkit
from treadle.backends.cuda.driver import Context, check, cu, error_of
from treadle.backends.geometry import Dims, Geometry, check_priority
from treadle.errors import CUDAError, LaunchError, UnsupportedError

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice
    from treadle.backends.cuda.queue import CudaQueue

_NO_CLUSTER = (1, 1, 1)
_JIT_LOG_BYTES = 1 << 14
_LOAD_HINTS = {
    "CUDA_ERROR_NO_BINARY_FOR_GPU": 'compile it with arch="{arch}"',
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "the driver is older than the compiler that wrote this "
    "PTX: compile to a cubin, or update the driver",
}

# cuda.h's CUlaunchAttribute (an id, then a union of 64 bytes) and CUlaunchConfig. Packing these
# and calling through ctypes costs a fraction of what the bindings take to convert a launch.
_LAUNCH_ATTRIBUTE = struct.Struct("i4x3i52x")
_LAUNCH_CONFIG = struct.Struct("7IPPI0P")


class Module:
    """A cubin, a fatbin or PTX, loaded on one GPU until it is dropped and no launch needs it."""

    def __init__(self, device: CudaDevice, image: bytes) -> None:
        self.device = device
        log, option = bytearray(_JIT_LOG_BYTES), cu.CUjit_option
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        with device.context:
            status, handle = cu.cuModuleLoadDataEx(image, 2, options, [log, len(log)])
        if status:
            error = error_of(status)
            hint = _LOAD_HINTS.get(status.name, "").format(arch=device.arch)
            lines = f"the GPU cannot load this code: {error}", toolkit.text_of(log), hint
            raise type(error)("\n".join(filter(None, lines)))
        self.handle = handle
        self._closer = lifetime.closing(device, cu.cuModuleUnload, handle)

    def function_handle(self, name: str) -> int:
        """The CUfunction of a kernel's symbol."""
        with self.device.context:
            outcome = cu.cuModuleGetFunction(self.handle, name.encode())
        if outcome[0] == cu.CUresult.CUDA_ERROR_NOT_FOUND:
            raise CUDAError(
                f'the code has no kernel named {name!r}; declare it extern "C" __global__, '
                "or list it in name_expressions"
            )
        return int(check(outcome))


class Config:
    """A launch as the driver takes it."""

    def __init__(self, geometry: Geometry, attributes: dict[str, tuple[int, ...]]) -> None:
        packed = b"".join(
            _LAUNCH_ATTRIBUTE.pack(
                getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name.upper()}"),
                *(*words, 0, 0)[:3],
            )
            for name, words in attributes.items()
        )
        self._shape = (*geometry.grid, *geometry.block, geometry.shared_bytes)
        self._attributes = (ctypes.c_uint64 * (len(packed) // 8)).from_buffer_copy(packed)
        self.named_attributes = attributes

    def pack(self, stream: int) -> bytes:
        """The CUlaunchConfig for a stream. It is valid for as long as this object lives."""
        attributes = ctypes.addressof(self._attributes)
        return _LAUNCH_CONFIG.pack(*self._shape, stream, attributes, len(self.named_attributes))


class _ThreadState(threading.local):
    context: Context | None = None
    """The context that was current at this thread's last launch, if it was that launch's."""


_thread = _ThreadState()


@cache
def direct(name: str) -> Callable[..., int]:
    """A function of the driver that converts nothing: a pointer must be bytes or from ctypes."""
    address, _ = check(cu.cuGetProcAddress(name.encode(), 12000, 0))
    function = ctypes.CFUNCTYPE(ctypes.c_int)(int(address))
    function.argtypes = None  # type: ignore[assignment]
    return function


class CudaFunction(Function):
    """A kernel of a module. It may use all the shared memory and clusters that its GPU has."""

    def __init__(self, module: Module, name: str) -> None:
        self.module = module
        self.name = name
        self.device = module.device
        self.handle = module.function_handle(name)
        with self.device.context:
            self._opt_in()
            self._attributes = Attributes(*map(self._attribute, Attributes._fields))
        self._context = self.device.context
        self._function_pointer = ctypes.c_void_p.from_param(self.handle)
        self._launch = direct("cuLaunchKernelEx")

    @property
    def attributes(self) -> Attributes:
        return self._attributes

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        if not self._fits(threads, shared_bytes):
            return 0
        with self.device.context:
            count = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
            return int(check(count(self.handle, threads, shared_bytes)))

    def resident_clusters(self, geometry: Geometry) -> int:
        if not self.device.limits.max_cluster_blocks:
            raise UnsupportedError(f"clusters need sm_90 or later; this GPU is {self.device.arch}")
        if not self._fits(math.prod(geometry.block), geometry.shared_bytes):
            return 0
        cluster = self._required_cluster or geometry.cluster
        config = Config(geometry._replace(grid=cluster), {"cluster_dimension": cluster})
        count, ask = ctypes.c_int(), direct("cuOccupancyMaxActiveClusters")
        with self.device.context:
            status = ask(ctypes.byref(count), self._function_pointer, config.pack(0))
        if status == cu.CUresult.CUDA_ERROR_INVALID_CLUSTER_SIZE:
            return 0
        check((status,))
        return count.value

    def configure(self, geometry: Geometry) -> Config:
        threads, allowed = math.prod(geometry.block), self._attributes
        if threads > allowed.max_threads_per_block:
            raise LaunchError(
                f"a block of {threads} threads is over the limit of "
                f"{allowed.max_threads_per_block} that this kernel's launch bounds or its "
                f"{allowed.num_regs} registers a thread allow"
            )
        if geometry.shared_bytes > allowed.max_dynamic_shared_size_bytes:
            raise LaunchError(
                f"{geometry.shared_bytes + allowed.shared_size_bytes} bytes of shared memory are "
                f"over the limit of {self.device.limits.max_shared_bytes}"
            )
        attributes: dict[str, tuple[int, ...]] = {
            name: (self._hint(name, value),)
            for name, value in geometry.hints
            if name == "priority" or self.device.limits.max_cluster_blocks  # The rest need sm_90.
        }
        if cluster := self._cluster(geometry):
            attributes["cluster_dimension"] = cluster
        if geometry.is_cooperative:
            self._check_resident(geometry, cluster)
            attributes["cooperative"] = (1,)
        return Config(geometry, attributes)

    def starter(self, queue: CudaQueue, config: Config) -> Callable[[Any], None]:
        """A function that queues a launch, given a table of pointers to its arguments."""
        packed, call, pointer = config.pack(queue.handle), self._launch, self._function_pointer
        context, keep = self._context, queue.keep

        def start(table: Any) -> None:
            # Asking for the current context would add a third to the cost. If another library has
            # switched it since the last launch, the driver refuses the function and queues nothing.
            try:
                if _thread.context is not context or call(packed, pointer, table, None):
                    self._look_at_context()
                    with context:
                        check((call(config.pack(queue.handle), pointer, table, None),))
            finally:  # As in `CudaQueue.enqueue`.
                queue.newest = object()
                keep(queue)

        return start

    def _look_at_context(self) -> None:
        current = int(check(cu.cuCtxGetCurrent()))
        if not current and self.device.ordinal == 0:
            # To CUDA's runtime, no context means the first GPU's, so no library can tell.
            check(cu.cuCtxSetCurrent(self._context.handle))
            current = int(self._context.handle)
        _thread.context = self._context if current == int(self._context.handle) else None

    def _opt_in(self) -> None:
        """Ask once for all that a launch could need. It costs nothing until a launch uses it."""
        limits = self.device.limits
        free = limits.max_shared_bytes - self._attribute("shared_size_bytes")
        check(cu.cuFuncSetAttribute(self.handle, _code("max_dynamic_shared_size_bytes"), free))
        if limits.max_cluster_blocks:
            check(cu.cuFuncSetAttribute(self.handle, _code("non_portable_cluster_size_allowed"), 1))

    def _attribute(self, name: str) -> Any:
        value = check(cu.cuFuncGetAttribute(_code(name), self.handle))
        return type(Attributes._field_defaults.get(name, 0))(value)

    def _fits(self, threads: int, shared_bytes: int) -> bool:
        return (
            threads <= self._attributes.max_threads_per_block
            and shared_bytes <= self._attributes.max_dynamic_shared_size_bytes
        )

    @property
    def _required_cluster(self) -> Dims | None:
        allowed = self._attributes
        x, y = allowed.required_cluster_width, allowed.required_cluster_height
        return (x, y, allowed.required_cluster_depth) if x else None

    def _cluster(self, geometry: Geometry) -> Dims | None:
        """The shape of cluster to tell the driver, once it is known to run."""
        cluster = self._required_cluster or geometry.cluster
        if geometry.cluster not in (_NO_CLUSTER, cluster):
            raise LaunchError(f"the kernel requires clusters of {cluster}, not {geometry.cluster}")
        if cluster == _NO_CLUSTER and not self._attributes.cluster_size_must_be_set:
            return None
        if any(blocks % size for blocks, size in zip(geometry.grid, cluster, strict=True)):
            raise LaunchError(f"{geometry.grid} blocks do not divide into clusters of {cluster}")
        if not self.resident_clusters(geometry):
            raise LaunchError(f"this GPU cannot hold a cluster of {cluster} such blocks")
        return cluster

    def _check_resident(self, geometry: Geometry, cluster: Dims | None) -> None:
        if not self.device.attribute("COOPERATIVE_LAUNCH"):
            raise UnsupportedError("this GPU has no cooperative launches")
        if cluster:
            most = self.resident_clusters(geometry) * math.prod(cluster)
        else:
            each = self.resident_blocks(math.prod(geometry.block), geometry.shared_bytes)
            most = each * self.device.attribute("MULTIPROCESSOR_COUNT")
        if (blocks := math.prod(geometry.grid)) > most:
            raise LaunchError(
                f"a cooperative launch needs all its blocks resident, and {blocks} are over the "
                f"limit of {most}"
            )

    def _hint(self, name: str, value: Any) -> int:
        if name == "cluster_scheduling_policy_preference":
            return int(
                getattr(cu.CUclusterSchedulingPolicy, f"CU_CLUSTER_SCHEDULING_POLICY_{value}")
            )
        if name == "priority":
            check_priority(value, self.device.priorities)
        return int(value)


def _code(attribute: str) -> Any:
    return getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{attribute.upper()}")
