"""Turns a program into OpenCL C. It needs no driver and no device."""

from __future__ import annotations

from treadle.backends.c.lockstep import LockstepPrinter
from treadle.backends.c.meetings import MEETINGS
from treadle.backends.c.subscripts import use_subscripts
from treadle.backends.opencl.dialect import dialect_of
from treadle.backends.opencl.limits import Compute, check_supported, leave_float64_to_host
from treadle.backends.opencl.narrowing import narrow_choices
from treadle.backends.opencl.source import Parameter, Source, Target
from treadle.backends.records import LOG_WORDS
from treadle.compiler import ir
from treadle.compiler.passes.copying import copied
from treadle.compiler.passes.resumable import resumable_if_needed
from treadle.compiler.passes.waiting import waiting_loops
from treadle.errors import UnsupportedError

_CODES = {"i32": "i", "i64": "q", "f32": "f", "f64": "d"}
_WORD_BYTES = 8
_SHUFFLES = {"intel": "intel_sub_group_shuffle", "khr": "sub_group_shuffle"}


def emit(program: ir.Program, target: Target) -> Source:
    """The source of a specialised program."""
    program, derived = copied(program), dict[ir.Value, Compute]()
    if not target.has_float64:
        narrow_choices(program)
        program, derived = leave_float64_to_host(program)
    check_supported(program, target)
    plain, program = program, resumable_if_needed(program, waiting_loops(program))
    if not target.is_gpu:
        use_subscripts(program)
    has_warps = ir.holds([program.root], ir.WARP)
    if not has_warps or program.block[0] % ir.WARP_SIZE:  # No rule says how other rows pack.
        target = target._replace(sub_groups="")
    if program is not plain or not ir.holds(ir.loops([program.root]), {"barrier"}):
        target = target._replace(hoists_addresses=False)
    if not ir.holds([program.root], MEETINGS):
        target = target._replace(loses_negations=False)
    if target.loses_negations:
        _spell_out_negations(program)
    printer = _Printer(program, target, derived)
    printed = printer.function()
    options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * target.has_exact_division]
    options += [f"-cl-std={target.newer_standard}"] * (target.sub_groups == "khr")
    has_absences = program is not plain or printer.meetings.may_be_missed
    options += ["-cl-opt-disable"] * (target.loses_flags and has_absences)
    return Source(
        _preamble(printer, target) + printed.text,
        printed.symbol,
        tuple(options),
        tuple(printer.passed.values()),
        tuple(printer.spilled.values()),
        printed.sites,
        bool(target.sub_groups),
    )


def _spell_out_negations(program: ir.Program) -> None:
    """Those that the driver would find in `x * -1`."""
    for value in ir.operations([program.root]):
        if value.op in ("mul", "div") and value.type.kind == "f":
            orders = (value.args, value.args[::-1]) if value.op == "mul" else (value.args,)
            for x, factor in orders:
                if factor.is_constant and factor.attr == -1:
                    value.op, value.args, value.attr = "neg", (x,), None


def _preamble(printer: _Printer, target: Target) -> str:
    x, y, z = printer.program.block
    exchanged = (v.args[1] for v in printer.operations if v.op in ("shuffle", "match"))
    attributes = f"__attribute__((reqd_work_group_size({x}, {y}, {z})))"
    attributes += " __attribute__((intel_reqd_sub_group_size(32)))" * (target.sub_groups == "intel")
    macros = {
        "BLOCK_X": x,
        "BLOCK_Y": y,
        "BLOCK_Z": z,
        "ATTRIBUTES": attributes,
        "REAL": "double" if target.has_float64 else "ulong",
        "WORD": "ulong" if any(value.type.bits == 64 for value in exchanged) else "uint",
        "SUB_GROUPS": _SHUFFLES.get(target.sub_groups),
        "IS_CPU": int(not target.is_gpu),
        "FAILURE_WORDS": ", ".join(printer.reports.words),
        "FAILURE_PARAMETERS": ", ".join(f"i64 {word}" for word in printer.reports.words),
        "LOG_WORDS": LOG_WORDS * ("print" in printer.ops),
    }
    extensions = {
        "cl_khr_fp64": target.has_float64,
        "cl_khr_int64_base_atomics": target.has_int64_atomics and "atomic" in printer.ops,
        "cl_khr_subgroups": target.sub_groups == "khr",
    }
    lines = [
        f"#pragma OPENCL EXTENSION {name} : enable" for name, is_on in extensions.items() if is_on
    ]
    lines.append("#pragma OPENCL FP_CONTRACT OFF")
    lines += (f"#define {name} {value}" for name, value in macros.items() if value)
    return "\n".join(lines) + "\n\n"


class _Printer(LockstepPrinter):
    """Only parameters that the kernel reads are passed. An address is a buffer and an offset."""

    def __init__(
        self, program: ir.Program, target: Target, derived: dict[ir.Value, Compute]
    ) -> None:
        super().__init__(program, dialect_of(target))
        self.passed: dict[str, Parameter] = {}
        self.spilled: dict[str, Parameter] = {}
        """Both are by their declarations."""
        self._target, self._derived = target, derived
        self._unpacking: list[str] = []

    def parameters(self) -> list[str]:
        scalars: dict[str, Parameter] = {}
        for word, param in enumerate(self.program.params):
            if self.code.uses[param]:
                self._declare(param, word, scalars)
        self._declare_hidden()
        room = self._target.max_parameter_bytes // _WORD_BYTES - len(self.passed)
        if len(scalars) > room:
            self.passed["const global u64* spilled"] = Parameter("spilled")
            self.spilled, scalars = scalars, {}
        if room < bool(self.spilled):
            limit = self._target.max_parameter_bytes // _WORD_BYTES
            raise UnsupportedError(
                f"{self.program.name} uses more arrays than the {limit} arguments that a kernel "
                f"can have on {self._target.name}"
            )
        self.passed |= scalars
        return list(self.passed) or ["void"]

    def prologue(self) -> None:
        code, span = self.code, self.program.root.span
        for n, declaration in enumerate(self.spilled):
            code.add(f"const {declaration} = *(global {declaration.split()[0]}*)(spilled + {n});")
        for line in self._unpacking:
            code.add(line, span)
        super().prologue()
        if (
            self.ops & {"active_lanes", "ballot", "match", "shuffle"}
            and not self._target.sub_groups
        ):
            code.add(f"{code.spell('prepare warps', ir.void)};", span)
        if "barrier_count" in self.ops or self.has_block_votes:
            code.add(f"{code.spell('prepare votes', ir.void)};", span)

    def pure(self, value: ir.Value, user: ir.Statement | None) -> None:
        if value.op == "thread_idx" and self._target.hoists_addresses:
            self.code.texts[value] = self.expression(value, self.code.held(value))
        else:
            super().pure(value, user)

    def _declare(self, param: ir.Value, word: int, scalars: dict[str, Parameter]) -> None:
        declaration, compute = self.parameter(param), self._derived.get(param)
        type_, name = declaration.split()
        if param.type is ir.address:
            self.passed[f"global char* {name}_buffer"] = Parameter("buffer", word=word)
            scalars[f"i64 {name}_offset"] = Parameter("offset", "q", word)
            self._unpacking.append(f"const {declaration} = {name}_buffer + {name}_offset;")
        elif type_ in _CODES:
            scalars[declaration] = Parameter("number", _CODES[type_], word, compute)
        else:
            scalars[f"u64 {name}_bits"] = Parameter("number", "Q", word, compute)
            self._unpacking.append(f"const {declaration} = {name}_bits;")

    def _declare_hidden(self) -> None:
        if any(array.size is None for array in ir.allocations(self.program, "shared")):
            self.passed["local ulong16* dynamic_shared"] = Parameter("shared")  # For its alignment.
        if "dynamic_shared_bytes" in self.ops:
            self.passed["u32 dynamic_shared_bytes"] = Parameter("shared_bytes", "I")
        if self.has_mailbox:
            self.passed["global Mailbox* mailbox"] = Parameter("mailbox")
            self.passed["u32 kernel_number"] = Parameter("kernel", "I")
            self.passed["u32 launch"] = Parameter("launch", "I")
        if "print" in self.ops:
            self.passed["global u64* lines"] = Parameter("log")
