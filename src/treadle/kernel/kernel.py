"""`jit`, and the kernels and device functions that it makes."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    NoReturn,
    ParamSpec,
    Self,
    TypeAlias,
    TypeVar,
    overload,
)
from weakref import ref

from treadle.backends.geometry import Geometry, geometry, whole_number
from treadle.backends.interface import BackendDevice, Limits
from treadle.compiler.frontend.functions import Options, py_func_of
from treadle.compiler.frontend.source import remember_source
from treadle.compiler.interruptions import compiling, uninterrupted
from treadle.compiler.printer import format_program
from treadle.compiler.signatures import signatures
from treadle.core.current import current, is_builder, means_current, resolve_stream
from treadle.core.device import Device
from treadle.core.stream import Stream, StreamLike
from treadle.core.typing import Choice, ObjectCodeFormatType
from treadle.errors import LaunchError, TreadleError, UnsupportedError
from treadle.kernel.launcher import launcher
from treadle.kernel.variants import Variant, find_variant, specialized, translate_once

if TYPE_CHECKING:
    from treadle.core.kernel import KernelAttributes, KernelOccupancy
    from treadle.core.object_code import ObjectCode
    from treadle.kernel.cross import CrossCompilation
    from treadle.kernel.occupancy import AnyBlock

P = ParamSpec("P")
T = TypeVar("T")
BlockLike: TypeAlias = int | tuple[int, ...] | None

DEFAULT_BLOCK = 256
_MAX_REMEMBERED_LAUNCHES = 64


class Stage(Choice):
    """A form that a kernel takes on its way to machine code."""

    IR = "ir"
    SOURCE = "source"
    ASM = "asm"


Stage.IR.__doc__ = "treadle's own intermediate representation, after its passes."
Stage.SOURCE.__doc__ = "What the device's compiler is given: LLVM's text, CUDA C++ or OpenCL C."
Stage.ASM.__doc__ = "What the device's compiler makes of that: assembly, or PTX."


def _hiding_compiler_frames(method: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(method)
    def call(*args: P.args, **keywords: P.kwargs) -> T:
        try:
            return method(*args, **keywords)
        except TreadleError as error:
            raise error.with_traceback(None) from None

    return call


def _launch_in(
    builder: StreamLike, launch: Callable[..., None], /, *args: Any, **named: Any
) -> None:
    resolve_stream(builder)  # It refuses if the capture has ended, and the kernel would run.
    launch(*args, **named)


class Jitted:
    """A Python function with the options that `jit` was given."""

    __name__: str

    def __init__(self, function: FunctionType, options: Options) -> None:
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        remember_source(function)
        self.py_func = function
        """The Python function."""
        self._options = options

    def __repr__(self) -> str:
        return f"<treadle.{type(self).__name__} {self.__name__}>"

    def __deepcopy__(self, memo: object = None) -> Self:
        """A copy is the thing itself, as it is for a function."""
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        with uninterrupted():
            from treadle.kernel.pickling import reduce_jitted
        return reduce_jitted(self)


class DeviceFunction(Jitted):
    """A function for kernels to call. On the host it runs as plain Python."""

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.py_func(*args, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getitem__(self, config: object) -> NoReturn:
        raise LaunchError(f"{self.__name__} has device=True, so only a kernel can call it")


class Kernel(Jitted):
    """A function that a grid of threads runs: `kernel[grid, block, stream, shared_bytes](*args)`.

    It is compiled at its first launch with each set of argument types and each block shape.
    """

    def __init__(
        self,
        function: FunctionType,
        options: Options,
        max_threads: int | None = None,
        waits: bool = False,
    ) -> None:
        super().__init__(function, options)
        self._waits = waits
        self._latest: dict[BackendDevice, tuple[Variant, Geometry]] = {}
        self._max_threads = max_threads
        self._launches: dict[Any, Callable[..., None]] = {}
        self._default_block = min(DEFAULT_BLOCK, max_threads or DEFAULT_BLOCK)

    def __getitem__(self, config: tuple[Any, ...]) -> Callable[..., None]:
        try:
            return self._launches[config]
        except (KeyError, TypeError):
            pass
        if not isinstance(config, tuple) or not 2 <= len(config) <= 4:
            raise LaunchError(
                f"launch with {self.__name__}[grid, block] or [grid, block, stream, shared_bytes]"
            )
        grid, block, stream, shared_bytes = (*config, 0, 0)[:4]
        own_stream = None if means_current(stream) else resolve_stream(stream)
        shape = geometry(grid, block, shared_bytes, (own_stream or current.stream)._backend.limits)
        launch = self._launcher(shape, own_stream)
        if is_builder(stream):  # Remembering it would keep its whole graph alive.
            return functools.partial(_launch_in, stream, launch)
        if len(self._launches) >= _MAX_REMEMBERED_LAUNCHES:
            self._launches.clear()
        with contextlib.suppress(TypeError):  # A size was given as a list.
            self._launches[config] = launch
        return launch

    def _launcher(self, shape: Geometry, stream: Stream | None) -> Callable[..., None]:
        if self._max_threads and (threads := math.prod(shape.block)) > self._max_threads:
            raise LaunchError(
                f"a block of {threads} threads is over the launch bound of {self._max_threads}"
            )
        return launcher(
            self.py_func, self._options, shape, stream, self._latest, self._waits, owner=ref(self)
        )

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        forms = f"{self.__name__}[grid, block](...) or {self.__name__}.forall(n)(...)"
        raise LaunchError(f"a kernel needs a launch configuration: {forms}")

    def forall(
        self, ntasks: int, tpb: int = 0, stream: StreamLike = 0, sharedmem: int = 0
    ) -> Callable[..., None]:
        """A 1-D launch of at least `ntasks` threads, `tpb` to a block.

        The last block is filled up, so the kernel must check its index.
        """
        threads = whole_number(tpb, "tpb", 0) or self._default_block
        if not (blocks := -(-whole_number(ntasks, "ntasks", 0) // threads)):
            return lambda *args: None
        return self[blocks, threads, stream, sharedmem]

    @_hiding_compiler_frames
    def specialize(self, *args: Any, block: BlockLike = None) -> Self:
        """Compile for these arguments on the current device, without running, and return self.

        `block` is by default that of its last launch there, or else 256.
        """
        variant, shape = self._variant(args, block)
        variant.executable(shape)
        self._latest[variant.backend] = variant, shape
        return self

    @property
    def attributes(self) -> KernelAttributes:
        """The registers, memory and limits of the code that was last launched or specialised."""
        with uninterrupted():
            from treadle.core.kernel import KernelAttributes
        return KernelAttributes(self._latest_on)

    @property
    def occupancy(self) -> KernelOccupancy:
        """How many blocks a device holds at once. Asking about a new block size compiles for it."""
        with uninterrupted():
            from treadle.kernel.occupancy import AnyBlockOccupancy
        return AnyBlockOccupancy(self._latest_on)

    @_hiding_compiler_frames
    @compiling
    def inspect(
        self,
        *args: Any,
        stage: Stage | str = Stage.IR,
        block: BlockLike = None,
        arch: str | None = None,
    ) -> str:
        """The kernel as it is compiled for these arguments, without running it.

        That is for the current device, or for an NVIDIA architecture such as "sm_90".
        """
        stage = Stage(stage)
        if arch is not None:
            return self._foreign(args, block, arch).text(stage)
        variant, shape = self._variant(args, block)
        if stage is Stage.IR:
            return format_program(specialized(variant.program, shape))
        executable = variant.executable(shape)
        return executable.source if stage is Stage.SOURCE else executable.assembly

    @_hiding_compiler_frames
    @compiling
    def explain(self, *args: Any, block: BlockLike = None, arch: str | None = None) -> str:
        """The kernel's source, marked with what costs time for these arguments. Nothing is run.

        That is on the current device, or on an NVIDIA architecture such as "sm_90".
        """
        with uninterrupted():
            from treadle.backends.costs import Costs
            from treadle.backends.cuda.emitter import PRIMITIVES
            from treadle.core.tool import architecture
            from treadle.kernel.explain import explain
        if arch is not None:
            shape, place = self._shape(block, Limits()), architecture(arch)
            program = translate_once(self.py_func, self._options, args, PRIMITIVES)
            return explain(self.py_func, Costs(specialized(program, shape), is_gpu=True), place)
        variant, shape = self._variant(args, block)
        costs = variant.backend.costs(specialized(variant.program, shape))
        return explain(self.py_func, costs, current.stream.device._label)

    @_hiding_compiler_frames
    @compiling
    def compile(
        self,
        *args: Any,
        arch: str,
        target_type: ObjectCodeFormatType | str = ObjectCodeFormatType.CUBIN,
        block: BlockLike = None,
    ) -> ObjectCode:
        """A cubin or PTX for these arguments and an architecture such as "sm_90", with no GPU."""
        return self._foreign(args, block, arch).object_code(ObjectCodeFormatType(target_type))

    def _shape(self, block: BlockLike, limits: Limits) -> Geometry:
        if block is None:
            stream = current.peek()  # With `arch=` no driver is to start.
            latest = stream and self._latest.get(stream._backend)
            block = latest[1].block if latest else self._default_block
        return geometry(1, block, 0, limits)

    def _variant(self, args: tuple[Any, ...], block: BlockLike) -> tuple[Variant, Geometry]:
        variant, _ = find_variant(self.py_func, self._options, args, current.stream._queue)
        return variant, self._shape(block, variant.backend.limits)

    def _foreign(self, args: tuple[Any, ...], block: BlockLike, arch: str) -> CrossCompilation:
        with uninterrupted():
            from treadle.kernel.cross import CrossCompilation
        shape = self._shape(block, Limits())
        return CrossCompilation(self.py_func, self._options, args, shape, arch)

    def _latest_on(self, device: Device) -> AnyBlock:
        with uninterrupted():
            from treadle.kernel.occupancy import AnyBlock
        if (latest := self._latest.get(device._backend)) is None:
            raise RuntimeError(
                f"{self.__name__} has not been compiled for {device._label}: "
                f"launch it, or call {self.__name__}.specialize(*args)"
            )
        return AnyBlock(*latest, self._max_threads)


@overload
def jit(func_or_sig: Callable[..., Any], /) -> Kernel: ...
@overload
def jit(func_or_sig: Any = None, *, device: Literal[True], **options: Any) -> Any: ...
@overload
def jit(func_or_sig: Any = None, **options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def jit(  # type: ignore[misc]
    func_or_sig: Any = None,
    *,
    device: bool = False,
    boundscheck: bool | None = None,
    fastmath: bool = False,
    launch_bounds: int | tuple[int, ...] | None = None,
    link: Any = (),
    debug: bool | None = None,
    lineinfo: Any = None,
    cache: Any = None,
    inline: Any = None,
    forceinline: Any = None,
    opt: Any = None,
    lto: Any = None,
    max_registers: Any = None,
    shared_memory_carveout: Any = None,
) -> Any:
    """Make a kernel, or with `device=True` a function for kernels to call.

    Use it bare, or with options and an optional signature (or a list of them). `boundscheck=False`
    drops the index checks. `fastmath=True` lets the compiler reorder and approximate float
    arithmetic. `launch_bounds` is the most threads that a block may have. With `debug=True` a
    launch waits, and so raises its own errors.

    The other options are numba.cuda's, and change nothing: errors always have their line, and code
    is always optimised, inlined and cached.
    """
    if link:
        raise UnsupportedError("jit(link=...) is not supported: kernels call Python functions only")
    is_bare = callable(func_or_sig)
    declared = () if is_bare or func_or_sig is None else signatures(func_or_sig)
    options = Options(None if boundscheck is None else bool(boundscheck), bool(fastmath), declared)
    if not device and any(signature.result for signature in declared):
        raise TypeError("a kernel returns nothing, so its signature must be void(...)")
    # numba.cuda's further bounds only guide register allocation.
    first = launch_bounds[0] if isinstance(launch_bounds, tuple) else launch_bounds
    bound = None if first is None else whole_number(first, "launch_bounds", 1)

    def decorate(function: Any) -> Kernel | DeviceFunction:
        function = py_func_of(function) or function
        if not isinstance(function, FunctionType):
            raise TypeError(f"jit takes a function written in Python, not {function!r}")
        if device:
            return DeviceFunction(function, options)
        return Kernel(function, options, bound, waits=bool(debug))

    return decorate(func_or_sig) if is_bare else decorate
