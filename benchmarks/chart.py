"""The picture in the docs: each kernel's speed-up on each peer."""

import numpy as np
from matplotlib.figure import Figure

COLOURS = {"Intel": "#4477aa", "Numba": "#ee7733"}
LABELS = {"Intel": "on Intel's OpenCL CPU runtime", "Numba": "on a hand-written Numba loop"}


def draw(names, speedups, title, path):
    figure = Figure(figsize=(7.5, 0.4 * len(names) + 1.3), layout="constrained")
    axes, rows = figure.subplots(), np.arange(len(names))
    for shift, peer in zip((-0.2, 0.2), COLOURS, strict=True):
        for row, ratio in zip(rows + shift, speedups.get(peer, []), strict=False):
            label = LABELS[peer] if row == shift else None
            axes.barh(row, ratio - 1, 0.38, left=1, color=COLOURS[peer], label=label)
            axes.annotate(f" {ratio:.2f}", (max(ratio, 1), row), va="center", size=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16], [f"{tick}x" for tick in ticks])
    ratios = [ratio for peer in COLOURS for ratio in speedups.get(peer, [])]
    axes.set_xlim(min([0.5, *ratios]), max([16, *ratios]) * 2.5)
    axes.set(title=title, xlabel="treadle's speed-up; a bar to the left is a loss")
    axes.set_yticks(rows, names)
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)
