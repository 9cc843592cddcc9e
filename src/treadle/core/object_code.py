"""Compiled device code, which loads on each device where it is used."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from treadle.backends.loading import Library
from treadle.core.device import Device
from treadle.core.kernel import Kernel
from treadle.core.typing import ObjectCodeFormatType
from treadle.errors import UnsupportedError

_Source: TypeAlias = bytes | bytearray | str | os.PathLike[str]
_Symbols: TypeAlias = Mapping[str, str] | None

# Users store pickles: every earlier format, and this class's place, must go on working.
_PICKLE_FORMAT = 1


class ObjectCode:
    """Compiled code in one of the formats of `ObjectCodeFormatType`. It pickles by value."""

    _code: bytes
    _code_type: ObjectCodeFormatType
    _name: str
    _symbols: dict[str, str]
    _libraries: dict[Device, Library]

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise RuntimeError(
            "ObjectCode is not made directly: use Program.compile() or ObjectCode.from_cubin()"
        )

    @classmethod
    def _create(cls, code: bytes, code_type: str, name: str, symbols: _Symbols) -> ObjectCode:
        made = cls.__new__(cls)
        made.__setstate__((_PICKLE_FORMAT, code, code_type, name, dict(symbols or {})))
        return made

    @staticmethod
    def from_cubin(
        module: _Source, *, name: str = "", symbol_mapping: _Symbols = None
    ) -> ObjectCode:
        """Machine code for one generation of GPU, as bytes or the path of a file."""
        return ObjectCode._create(_read(module), "cubin", name, symbol_mapping)

    @staticmethod
    def from_ptx(module: _Source, *, name: str = "", symbol_mapping: _Symbols = None) -> ObjectCode:
        """PTX, as bytes or the path of a file."""
        return ObjectCode._create(_read(module), "ptx", name, symbol_mapping)

    @staticmethod
    def from_ltoir(
        module: _Source, *, name: str = "", symbol_mapping: _Symbols = None
    ) -> ObjectCode:
        """LTO IR to link, as bytes or the path of a file."""
        return ObjectCode._create(_read(module), "ltoir", name, symbol_mapping)

    @staticmethod
    def from_fatbin(
        module: _Source, *, name: str = "", symbol_mapping: _Symbols = None
    ) -> ObjectCode:
        """A bundle of code for several generations, as bytes or the path of a file."""
        return ObjectCode._create(_read(module), "fatbin", name, symbol_mapping)

    @staticmethod
    def from_object(
        module: _Source, *, name: str = "", symbol_mapping: _Symbols = None
    ) -> ObjectCode:
        """A host object file with device code to link, as bytes or the path of a file."""
        return ObjectCode._create(_read(module), "object", name, symbol_mapping)

    @staticmethod
    def from_library(
        module: _Source, *, name: str = "", symbol_mapping: _Symbols = None
    ) -> ObjectCode:
        """An archive of object files to link, as bytes or the path of a file."""
        return ObjectCode._create(_read(module), "library", name, symbol_mapping)

    @property
    def code(self) -> bytes:
        """The code, as a file would hold it."""
        return self._code

    @property
    def code_type(self) -> ObjectCodeFormatType:
        """The format of the code."""
        return self._code_type

    @property
    def name(self) -> str:
        """What logs call the code."""
        return self._name

    @property
    def symbol_mapping(self) -> dict[str, str]:
        """The symbol of each name expression."""
        return dict(self._symbols)

    def get_kernel(self, name: str | bytes) -> Kernel:
        """The kernel with a symbol or name expression. This loads it on the current device."""
        if not isinstance(name, str | bytes):
            raise TypeError(f"a kernel's name is a str, not {type(name).__name__}")
        name = os.fsdecode(name)
        return Kernel._create(self, self._symbols.get(name, name))

    def get_module(self) -> int:
        """The driver's handle of the code on the current device, for example to find a variable."""
        return self._library(Device()).handle

    def __getstate__(self) -> tuple[Any, ...]:
        return _PICKLE_FORMAT, self._code, self._code_type.value, self._name, self._symbols

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[0] != _PICKLE_FORMAT:
            raise ValueError(f"this ObjectCode was pickled in format {state[0]}: upgrade treadle")
        _, self._code, code_type, self._name, self._symbols = state
        self._code_type = ObjectCodeFormatType(code_type)
        self._libraries = {}

    def __repr__(self) -> str:
        return f"<ObjectCode {self._name!r}: {len(self._code)} bytes of {self._code_type}>"

    def _library(self, device: Device) -> Library:
        if device not in self._libraries:
            if not device.can_load(self._code_type):
                can_link = device.can_load(ObjectCodeFormatType.CUBIN)
                remedy = "link it to a cubin first" if can_link else "it needs an NVIDIA GPU"
                if self._code_type == ObjectCodeFormatType.OPENCL:
                    remedy = "it needs an OpenCL device"
                raise UnsupportedError(
                    f"{device._label} cannot load {self._code_type} code: {remedy}"
                )
            # Of two threads that get here the first wins, so both see the same variables.
            self._libraries.setdefault(device, device._backend.load(self._code))
        return self._libraries[device]


def _read(module: _Source) -> bytes:
    if isinstance(module, str) and "\n" in module:
        raise ValueError("a str is the path of a file: give the code itself as bytes")
    if isinstance(module, str | os.PathLike):
        with open(module, "rb") as file:
            module = file.read()
    if not isinstance(module, bytes | bytearray):
        raise TypeError(f"expected bytes or a path, not {type(module).__name__}")
    if not module:
        raise ValueError("the code is empty")
    return bytes(module)
