"""What the emitter needs to know of a device, and what it gives the host to build and launch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from treadle.backends.records import FAILURE_WORDS
from treadle.compiler import ir

MAILBOX_BYTES = 16 + 8 * FAILURE_WORDS
"""Four uint32 precede a failure: whether one is there, the number of the latest launch that
failed, the words in the log, and whether lines did not fit. A new mailbox is all zeros."""
NO_COOPERATION = (
    "OpenCL has no cooperative launches or grid barriers, since its work-groups cannot wait for "
    "each other: split the kernel in two"
)


class Target(NamedTuple):
    """The defaults are the least that a device of OpenCL 1.2 has."""

    name: str = "this device"
    is_gpu: bool = True
    has_float64: bool = False
    has_int64_atomics: bool = False
    has_exact_division: bool = False
    """Whether float32 division and square roots can be asked to round correctly."""
    max_parameter_bytes: int = 1024
    sub_groups: Literal["", "intel", "khr"] = ""
    """Whose functions shuffle within a sub-group, if that can be 32 wide. Intel's extension can
    demand the width. With Khronos's, only the built kernel can tell."""
    loses_flags: bool = False
    """Whether its optimiser lets threads that were absent from a barrier come back to life after
    it, as PoCL 3.1's does."""
    reorders_sums: bool = False
    """Whether it vectorises a loop's float sum unasked, as Intel's CPU runtime does."""
    loses_negations: bool = False
    """Whether it keeps one copy of `-x` for a whole block across a barrier, as Intel's does."""
    hoists_addresses: bool = False
    """Whether it takes each address out of a loop with barriers, and then keeps a copy of it for
    every thread, as PoCL 3.1 does."""
    newer_standard: str = "CL2.0"
    """The OpenCL C that has Khronos's sub-groups. A device of OpenCL 3.0 need not know 2.0."""


class Parameter(NamedTuple):
    """One argument of a kernel.

    A "number" is a word of the program's, or what `compute` makes of the list of them all. For a
    word that is an address, "buffer" is the memory object that holds it and "offset" is where.
    "shared" is the dynamic shared memory, and "shared_bytes" its size. "kernel" and "launch" are
    numbers for the "mailbox" and the "log", the second from 1. "spilled" is a buffer that holds
    `Source.spilled`, each at the start of 8 bytes.
    """

    role: str
    code: str = ""
    """How `struct` packs it, if it is a scalar. An integer wraps, and a float rounds."""
    word: int = -1
    compute: Callable[[Sequence[Any]], float] | None = None


class Source(NamedTuple):
    text: str
    symbol: str
    options: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    spilled: tuple[Parameter, ...]
    """The scalars that are too many to be arguments."""
    sites: list[ir.Value]
    """The operations that report, by the numbers that the code sends."""
    uses_sub_groups: bool
