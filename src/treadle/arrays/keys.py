"""Takes a key that holds arrays apart, into a view and the arrays that pick from it."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from treadle.arrays.array import Array
from treadle.arrays.assignment import as_source
from treadle.arrays.work import POSITION, gather_arrays
from treadle.compute.jobs import Job


class Pick(NamedTuple):
    """An array in a key, and the first of the axes that it indexes."""

    array: Array
    axis: int
    """Of the view that the rest of the key gives."""
    named_axis: int
    """Of the indexed array."""


class Key(NamedTuple):
    array: Array
    """The view that all but its arrays give."""
    picks: list[Pick]
    is_in_place: bool
    """Whether the picks are next to each other, so that the new axes go where theirs were."""

    @property
    def mask(self) -> Array | None:
        """The only array, if that is a mask."""
        first = self.picks[0].array
        return first if len(self.picks) == 1 and first.dtype.kind == "b" else None


def index_source(part: Any) -> Any:
    source = as_source(part)
    is_empty_list = isinstance(part, list | tuple | range) and 0 in source.shape
    return np.empty(source.shape, POSITION) if is_empty_list else source


def _part(part: Any) -> Any:
    """None, ..., a slice, an int, or an array of bools or integers."""
    if part is None or part is ... or type(part) in (slice, int):
        return part
    if not isinstance(part, Array):
        is_array = isinstance(part, bool) or hasattr(part, "ndim")
        if hasattr(part, "__index__") and not is_array:
            return operator.index(part)
        part = index_source(part)
    if part.dtype.kind not in "biu":
        raise IndexError(
            "an Array is indexed by integers, slices, None, ..., a field's name or arrays of "
            f"integers or bools, not by {part.dtype}"
        )
    return part


def _axes_taken(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return len(part.shape) if _is_array(part) and part.dtype.kind == "b" else 1


def _is_array(part: Any) -> bool:
    return hasattr(part, "dtype")


def parse_key(array: Array, key: Any) -> tuple[Job, Key]:
    if type(key) is Array and 0 < key.ndim <= array.ndim:  # The usual case, quickly.
        if _part(key).dtype.kind == "b":
            _check_mask(key, array.shape, 0)
        return gather_arrays(array, key)[0], Key(array, [Pick(key, 0, 0)], True)
    parts = [_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    job, (_, *arrays) = gather_arrays(array, *filter(_is_array, parts))
    if (taken := sum(map(_axes_taken, parts))) > array.ndim:
        raise IndexError(f"too many indices: {taken} for an array of shape {array.shape}")
    basic, picks, advanced = list[Any](), list[Pick](), list[int]()
    axis = named_axis = 0
    for n, part in enumerate(parts):
        count = array.ndim - taken if part is ... else _axes_taken(part)
        if _is_array(part):
            part = arrays.pop(0)
            if part.dtype.kind == "b":
                _check_mask(part, array.shape, named_axis)
            picks.append(Pick(part if count else part.reshape(1), axis, named_axis))
            basic += [slice(None)] * count or [None]  # A lone bool is a mask on a new axis.
        else:
            basic.append(part)
        if type(part) is int or _is_array(part):
            advanced.append(n)
        axis += 0 if type(part) is int else count if part is ... else max(count, 1)
        named_axis += count
    is_in_place = advanced[-1] - advanced[0] < len(advanced)
    return job, Key(array._sibling(array._view[tuple(basic)]), picks, is_in_place)


def _check_mask(mask: Array, shape: tuple[int, ...], first: int) -> None:
    lengths = shape[first : first + mask.ndim]
    if mask.shape != lengths and any(
        n not in (0, m) for n, m in zip(mask.shape, lengths, strict=True)
    ):
        raise IndexError(
            f"a mask of shape {mask.shape} does not match the lengths {lengths} from axis {first} "
            f"of an array of shape {shape}"
        )
