"""Writes the function that sets a Python kernel's arguments.

It is straight-line code. A cl_kernel remembers its arguments, so only those that differ from the
last launch's are set. No text of the user's is in it.
"""

from __future__ import annotations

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
    from treadle.backends.opencl.mailbox import Mailbox

Setter: TypeAlias = Callable[[tuple[Any, ...], int, "Mailbox | None"], None]
"""Takes the arguments of `Submit`, the bytes of dynamic shared memory, and the mailbox."""

_VALUES = {"shared_bytes": "shared", "launch": "mailbox.launches", "kernel": "number"}
_OBJECTS = {
    "shared": "LocalMemory(shared or 1)",
    "mailbox": "mailbox.buffer",
    "log": "mailbox.log",
    "spilled": "spilled",
}
_CAUSES = {"shared": "shared", "shared_bytes": "shared", "mailbox": "mailbox", "kernel": "mailbox"}


def setter(
    device: OpenCLDevice, kernel: Any, source: Source, number: int, example: tuple[Any, ...]
) -> Setter:
    """For launches whose arrays, which arrive as descriptors, are where `example` has them."""
    scope: dict[str, Any] = {
        "set_object": kernel.set_arg,
        "set_bytes": kernel._set_arg_buf,  # `set_arg` takes fifty times as long for bytes.
        "addresses": device.memory.addresses,
        "locate": partial(_locate, device),
        "spill": partial(_spill, device),
        "LocalMemory": cl.LocalMemory,
        "number": number,
    }
    writer = _Writer(scope, example)
    for position, parameter in enumerate(source.parameters):
        writer.add(position, parameter, source.spilled)
    exec(compile(writer.text(), "<treadle arguments>", "exec"), scope)
    made: Setter = scope.pop("make")()
    return made


class _Writer:
    """Argument n is `a{n}`, and was `last_a{n}`. Word n is `w{n}`, in `b{n}` at `o{n}`."""

    def __init__(self, scope: dict[str, Any], example: tuple[Any, ...]) -> None:
        self.scope = scope
        self.example = {f"a{n}": value for n, value in enumerate(example)}
        self.holders: list[str] = []
        """The argument that holds each word."""
        self.lines: dict[str, list[str]] = defaultdict(list)
        """What to do when a variable has changed. "words" is any argument, and "" always is."""
        self.located: set[int] = set()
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
        if parameter.compute:
            cause = "words"
        else:
            cause = self.holders[word] if word >= 0 else _CAUSES.get(role, "")
        if role == "spilled":
            self.lines[""].append(f"spilled = spill([{', '.join(map(self.packed, spilled))}])")
        if role == "buffer":
            line = f"set_object({position}, b{self.locate(word)})"
        elif role in _OBJECTS:
            line = f"set_object({position}, {_OBJECTS[role]})"
        else:
            line = f"set_bytes({position}, {self.packed(parameter)})"
        self.lines[cause].append(line)

    def locate(self, word: int) -> int:
        if word not in self.located:
            self.located.add(word)
            holder = self.holders[word]
            self.lines[holder].append(f"b{word}, o{word} = locate(w{word}, {holder})")
        return word

    def packed(self, parameter: Parameter) -> str:
        role, code, word, compute = parameter
        if compute:
            self.scope[name := f"compute{len(self.scope)}"] = compute
            value = f"{name}(words)"
        elif role == "offset":
            value = f"o{self.locate(word)}"
        else:
            value = _VALUES.get(role, f"w{word}")
        if code in "efd?":
            self.scope[name := f"pack{ord(code)}"] = partial(
                _pack_rounded, struct.Struct(code).pack
            )
            return f"{name}({value})"
        self.scope[f"pack{code.upper()}"] = struct.Struct(f"={code.upper()}").pack
        return f"pack{code.upper()}({value} & {256 ** struct.calcsize(f'={code}') - 1})"

    def text(self) -> str:
        causes = [*self.example, "shared", "mailbox"]
        lasts = [f"last_{name}" for name in causes]
        words = [f"w{n}" for n in range(len(self.holders))]
        offsets = [f"o{n}" for n in self.located]
        state = ["removals", "is_stale", "words", "spilled", *lasts, *words, *offsets]
        body = [
            f"nonlocal {', '.join(state)}",
            f"[{', '.join(self.example)}] = values",
            "if removals != addresses.removals:",
            f" {' = '.join(lasts)} = None",
            " removals = addresses.removals",
        ]
        computes = any(name.startswith("compute") for name in self.scope)
        for name in causes:
            if self.lines[name]:
                body += self.update(name, computes)
        if computes:
            body += "if is_stale:", f" words = [{', '.join(words)}]"
            body += *(f" {line}" for line in self.lines["words"]), " is_stale = False"
        lines = (
            "def make():",
            f" {' = '.join(state)} = None",
            " removals, is_stale = -1, True",
            " def set_arguments(values, shared, mailbox):",
            *(f"  {line}" for line in (*body, *self.lines[""])),
            " return set_arguments",
        )
        return "\n".join(lines)

    def update(self, name: str, computes: bool) -> list[str]:
        value = self.example.get(name)
        # Zeros of both signs are equal, and a descriptor would keep its array alive.
        test = "is not" if isinstance(value, float) else "!="
        kept = f"{name}[:]" if isinstance(value, bytes) else name
        stale = ["is_stale = True"] * computes
        steps = f"last_{name} = None", *stale, *self.lines[name], f"last_{name} = {kept}"
        return [f"if {name} {test} last_{name}:", *(f" {step}" for step in steps)]


def _locate(device: OpenCLDevice, address: int, argument: Any) -> tuple[Any, int]:
    place = device.memory.addresses.locate(address)
    if place[0] is None and address:
        words = memoryview(argument).cast("q") if isinstance(argument, bytes) else ()
        if 0 not in words[1 : 1 + len(words) // 2]:  # An empty array may be anywhere.
            raise out_of_reach(device, address)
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
