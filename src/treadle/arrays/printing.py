"""An array as text. Of a large one, only the items that are shown come to the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.arrays.layout import restrided

if TYPE_CHECKING:
    from treadle.arrays.array import Array


def items_text(array: Array, **options: Any) -> str:
    """What `np.array2string` makes of the items."""
    settings = np.get_printoptions()
    if array.size <= settings["threshold"]:
        return np.array2string(array.copy_to_host(), **options)
    edge = settings["edgeitems"] + 1  # With one to spare, NumPy still sees something to leave out.
    axes: list[tuple[int, int]] = []
    for length, step in zip(array.shape, array.strides, strict=True):
        axes += (
            [(2, (length - edge) * step), (edge, step)] if length > 2 * edge else [(length, step)]
        )
    shape, strides = zip(*axes, strict=True)
    corners = array._sibling(restrided(array._view, shape, strides)).copy_to_host()
    shown = corners.reshape([min(length, 2 * edge) for length in array.shape])
    return np.array2string(shown, threshold=0, **options)
