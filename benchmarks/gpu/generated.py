"""The machine code of each kernel without bounds checks, beside its twin's. It needs no GPU."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import treadle as td
from benchmarks import kernels
from benchmarks.gpu import peers
from benchmarks.gpu.contestants import size_of
from benchmarks.gpu.cubin import Cost, cost_of
from benchmarks.gpu.report import Section, overheads
from benchmarks.gpu.worker import Worker, failed
from benchmarks.report import UNKNOWN, Target, times
from treadle import core

ARCH = "sm_90"


def cxx(name):
    source = kernels.load(name).CUDA
    return source, peers.compile_cxx(core, source, arch=ARCH, use_fast_math=True).code


def treadle(name, boundscheck=False):
    module = kernels.load(name)
    case = module.case(np.random.default_rng(0), size_of(name, is_small=True))
    kernel = td.jit(fastmath=True, boundscheck=boundscheck)(module.kernel)
    args, target = (*case.inputs, *case.outputs), {"block": case.block, "arch": ARCH}
    return kernel.inspect(*args, stage="source", **target), kernel.compile(*args, **target).code


BUILDERS = {"cxx": cxx, "unchecked": treadle, "checked": lambda name: treadle(name, True)}


def build(name, builder, folder):
    source, cubin = BUILDERS[builder](name)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{name}.{builder}.cubin"
        path.write_bytes(cubin)
        path.with_suffix(".cu").write_text(source)
    return cost_of(cubin)


def disassemble(cubin):
    with cubin.with_suffix(".sass").open("wb") as listing:
        subprocess.run(["nvdisasm", "--print-code", cubin], stdout=listing, check=False)


def run(options):
    worker = Worker("cpu")
    results = {
        name: {builder: worker.call(build, name, builder, options.dump) for builder in BUILDERS}
        for name in options.kernels
    }
    worker.close()
    if options.dump and shutil.which("nvdisasm"):
        cubins = [path for name in results for path in options.dump.glob(f"{name}.*.cubin")]
        with ThreadPoolExecutor(options.jobs) as pool:
            list(pool.map(disassemble, cubins))

    rows, growth = [], {}
    for name, costs in results.items():
        ours, theirs = costs["unchecked"], costs["cxx"]
        is_known = not failed(ours) and not failed(theirs)
        growth[name] = ours.instructions / theirs.instructions if is_known else None
        cells = [
            " / ".join("failed" if failed(c) else str(getattr(c, field)) for c in costs.values())
            for field in Cost._fields
        ]
        rows.append((name, *cells, times(growth[name]) if is_known else ""))

    unchecked = [costs["unchecked"] for costs in results.values()]
    local = None if any(map(failed, unchecked)) else sum(cost.local_bytes for cost in unchecked)
    measured, is_met = (UNKNOWN, None) if local is None else (f"{local} bytes", local == 0)
    return Section(
        "Generated code",
        f"SASS for {ARCH}, without padding: CUDA C++ / treadle unchecked / treadle checked.",
        ["kernel", "instructions", "registers", "local bytes", "unchecked beside C++"],
        rows,
        [
            *overheads("unchecked instructions beside CUDA C++", 0.15, growth),
            Target("unchecked local memory", "0 bytes", measured, is_met),
        ],
        results,
    )
