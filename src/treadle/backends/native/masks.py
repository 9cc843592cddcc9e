"""Which lanes of a vector are on. A mask is an integer with a bit for each."""

from __future__ import annotations

from treadle.backends.native.instructions import Instructions
from treadle.backends.native.llvm import Function, literal, type_name
from treadle.backends.native.target import Target
from treadle.compiler.types import ScalarType, int64, sized

ALL = "-1"
"""The mask of a vector whose lanes are known to be all on."""


class Masks:
    def __init__(self, target: Target, width: int) -> None:
        self.fn = Function()
        self.target = target
        self.width = width
        self.one = Instructions(self.fn, target, 0)
        self.mask_type = sized("u", width)
        self.mask_name = type_name(self.mask_type)
        self.mask = ALL
        """The lanes that are on here. At least one always is."""

    def masked(self, bits: str, is_inverted: bool = False) -> str:
        """The lanes that are on and whose bit is set, or else clear."""
        bits = self.one.plain("xor", self.mask_type, bits, -1) if is_inverted else bits
        return self.fn.arithmetic("and", self.mask, bits, self.mask_name)

    def leading(self, count: int) -> str:
        """The constant mask of the first so many lanes."""
        return literal(self.mask_type, (1 << min(max(count, 0), self.width)) - 1)

    def count_leading(self) -> int | None:
        """How many lanes are on, if they are known to be the first few and not all."""
        if self.mask.isdigit() and self.mask == self.leading(count := int(self.mask).bit_length()):
            return count
        return None

    def mask_below(self, first: str, stop: str | int) -> str:
        """The lanes from thread `first` on that come before `stop`."""
        fn, one = self.fn, self.one

        def partial() -> str:
            above = fn.arithmetic("shl", 1, fn.arithmetic("sub", stop, first))
            return one.convert(fn.arithmetic("add", above, -1), int64, self.mask_type)

        is_full = one.compare("le", int64, first, fn.arithmetic("sub", stop, self.width))
        mask = fn.either(is_full, self.mask_name, lambda: ALL, partial)
        fn.known["is full", mask] = is_full
        return mask

    def is_full(self) -> str:
        if self.mask == ALL:
            return "true"
        known = self.fn.known.get(("is full", self.mask))
        return known or self.one.compare("eq", self.mask_type, self.mask, -1)

    def is_any(self, mask: str) -> str:
        return "true" if mask == ALL else self.one.compare("ne", self.mask_type, mask, 0)

    def is_none(self, mask: str) -> str:
        return self.one.compare("eq", self.mask_type, mask, 0)

    def count_bits(self, intrinsic: str, mask: str, type_: ScalarType = int64) -> str:
        count = self.one.intrinsic(intrinsic, self.mask_type, mask)
        return self.one.convert(count, self.mask_type, type_)

    def first_lane(self, mask: str) -> str:
        return "0" if mask == ALL else self.count_bits("cttz", mask)

    def last_lane(self) -> str:
        if self.mask == ALL:
            return str(self.width - 1)
        return self.fn.arithmetic("sub", self.width - 1, self.count_bits("ctlz", self.mask))
