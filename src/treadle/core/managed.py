"""Buffers of managed memory."""

from __future__ import annotations

from treadle.core.buffer import Buffer


class ManagedBuffer(Buffer):
    """Bytes that move to whichever of the host and a device uses them."""
