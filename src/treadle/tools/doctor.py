"""`treadle doctor`: test each back end and each device, and say what to install."""

import argparse
import platform
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import treadle
from treadle.backends.opencl import registry
from treadle.compiler import disk_cache
from treadle.tools import isolation, probes
from treadle.tools.terminal import add_timeout, make_console, printable

PACKAGES = ("numpy", "llvmlite", "cuda-bindings", "nvidia-ml-py", "pyopencl")
STYLES = {"ok": "green", "note": "yellow", "absent": "yellow", "FAILED": "bold red"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--require",
        action="append",
        choices=probes.BACKENDS,
        default=[],
        help="fail if this back end has no device; may be repeated",
    )
    add_timeout(parser)


def run(arguments: argparse.Namespace) -> int:
    doctor = Doctor(arguments.timeout)
    doctor.introduce()
    for backend in probes.BACKENDS:
        doctor.check_backend(backend, is_required=backend in arguments.require)
    doctor.check_settings()
    doctor.console.print(f"\nChecks that failed: {doctor.failures or 'none'}")
    return 1 if doctor.failures else 0


class Doctor:
    """Runs each check in a process of its own, and prints its verdict as soon as it has one."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.console = make_console()
        self.failures = 0

    def introduce(self) -> None:
        python = f"Python {platform.python_version()}"
        self.console.print(f"treadle {treadle.__version__}, {python}, {platform.platform()}")
        self.console.print(", ".join(filter(None, map(_installed, PACKAGES))))

    def check_backend(self, backend: str, is_required: bool) -> None:
        self.console.print(f"\n{backend}", style="bold")
        try:
            survey: probes.Survey = self._ask(probes.survey, backend)
        except isolation.Failure as failure:
            advice = "update, reinstall or remove the driver, or avoid it with TREADLE_DEVICE"
            self._report("FAILED", f"looking for devices: {failure}\n{advice}")
            return
        devices, reason = survey["devices"], survey["reason"]
        for device in devices:
            self._check_device(device)
        if survey["is_broken"] or (is_required and not devices):
            self._report("FAILED", reason or "no device")
        elif reason:
            self._report("note" if devices else "absent", reason)
        if backend == "cuda" and devices:
            self._check_monitoring()
        if backend == "opencl":
            self._check_registry()

    def check_settings(self) -> None:
        self.console.print("\nsettings", style="bold")
        try:
            self._report("ok", f"programs start on {self._ask(probes.find_default)}")
        except isolation.Failure as failure:
            self._report("FAILED", f"choosing the default device: {failure}")
        folder = printable(disk_cache.folder())
        if obstacle := disk_cache.find_obstacle():
            advice = "each process will compile afresh, until TREADLE_CACHE_DIR names another"
            self._report("note", f"cannot keep compiled code in {folder}: {obstacle}\n{advice}")
        else:
            self._report("ok", f"compiled code is kept in {folder}")

    def _check_device(self, device: probes.Facts) -> None:
        title = printable("{filter_string}  {name}, driver {driver_version}".format_map(device))
        try:
            self._ask(probes.run_kernel, device["filter_string"])
            self._report("ok", f"{title}: the test kernel is right")
        except isolation.Failure as failure:
            self._report("FAILED", f"{title}: {failure}")

    def _check_monitoring(self) -> None:
        try:
            self._report("ok", f"NVML monitors driver {self._ask(probes.start_monitoring)}")
        except isolation.Failure as failure:  # Kernels run without it.
            self._report("note", f"no monitoring: {failure}")

    def _check_registry(self) -> None:
        """Only notes, since container images register drivers that their host may not have."""
        try:
            faults = self._ask(registry.lost_drivers)
        except isolation.Failure as failure:
            faults = [f"loading the registered drivers: {failure}"]
        for fault in faults:
            self._report("note", fault)

    def _ask(self, probe: Callable[..., Any], *arguments: str) -> Any:
        return isolation.call(probe, *arguments, timeout=self.timeout)

    def _report(self, verdict: str, text: str) -> None:
        self.failures += verdict == "FAILED"
        margin = f"  {verdict:8}"
        self.console.print(margin, style=STYLES[verdict], end="")
        lines = map(printable, text.split("\n"))
        self.console.print(f"\n{'':{len(margin)}}".join(lines), soft_wrap=True)


def _installed(package: str) -> str | None:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return None
