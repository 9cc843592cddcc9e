"""The `device` fixture and the `--treadle-sanitize` switch. pytest finds it by an entry point."""

from __future__ import annotations

from collections.abc import Generator, Iterator

import pytest

from treadle.backends import watching
from treadle.compiler.interruptions import uninterrupted
from treadle.core import Device, get_devices


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("treadle").addoption(
        "--treadle-sanitize",
        action="store_true",
        help="run kernels on the CPU alone, and check them for races and other hidden faults",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("treadle_sanitize"):
        with uninterrupted():
            from treadle.tools.sanitizer import switch
        switch.start_for_all_processes()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """No driver starts unless a test asks for this plug-in's `device`, and not another's."""
    if "_treadle_device" in metafunc.fixturenames:
        devices = [Device("cpu")] if watching.sanitizer else get_devices()
        names = [device.filter_string for device in devices]
        metafunc.parametrize("_treadle_device", devices, indirect=True, ids=names)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    """A fault that a test never waited for is that test's, and not the next one's."""
    yield
    if watching.sanitizer:
        Device("cpu").sync()


@pytest.fixture
def _treadle_device(request: pytest.FixtureRequest) -> Device:
    device: Device = getattr(request, "param", None) or Device()  # As through `getfixturevalue`.
    return device


@pytest.fixture
def device(_treadle_device: Device) -> Iterator[Device]:
    """Each device in turn, made current. A kernel's error that is left pending fails the test."""
    with _treadle_device as current:
        yield current
        current.sync()
