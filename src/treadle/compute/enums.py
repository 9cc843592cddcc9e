"""The enums of the algorithms. Each takes its string and its integer too."""

from __future__ import annotations

from enum import auto

from treadle.core.typing import Numbered


class SortOrder(Numbered):
    """Which way a sort goes. NaNs come last either way."""

    ASCENDING = auto()
    DESCENDING = auto()


SortOrder.ASCENDING.__doc__ = "The least key first."
SortOrder.DESCENDING.__doc__ = "The greatest key first."


class Determinism(Numbered):
    """How far a reduction's rounding errors repeat themselves."""

    NOT_GUARANTEED = auto()
    RUN_TO_RUN = auto()
    GPU_TO_GPU = auto()


Determinism.NOT_GUARANTEED.__doc__ = "No promise."
Determinism.RUN_TO_RUN.__doc__ = (
    "The same bits each time on one device, with any number of threads."
)
Determinism.GPU_TO_GPU.__doc__ = "The same bits on every device, the CPU included."


class OpKind(Numbered):
    """An operator by name. It is taken wherever a function is."""

    STATELESS = auto()
    STATEFUL = auto()
    PLUS = auto()
    MINUS = auto()
    MULTIPLIES = auto()
    DIVIDES = auto()
    MODULUS = auto()
    EQUAL_TO = auto()
    NOT_EQUAL_TO = auto()
    GREATER = auto()
    LESS = auto()
    GREATER_EQUAL = auto()
    LESS_EQUAL = auto()
    LOGICAL_AND = auto()
    LOGICAL_OR = auto()
    LOGICAL_NOT = auto()
    BIT_AND = auto()
    BIT_OR = auto()
    BIT_XOR = auto()
    BIT_NOT = auto()
    IDENTITY = auto()
    NEGATE = auto()
    MINIMUM = auto()
    MAXIMUM = auto()


OpKind.STATELESS.__doc__ = "cuda.compute's tag for a function. It is no operator itself."
OpKind.STATEFUL.__doc__ = "cuda.compute's tag for a function with state. It is no operator itself."
OpKind.PLUS.__doc__ = "`a + b`"
OpKind.MINUS.__doc__ = "`a - b`"
OpKind.MULTIPLIES.__doc__ = "`a * b`"
OpKind.DIVIDES.__doc__ = "`a / b`, which for integers rounds towards zero, as in C++."
OpKind.MODULUS.__doc__ = "The remainder of DIVIDES, which has the sign of `a`."
OpKind.EQUAL_TO.__doc__ = "`a == b`"
OpKind.NOT_EQUAL_TO.__doc__ = "`a != b`"
OpKind.GREATER.__doc__ = "`a > b`"
OpKind.LESS.__doc__ = "`a < b`"
OpKind.GREATER_EQUAL.__doc__ = "`a >= b`"
OpKind.LESS_EQUAL.__doc__ = "`a <= b`"
OpKind.LOGICAL_AND.__doc__ = "Whether both are true."
OpKind.LOGICAL_OR.__doc__ = "Whether either is true."
OpKind.LOGICAL_NOT.__doc__ = "`not a`"
OpKind.BIT_AND.__doc__ = "`a & b`"
OpKind.BIT_OR.__doc__ = "`a | b`"
OpKind.BIT_XOR.__doc__ = "`a ^ b`"
OpKind.BIT_NOT.__doc__ = "`~a`"
OpKind.IDENTITY.__doc__ = "`a`"
OpKind.NEGATE.__doc__ = "`-a`"
OpKind.MINIMUM.__doc__ = "`min(a, b)`, which is NaN if either is."
OpKind.MAXIMUM.__doc__ = "`max(a, b)`, which is NaN if either is."
