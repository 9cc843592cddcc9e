"""The whole public API keeps the rules for names and enums, which `public_names.RULES` lists."""

import builtins
import importlib
import sys
import textwrap
from fnmatch import fnmatchcase

import pytest

import treadle
from tests.public_names import RULES, Walk, public_modules

# The rule, the names that break it, and who fixed those names.
EXCEPTIONS = [
    ("case", "*Idx *Dim *IdxInCluster linearClusterSize", "CUDA C++ and CUDA.jl"),
    ("verb", "Array.astype Array.clip Array.conj Array.round", "NumPy"),
    ("case", "Array.T Array.mT", "NumPy"),
    ("verb", "Array.item Array.tolist", "NumPy"),
    ("verb", "Array.all Array.any Array.argm?? Array.cum* Array.max Array.mean Array.min", "NumPy"),
    ("verb", "Array.prod Array.std Array.sum Array.var", "NumPy"),
    ("verb", "*Generator.random *Generator.uniform *Generator.*normal", "NumPy"),
    ("verb", "*Generator.integers Generator.permutation", "NumPy"),
    ("verb", "Array.argsort Array.nonzero", "NumPy"),
    ("verb", "Kernel.forall Event.elapsed_time Stream.async_done Stream.auto_*", "numba.cuda"),
    ("getter", "Array.is_?_contiguous Context.get_memory_info", "numba.cuda"),
    ("word", "*.synchronize Stream.auto_synchronize", "numba.cuda"),
    ("verb", "KernelOccupancy.* Linker.which_backend", "cuda.core"),
    ("getter", "Linker.get_error_log Linker.get_info_log ObjectCode.get_module", "cuda.core"),
    ("verb", "Host.numa_current GraphDefinition.nodes GraphDefinition.edges *.empty", "cuda.core"),
    (
        "verb",
        "*.if_then *.if_else *.while_loop *.callback *.memcpy *.memset *.debug_*",
        "cuda.core",
    ),
    ("close", "*Node.destroy", "cuda.core"),
    ("word", "*Node.cond_type GraphDebugPrintOptions.mem_alloc_*", "cuda.core"),
    ("boolean", "ManagedBuffer.read_mostly", "cuda.core"),
    ("getter", "ClockInfo.get_max_* Temperature.get_sensor *.get_supported_event_*", "cuda.core"),
    ("boolean", "Device.is_auto_boosted_clocks_enabled", "cuda.core"),
    ("stutter", "Device.to_cuda_device", "cuda.core"),
    ("verb", "InforomInfo.validate", "cuda.core"),
    ("verb", "PeerSet.*_update", "Python's sets"),
    ("verb", "DoubleBuffer.current DoubleBuffer.alternate", "cuda.compute"),
    ("positive", "Stream.is_nonblocking", "cuda.core"),
    ("stutter", "Device.device_id Device.device_type Device.to_system_*", "cuda.core and dpctl"),
    ("stutter", "Device.parent_device Device.print_device_info Device.*usm_device*", "dpctl"),
    ("boolean", "Device.has_aspect_* Device.error_correction_support", "dpctl"),
    ("word", "Device.max_mem_alloc_size", "dpctl"),
    ("boolean", "StridedMemoryView.readonly", "cuda.core"),
    ("boolean", "*Options.* LaunchConfig.programmatic_*", "cuda.core, where an option is an order"),
    (
        "boolean",
        "DeviceProperties.* KernelAttributes.*",
        "cuda.core, after the driver's attributes",
    ),
]


def unexcused(findings, exceptions):
    """The findings that no exception covers, and the exceptions that cover none."""
    left, needless = set(findings), []
    for rule, patterns, _ in exceptions:
        for pattern in patterns.split():
            covered = {f for f in findings if f.rule == rule and fnmatchcase(f.name, pattern)}
            left -= covered
            needless += [] if covered else [f"{pattern} needs no exception from `{rule}`"]
    return sorted(f"{name}: {RULES[rule]}" for name, rule in left) + needless


def test_the_public_api_keeps_the_rules():
    walk = Walk("treadle", public_modules(treadle, internal=("backends", "compiler")))
    # A lazy export, a module that nothing imports, and a class that only a property returns.
    assert {"Linker.link", "StridedMemoryView.ptr", "DeviceProperties.warp_size"} <= walk.seen
    problems = unexcused(walk.findings, EXCEPTIONS)
    assert not problems, "\n".join(problems)


def test_a_star_import_replaces_no_builtin():
    names = {}
    exec("from treadle import *", names)
    assert "jit" in names and not names.keys() & vars(builtins).keys()
    assert {"map", "sum"} <= set(dir(treadle))


PRELUDE = """
from __future__ import annotations
import enum, typing
from treadle.core.typing import Choice

class Mode(Choice):
    "How."
    FAST = "fast"
Mode.FAST.__doc__ = "Quickly."
"""
# The members of a class `Pump`, in which ¶ starts a new line, and then what must be found.
BAD_MEMBERS = """
def makeThing(self): ...  # Pump.makeThing: case, Pump.makeThing: verb
def fill(self, howMuch): ...  # Pump.fill(howMuch): case
def __init__(self, Size): self.flowRate = 1  # Pump(Size): case, Pump.flowRate: case
@property¶def get_rate(self) -> int: ...  # Pump.get_rate: noun
def rate(self, unit) -> int: ...  # Pump.rate: verb
def get_rate(self) -> int: ...  # Pump.get_rate: getter
def is_full(self) -> bool: ...  # Pump.is_full: getter
@property¶def running(self) -> bool: ...  # Pump.running: boolean
running: bool | None = None  # Pump.running: boolean
def __init__(self, running: bool): self.running = running  # Pump.running: boolean
is_running: int  # Pump.is_running: boolean
is_timing_disabled: bool  # Pump.is_timing_disabled: positive
def alloc(self, size): ...  # Pump.alloc: word
def destroy(self): ...  # Pump.destroy: close
def close(self): ...  # Pump: close
pump_rate: int  # Pump.pump_rate: stutter
def fill(self, how: Mode): ...  # Pump.fill(how): choice
def fill(self, how: typing.Literal["fast"]): ...  # Pump.fill(how): choice
def fill(self, mode: str): ...  # Pump.fill(mode): choice
@property¶def how(self) -> Mode | str: ...  # Pump.how: choice
def fill(self, source: Missing): ...  # Pump.fill(source): visible
def make_parts(self) -> list[Part]: ...  # Part.Size: case
"""
# The base and the body of an enum `Kind`, whose member is documented after it.
BAD_ENUMS = """
enum.IntEnum¶"What."¶ONE = 1  # Kind: enum, Kind: enum error
enum.StrEnum¶"What."¶ONE = "one"  # Kind: enum error
Choice¶ONE = "one"  # Kind: enum docs
Choice¶"What."¶ONE = "one"¶TWO = "two"  # Kind.TWO: enum docs
Choice¶"What."¶ONE = "one"¶one = "one"  # Kind.one: case
Choice¶"What."¶ONE = "one"¶def __int__(self): return 1  # Kind.ONE: enum integer
"""


def cases(table):
    return [line.split("  # ") for line in table.strip().splitlines()]


def block(code):
    return textwrap.indent(code.replace("¶", "\n"), "    ")


@pytest.fixture
def findings_in(tmp_path, monkeypatch):
    """Plants source in a module that its package never imports, and walks the package."""

    def find(source, *exports):
        (root := tmp_path / "planted").mkdir()
        (root / "__init__.py").touch()
        (root / "later.py").write_text(f"{PRELUDE}\n{source}\n__all__ = {exports}\n")
        monkeypatch.syspath_prepend(tmp_path)
        walk = Walk("planted", public_modules(importlib.import_module("planted")))
        return {f"{name}: {rule}" for name, rule in walk.findings}

    yield find
    del sys.modules["planted"], sys.modules["planted.later"]


@pytest.mark.parametrize(("members", "expected"), cases(BAD_MEMBERS))
def test_a_bad_member_is_found(findings_in, members, expected):
    source = f"class Part:\n    Size: int\nclass Pump:\n{block(members)}"
    assert findings_in(source, "Pump") == set(expected.split(", "))


@pytest.mark.parametrize(("code", "expected"), cases(BAD_ENUMS))
def test_a_bad_enum_is_found(findings_in, code, expected):
    base, _, body = code.partition("¶")
    source = f"class Kind({base}):\n{block(body)}\nKind.ONE.__doc__ = 'The first.'"
    assert findings_in(source, "Kind") == set(expected.split(", "))


def test_bad_exports_are_found(findings_in):
    source = "class pump: ...\ndef Run(): ...\nglobals()['hidden'] = 1"
    expected = {"pump: case", "Run: case", "hidden: visible"}
    assert findings_in(source, "pump", "Run", "hidden") == expected


def test_a_class_that_keeps_the_rules_passes(findings_in):
    members = (
        "LIMIT = 3¶is_closed: bool¶def close(self): ...¶def __enter__(self): ...¶"
        "def __exit__(self, *error): ...¶def get_rate(self, mode: Mode | str) -> Mode: ..."
    )
    assert not findings_in(f"class Pump:\n{block(members)}", "Pump", "Mode")


def test_every_rule_has_been_seen_to_fail():
    found = (each for _, text in cases(BAD_MEMBERS + BAD_ENUMS[1:]) for each in text.split(", "))
    assert {each.partition(": ")[2] for each in found} == set(RULES)


def test_an_exception_covers_only_its_rule_and_must_be_needed():
    walk = Walk("planted", [])
    walk.require(False, "Pump.rate", "verb")
    assert not unexcused(walk.findings, [("verb", "Pump.*", "")])
    assert unexcused(walk.findings, [("case", "Pump.*", "")]) == [
        f"Pump.rate: {RULES['verb']}",
        "Pump.* needs no exception from `case`",
    ]
