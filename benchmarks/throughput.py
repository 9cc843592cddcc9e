"""Each kernel beside its rivals, itself without bounds checks, and the machine's limits."""

from statistics import geometric_mean

import treadle as td
from benchmarks import ceilings, kernels
from benchmarks.contestants import Workload
from benchmarks.report import ABSENT, Target, at_least, print_table, times
from benchmarks.timing import race

PEERS = ("Intel", "Numba")
RIVALS = (*PEERS, "better peer", "unchecked")


def measure(name):
    """The seconds of each contestant, and in words how near treadle comes to the ceiling."""
    workload = Workload(name)
    case = workload.case
    limits = ceilings.multiply_adds() if case.flops else ceilings.reads(case.traffic)
    contestants = {
        "treadle": workload.treadle(),
        "Intel": workload.intel(),
        "Numba": workload.numba(),
        "unchecked": workload.treadle(boundscheck=False),
        **{name: limit.run for name, limit in limits.items()},
    }
    seconds = race({name: run for name, run in contestants.items() if run})
    best = max(limit.work / seconds.pop(name) for name, limit in limits.items())
    if found := [seconds[peer] for peer in PEERS if peer in seconds]:
        seconds["better peer"] = min(found)
    share = (case.flops or case.traffic) / seconds["treadle"] / best
    return seconds, f"{share:.0%} of {best / 1e9:.0f} {'GFLOP/s' if case.flops else 'GB/s'}"


def run(names, chart=None):
    results, shares = zip(*map(measure, names), strict=True)
    speedups = {
        rival: [seconds[rival] / seconds["treadle"] for seconds in results]
        for rival in RIVALS
        if rival in results[0]
    }
    means = {rival: geometric_mean(ratios) for rival, ratios in speedups.items()}

    def cell(seconds, rival):
        if rival not in seconds:
            return ABSENT
        return f"{seconds[rival] * 1e3:.2f} {times(seconds[rival] / seconds['treadle']):>6}"

    rows = [
        (name, f"{seconds['treadle'] * 1e3:.2f}", *(cell(seconds, r) for r in RIVALS), share)
        for name, seconds, share in zip(names, results, shares, strict=True)
    ]
    rows.append(("geometric mean", "", *(times(means.get(rival)) for rival in RIVALS), ""))
    headings = ["kernel", "treadle", *RIVALS, "share of the ceiling"]
    print_table("Kernels: ms, and treadle's speed-up", headings, rows)
    if chart:
        from benchmarks.chart import draw

        draw(names, speedups, f"Kernels on {td.Device().name}", chart)

    cost = 1 / means["unchecked"] - 1
    by_name = zip(names, speedups.get("better peer", []), strict=False)
    classic = [ratio for name, ratio in by_name if name in kernels.CLASSIC]
    return [
        at_least("beside Intel, mean", 1.5, means.get("Intel")),
        at_least("beside Intel, worst kernel", 0.8, min(speedups.get("Intel", []), default=None)),
        at_least("beside Numba, mean", 1.5, means.get("Numba")),
        at_least(
            "first eight, better peer, mean", 1.25, geometric_mean(classic) if classic else None
        ),
        at_least("first eight, better peer, worst", 0.6, min(classic, default=None)),
        Target("cost of bounds checks, mean", "at most 10%", f"{cost:.1%}", cost <= 0.1),
    ]
