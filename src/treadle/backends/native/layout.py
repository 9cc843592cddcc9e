"""What the host must know of a compiled kernel, beside its code."""

from __future__ import annotations

from typing import NamedTuple

from treadle.compiler import ir

HEADER_WORDS = 7
"""A record starts with its site, its block and its thread. The operands' bits follow."""
LOG_IS_FULL = 2**64 - 1
"""The site of a record that only calls for the host, as `tracing.py` tells."""


class Layout(NamedTuple):
    scratch_bytes: int
    block_cost: int
    block: tuple[int, int, int]
    """The block's shape as it is scheduled."""
    words: int
    has_loops: bool
    waits: bool
    is_ordered: bool
    """Whether the kernel could tell if its blocks did not start in index order."""
    is_traced: bool
    row_axis: int | None
    """The axis of the grid along which blocks of several rows run as one, if they do."""


def sites(program: ir.Program) -> list[ir.Value]:
    """The operations that report. A record names the first that has its Report."""
    found = [op for op in ir.operations([program.root]) if isinstance(op.attr, ir.Report)]
    return [*found, ir.Value("check", ir.void, (ir.FALSE,), ir.DEADLOCK, program.root.span)]


def site_numbers(sites: list[ir.Value]) -> dict[int, int]:
    """By the identity of their Reports, which passes keep when they copy an operation."""
    return {id(site.attr): number for number, site in reversed(list(enumerate(sites)))}
