"""Each kernel, with checks off, beside its twin in OpenCL C on the same device."""

from statistics import geometric_mean

import numpy as np

import treadle as td
from benchmarks import kernels
from benchmarks.contestants import Workload
from benchmarks.peers import cl
from benchmarks.report import at_most, print_table, times
from benchmarks.timing import race


def on_device(workload, device, **options):
    case, kernel = workload.case, td.jit(fastmath=True, **options)(workload.module.kernel)
    inputs, outputs = (
        [td.to_device(x) if np.ndim(x) else x for x in group]
        for group in (case.inputs, case.outputs)
    )

    def run():
        kernel[case.grid, case.block](*inputs, *outputs)
        device.sync()

    run()
    case.check([x.copy_to_host() for x in outputs], f"{workload.name} by treadle")
    return run


def measure(name, device):
    workload = Workload(name)
    with device:
        contestants = {
            "C": workload.opencl(cl.Context([device._backend.cl_device]), "OpenCL C"),
            "unchecked": on_device(workload, device, boundscheck=False),
            "checked": on_device(workload, device),
        }
        return race(contestants)


def run(names=kernels.NAMES):
    targets = []
    for device in td.get_devices(backend="opencl"):
        results = {name: measure(name, device) for name in names}
        ratios = {
            form: {name: seconds[form] / seconds["C"] for name, seconds in results.items()}
            for form in ("unchecked", "checked")
        }
        rows = [
            (name, f"{seconds['C'] * 1e3:.2f}", *(times(ratio[name]) for ratio in ratios.values()))
            for name, seconds in results.items()
        ]
        means = [geometric_mean(ratio.values()) for ratio in ratios.values()]
        rows.append(("geometric mean", "", *map(times, means)))
        title = f"Kernels on {device.name}: ms, and treadle's time as a multiple"
        print_table(title, ["kernel", "OpenCL C", *ratios], rows)
        targets.append(at_most(f"time beside OpenCL C, {device.filter_string}", 1.1, means[0]))
    return targets
