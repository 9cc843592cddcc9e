"""A profile as text: a section for each sort of work, with the longest first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.cells import cell_len

from treadle.tools.profiler import labels
from treadle.tools.profiler.recording import HOST, Recording
from treadle.tools.terminal import printable

_SECTIONS = {
    labels.KERNEL: "kernels",
    labels.GRAPH: "kernels",
    labels.COPY: "copies",
    labels.COMPILE: "compiles",
    labels.RANGE: "ranges",
}
_ORDER = list(_SECTIONS.values())


def format_time(nanoseconds: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6)):
        if nanoseconds >= size:
            return f"{nanoseconds / size:.2f} {unit}"
    return f"{nanoseconds / 1e3:.2f} us"


def format_table(recordings: Sequence[Recording]) -> str:
    calls: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    totals: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for recording in recordings:
        for row, label, times in recording.series():
            section = _SECTIONS[label.kind], row.device
            calls[section][label.name] += len(times) * label.is_counted
            totals[section][label.name] += int((times[:, 1] - times[:, 0]).sum())
    elapsed = sum(recording.nanoseconds for recording in recordings)
    rows: list[tuple[str, ...]] = []
    for section in sorted(totals, key=lambda s: (_ORDER.index(s[0]), s[1])):
        title, device = section
        whole = elapsed if title == "ranges" else totals[section].total()  # Ranges may nest.
        heading = title if device == HOST else f"{title} on {device}"
        rows += ("",) * 5, (heading, "calls", "total", "mean", "share")
        for name, total in totals[section].most_common():
            count, share = max(1, calls[section][name]), f"{total / max(1, whole):.1%}"
            figures = f"{count:,}", format_time(total), format_time(total / count), share
            rows.append((f"  {printable(name)}", *figures))
    opening = f"profile of {format_time(elapsed)}" + ("" if rows else ": nothing ran")
    return "\n".join([opening, *_aligned(rows)])


def _aligned(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for name, *figures in rows:
        cells = (figure.rjust(width + 2) for figure, width in zip(figures, widths[1:], strict=True))
        lines.append((name + " " * (widths[0] - cell_len(name)) + "".join(cells)).rstrip())
    return lines
