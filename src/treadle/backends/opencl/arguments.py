"""Writes the function that sets a Python kernel's arguments.

It is straight-line code. A cl_kernel remembers its arguments, so only those that differ from the
last launch's are set. No text of the user's is in it.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from treadle.backends.opencl.driver import cl
from treadle.backends.opencl.source import Parameter, Source
from treadle.errors import LaunchError

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice
    from treadle.backends.opencl.executable import OpenCLExecutable
    from treadle.backends.opencl.mailbox import Mailbox

Setter: TypeAlias = Callable[[tuple[Any, ...], int, "Mailbox | None"], None]
"""Takes the arguments of `Submit`, the bytes of dynamic shared memory, and the mailbox."""

_WORD = struct.Struct("q")
_VALUES = {"shared_bytes": "shared", "launch": "next(launches)", "kernel": "reader.number"}
_OBJECTS = {
    "shared": "LocalMemory(shared or 1)",
    "mailbox": "mailbox.buffer",
    "log": "mailbox.log",
    "spilled": "spilled",
}
_CAUSES = dict.fromkeys(["shared", "shared_bytes"], "shared")
_CAUSES |= dict.fromkeys(["mailbox", "log", "kernel"], "opening")

_launches = itertools.count(1, 2)  # So that none wraps to 0.
_places = itertools.count()


def setter(executable: OpenCLExecutable, source: Source, example: tuple[Any, ...]) -> Setter:
    """For launches whose arrays, which arrive as descriptors, are where `example` has them."""
    device, kernel = executable.device, executable.kernel
    scope: dict[str, Any] = {
        "set_object": kernel.set_arg,
        "set_bytes": kernel._set_arg_buf,  # `set_arg` takes fifty times as long for bytes.
        "place": partial(_place, device),
        "spill": partial(_spill, device),
        "LocalMemory": cl.LocalMemory,
        "launches": _launches,
        "reader": executable.reader,
    }
    # Only a loop asks whether its own launch has failed.
    writer = _Writer(
        scope, example, _CAUSES | {"launch": "" if executable.has_loops else "opening"}
    )
    for position, parameter in enumerate(source.parameters):
        writer.add(position, parameter, source.spilled)
    exec(compile(writer.text(), "<treadle arguments>", "exec"), scope)
    made: Setter = scope.pop("make")()
    return made


def words_of(values: tuple[Any, ...]) -> list[Any]:
    """The arguments of `Submit`, as one word for each of the program's parameters."""
    words: list[Any] = []
    for value in values:
        words += memoryview(value).cast("q") if isinstance(value, bytes) else [value]
    return words


class _Writer:
    """Argument n is `a{n}`, and was `last_a{n}`. Word n is `w{n}`.

    An array is split as `_place` does it, so that a new one of the same layout changes no scalar.
    """

    def __init__(
        self, scope: dict[str, Any], example: tuple[Any, ...], causes: dict[str, str]
    ) -> None:
        self.scope, self.causes = scope, causes
        self.example = {f"a{n}": value for n, value in enumerate(example)}
        self.holders: list[str] = []
        """The argument that holds each word."""
        self.lines: dict[str, list[str]] = defaultdict(list)
        """What to do when a variable has changed. "words" is any argument, and "" always is."""
        for name, value in self.example.items():
            first, count = len(self.holders), len(value) // 8 if isinstance(value, bytes) else 1
            self.holders += [name] * count
            words = "".join(f"w{first + n}, " for n in range(count))
            if isinstance(value, bytes):
                scope[f"unpack{count}"] = struct.Struct(f"{count}q").unpack
                self.lines[name].append(f"{words}= unpack{count}({name})")
            else:
                self.lines[name].append(f"w{first} = {name}")

    def add(self, position: int, parameter: Parameter, spilled: tuple[Parameter, ...]) -> None:
        role, word = parameter.role, parameter.word
        if role == "spilled":
            self.lines[""].append(f"spilled = spill([{', '.join(map(self.packed, spilled))}])")
        if role == "mailbox":
            self.lines["opening"].append("mailbox.readers[reader.number] = reader")
        if parameter.compute:
            cause = "words"
        else:
            cause = self.holders[word] if word >= 0 else self.causes.get(role, "")
        if role == "buffer":
            cause, line = f"{cause}_place", f"set_object({position}, {cause}_buffer)"
        elif role in _OBJECTS:
            line = f"set_object({position}, {_OBJECTS[role]})"
        else:
            line = f"set_bytes({position}, {self.packed(parameter)})"
        self.lines[cause].append(line)

    def packed(self, parameter: Parameter) -> str:
        role, code, word, compute = parameter
        if compute:
            self.scope[name := f"compute{len(self.scope)}"] = compute
            value = f"{name}(words)"
        else:
            value = _VALUES.get(role, f"w{word}")
        if code in "efd?":
            pack = struct.Struct(code).pack
            self.scope[name := f"pack{ord(code)}"] = partial(_pack_rounded, pack)
            return f"{name}({value})"
        self.scope[f"pack{code.upper()}"] = struct.Struct(f"={code.upper()}").pack
        return f"pack{code.upper()}({value} & {256 ** struct.calcsize(f'={code}') - 1})"

    def text(self) -> str:
        causes = [name for name in self.lines if name not in ("", "words")]
        words = [f"w{n}" for n in range(len(self.holders))]
        state = ["is_stale", "words", "spilled", *(f"last_{name}" for name in causes), *words]
        body = [f"nonlocal {', '.join(state)}", f"[{', '.join(self.example)}] = values"]
        body += (
            f"{name}_place, {name}_buffer, {name} = getattr({name}, 'place', None) or place({name})"
            for name, value in self.example.items()
            if isinstance(value, bytes)
        )
        body += ["opening = mailbox.opening"] * ("opening" in causes)
        computes = any(name.startswith("compute") for name in self.scope)
        for name in causes:
            body += self.update(name, computes)
        if computes:
            body += "if is_stale:", f" words = [{', '.join(words)}]"
            body += *(f" {line}" for line in self.lines["words"]), " is_stale = False"
        body += self.lines[""]
        lines = (
            "def make():",
            f" {' = '.join(state)} = None",
            " is_stale = True",
            " def set_arguments(values, shared, mailbox):",
            *(f"  {line}" for line in body),
            " return set_arguments",
        )
        return "\n".join(lines)

    def update(self, name: str, computes: bool) -> list[str]:
        test = "is not" if isinstance(self.example.get(name), float) else "!="  # 0.0 == -0.0
        stale = ["is_stale = True"] * computes
        steps = f"last_{name} = None", *stale, *self.lines[name], f"last_{name} = {name}"
        return [f"if {name} {test} last_{name}:", *(f" {step}" for step in steps)]


def _place(device: OpenCLDevice, descriptor: bytes) -> tuple[int, Any, bytes]:
    """A new number, an array's memory object, and a descriptor that has its offset in that.

    An Array's descriptor keeps the answer. A kernel remembers the number, which holds no memory.
    """
    (address,) = _WORD.unpack_from(descriptor)
    buffer, offset = device.memory.addresses.locate(address)
    if buffer is None and address:
        words = memoryview(descriptor).cast("q")
        if 0 not in words[1 : 1 + len(words) // 2]:  # An empty array may be anywhere.
            raise out_of_reach(device, address)
    place = next(_places), buffer, _WORD.pack(offset) + descriptor[_WORD.size :]
    if type(descriptor) is not bytes:
        vars(descriptor)["place"] = place
    return place


def out_of_reach(device: OpenCLDevice, address: int) -> LaunchError:
    name = device.hardware.name
    if device.memory.kind_at(address):
        return LaunchError(f"kernels on {name} cannot use host memory in place: pass a NumPy array")
    return LaunchError(f"the address {address:#x} is not in the memory of {name}")


def _pack_rounded(pack: Callable[[float], bytes], value: float) -> bytes:
    try:
        return pack(value)
    except OverflowError:  # Unlike a conversion, `struct` does not round to infinity.
        return pack(math.copysign(math.inf, value))


def _spill(device: OpenCLDevice, scalars: list[bytes]) -> Any:
    data = b"".join(scalar.ljust(8, b"\0") for scalar in scalars)
    return device.memory.buffer(len(data), cl.mem_flags.COPY_HOST_PTR, data)
