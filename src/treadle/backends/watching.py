"""Where the sanitizer and the profiler attach. If neither is on, a launch only compares `era`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from treadle.backends.code import Executable
    from treadle.backends.geometry import Geometry
    from treadle.backends.interface import BackendDevice, View


class Sanitizer(Protocol):
    def executable(self, variant: Any, geometry: Geometry) -> Executable:
        """What runs in the place of a variant's own code."""

    def note_empty(self, device: BackendDevice, memory: View) -> None:
        """Take note of bytes that were allocated and not cleared."""


sanitizer: Sanitizer | None = None
era = object()
"""Whatever keeps a `Submit` makes it again when this is another object."""


def begin_era() -> None:
    """A tool calls this once it has started or stopped."""
    global era
    era = object()
