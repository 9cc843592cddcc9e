"""Compiling, linking and storing object code, none of which needs a GPU."""

import dataclasses
import io
import pickle
import sys

import pytest

import treadle as td
from treadle.backends.cuda import flags, toolkit
from treadle.core import (
    CUDAError,
    Device,
    Kernel,
    Linker,
    LinkerOptions,
    NVRTCError,
    ObjectCode,
    Program,
    ProgramOptions,
)
from treadle.core.typing import CompilerBackendType, ObjectCodeFormatType, SourceCodeType

DIVIDE = 'extern "C" __global__ void divide(float* x) { x[0] = x[1] / x[2] * x[3] + x[4]; }'
CALLER = """
extern __device__ int twice(int);
extern "C" __global__ void call(int* x) { *x = twice(*x); }
"""
CALLEE = "__device__ int twice(int x) { return 2 * x; }"
NVVM_IR = """
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-\
f32:32:32-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
define void @answer(i32* %x) {
  store i32 42, i32* %x
  ret void
}
!nvvm.annotations = !{!0}
!0 = !{void (i32*)* @answer, !"kernel", i32 1}
!nvvmir.version = !{!1}
!1 = !{i32 2, i32 0}
"""

# Written by the first release. Never regenerate it: add a sample for each new format.
STORED_IN_FORMAT_1 = (
    b"\x80\x04\x95c\x00\x00\x00\x00\x00\x00\x00\x8c\x18treadle.core.object_code\x94\x8c\nOb"
    b"jectCode\x94\x93\x94)\x81\x94(K\x01C\x0c.version 7.0\x94\x8c\x03ptx\x94\x8c\x06st"
    b"ored\x94}\x94\x8c\x04f<1>\x94\x8c\x04_Z1f\x94st\x94b."
)


def needs(tool):
    try:
        toolkit.load(tool)
    except CUDAError as error:
        pytest.skip(str(error))


@pytest.fixture
def nvrtc():
    needs("nvrtc")


@pytest.fixture
def nvjitlink(nvrtc):
    needs("nvjitlink")


def build(source, target, *args, **options):
    return Program(source, "c++", {"arch": "sm_90"} | options).compile(target, *args)


def relocatable(target):
    return [
        build(source, target, name=name, relocatable_device_code=True)
        for name, source in [("caller", CALLER), ("callee", CALLEE)]
    ]


def test_each_target(nvrtc):
    program = Program(DIVIDE, SourceCodeType.CXX, ProgramOptions(name="d.cu", arch="sm_80"))
    ptx, cubin, ltoir = map(program.compile, ["ptx", ObjectCodeFormatType.CUBIN, "ltoir"])
    assert b".target sm_80" in ptx.code and b".entry divide" in ptx.code and b"\0" not in ptx.code
    assert cubin.code.startswith(b"\x7fELF")
    assert len(ltoir.code) > 100
    assert [code.code_type for code in (ptx, cubin, ltoir)] == ["ptx", "cubin", "ltoir"]
    assert cubin.name == "d.cu"
    assert program.backend is CompilerBackendType.NVRTC


def test_the_default_architecture_is_the_current_devices(nvrtc, device):
    major, minor = device.compute_capability if device.compute_capability.major else (9, 0)
    assert b".target sm_%d%d" % (major, minor) in Program(DIVIDE, "c++").compile("ptx").code


@pytest.mark.parametrize(
    "option, text",
    [
        ({"ftz": True}, b"div.rn.ftz"),
        ({"prec_div": False}, b"div.full"),
        ({"fma": False}, b"mul.rn"),
        ({"use_fast_math": True}, b"div.approx"),
        ({"lineinfo": True}, b".loc"),
        ({"debug": True}, b"debug"),
        ({"define_macro": "divide=a"}, b".entry a("),
        ({"define_macro": ("divide", "b")}, b".entry b("),
        ({"define_macro": ["ON", ("divide", "c")]}, b".entry c("),
        ({"define_macro": (("N", 1), ("divide", "d"))}, b".entry d("),
    ],
    ids=str,
)
def test_an_option_changes_the_code(nvrtc, option, text):
    assert text not in build(DIVIDE, "ptx").code
    assert text in build(DIVIDE, "ptx", **option).code


def test_every_option_has_a_spelling():
    for kind, spellings in [(ProgramOptions, flags.NVRTC), (LinkerOptions, flags.NVJITLINK)]:
        assert {field.name for field in dataclasses.fields(kind)} == {"name", *spellings}


def test_name_expressions(nvrtc):
    source = "template <class T> __global__ void zero(T* x) { *x = 0; }"
    code = build(source, "ptx", ["zero<float>", "zero<int>"])
    assert list(code.symbol_mapping) == ["zero<float>", "zero<int>"]
    assert all(f".entry {symbol}(".encode() in code.code for symbol in code.symbol_mapping.values())
    with pytest.raises(TypeError, match="sequence"):
        build(source, "ptx", "zero<float>")


def test_a_compile_error_holds_the_log(nvrtc):
    with pytest.raises(NVRTCError, match=r'bad.cu\(2\): error: identifier "y" is undefined'):
        build("__global__ void f(int* x) {\n *x = y; }", "cubin", name="bad.cu")


@pytest.mark.parametrize("arch, remedy", [("sm_20", "cuda12"), ("sm_990", "--upgrade")])
def test_an_unknown_architecture_says_what_to_install(nvrtc, arch, remedy):
    with pytest.raises(NVRTCError, match=f"does not know {arch}.*pip install.*{remedy}"):
        build(DIVIDE, "cubin", arch=arch)


@pytest.mark.parametrize("tool", ["nvrtc", "nvjitlink", "nvvm"])
def test_a_missing_tool_says_what_to_install(monkeypatch, tool):
    monkeypatch.setitem(sys.modules, f"cuda.bindings.{tool}", None)
    with pytest.raises(CUDAError, match=r'could not be loaded: run pip install ".\[cuda\]"'):
        toolkit.load.__wrapped__(tool)


def test_bad_programs_are_refused():
    for error, text, action in [
        (ValueError, r"choose from 'c\+\+', 'ptx', 'nvvm'", lambda: Program("", "cuda")),
        (TypeError, "str or bytes", lambda: Program(None, "c++")),
        (ValueError, "zero byte", lambda: Program("a\0b", "c++")),
        (TypeError, "ProgramOptions", lambda: Program("", "c++", ["-G"])),
        (TypeError, "a macro is", lambda: Program("", "c++", {"define_macro": [1]})),
        (ValueError, "like 'sm_90'", lambda: build("", "ptx", arch="90")),
        (ValueError, "real architecture", lambda: build("", "cubin", arch="compute_90")),
        (ValueError, "choose from 'ptx', 'cubin', 'ltoir'", lambda: build("", "fatbin")),
        (RuntimeError, "not made directly", ObjectCode),
        (RuntimeError, "not made directly", Kernel),
        (ValueError, "empty", lambda: ObjectCode.from_cubin(b"")),
        (ValueError, "as bytes", lambda: ObjectCode.from_ptx(".version 7.0\n")),
        (ValueError, "at least one", Linker),
        (TypeError, "expected an ObjectCode", lambda: Linker(b"code")),
    ]:
        with pytest.raises(error, match=text):
            action()


def test_closed_tools_are_refused():
    with Program(DIVIDE, "c++") as program, Linker(ObjectCode.from_ptx(b"x")) as linker:
        assert not program.is_closed and not linker.is_closed
    for action in program.compile, linker.link:
        with pytest.raises(RuntimeError, match="closed"):
            action("cubin")


def test_a_second_compile_comes_from_the_disk_with_its_log_and_names(nvrtc):
    source = "template <int> __global__ void cached() { int unused; }"
    logs = io.StringIO(), io.StringIO()
    first = build(source, "cubin", ["cached<1>"], logs[0])
    before = td.cache_info()
    second = build(source, "cubin", ["cached<1>"], logs[1])
    after = td.cache_info()
    assert (after.compilations, after.disk_hits) == (before.compilations, before.disk_hits + 1)
    assert (second.code, second.symbol_mapping) == (first.code, first.symbol_mapping)
    assert "unused" in logs[0].getvalue() == logs[1].getvalue()


@pytest.mark.parametrize("line", ['#include "n.h"', '#inc\\\nlude "n.h"', None])
def test_an_edited_header_is_read_again(nvrtc, tmp_path, line):
    source = f"{line or ''}\n__global__ void f(int* x) {{ *x = N; }}"
    options = {"include_path": tmp_path, "pre_include": None if line else "n.h"}
    for number in 12345, 54321:
        (tmp_path / "n.h").write_text(f"#define N {number}\n")
        assert b"%d" % number in build(source, "ptx", **options).code


def test_a_cache_of_ones_own(nvrtc):
    cache, program = {}, Program(DIVIDE, "c++", {"arch": "sm_90"})
    first = program.compile("cubin", cache=cache)
    before = td.cache_info()[:2]
    assert program.compile("cubin", cache=cache).code == first.code
    assert len(cache) == 1 and td.cache_info()[:2] == before


@pytest.mark.parametrize("target", ["ptx", "cubin"])
def test_link(nvjitlink, target):
    options = LinkerOptions(name="both", arch="sm_90", verbose=True)
    linker = Linker(*relocatable(target), options=options)
    linked = linker.link("cubin")
    assert linked.code.startswith(b"\x7fELF") and linked.name == "both"
    assert "call" in linker.get_info_log() and not linker.get_error_log()
    assert Linker.which_backend() == "nvJitLink"


def test_link_time_optimization_inlines(nvjitlink):
    pieces = relocatable("ltoir")
    ptx = Linker(*pieces, options={"arch": "sm_90", "link_time_optimization": True}).link("ptx")
    assert b".entry call" in ptx.code and b"twice" not in ptx.code.partition(b".entry")[2]
    with pytest.raises(ValueError, match="link_time_optimization"):
        Linker(*pieces).link("cubin")


def test_a_link_error_holds_the_log(nvjitlink):
    linker = Linker(relocatable("ptx")[0], options={"arch": "sm_90"})
    with pytest.raises(CUDAError, match="twice"):
        linker.link("cubin")
    assert "twice" in linker.get_error_log()


def test_damaged_input_is_not_linked(nvjitlink):
    cubin = relocatable("cubin")[1].code
    with pytest.raises(ValueError, match="cut short"):
        Linker(ObjectCode.from_cubin(cubin[:-9]), options={"arch": "sm_90"}).link("cubin")
    with pytest.raises(CUDAError, match="link failed"):
        Linker(ObjectCode.from_ptx(b"words"), options={"arch": "sm_90"}).link("cubin")


def test_ptx_as_a_program(nvjitlink):
    program = Program(build(DIVIDE, "ptx").code.decode(), "ptx", {"arch": "sm_90"})
    assert program.compile("cubin").code.startswith(b"\x7fELF")
    assert program.backend == "nvJitLink"


def test_nvvm_ir_as_a_program():
    needs("nvvm")
    program = Program(NVVM_IR, "nvvm", {"arch": "sm_90", "ftz": True})
    assert b".entry answer" in program.compile("ptx").code
    assert program.compile("ltoir").code_type == "ltoir"
    with pytest.raises(CUDAError, match="did not compile"):
        Program("define", "nvvm", {"arch": "sm_90"}).compile("ptx")


@pytest.mark.parametrize("kind", [kind for kind in ObjectCodeFormatType if kind != "opencl"])
def test_object_code_from_a_file_pickles_by_value(tmp_path, kind):
    path = tmp_path / "code"
    path.write_bytes(b"bytes")
    code = getattr(ObjectCode, f"from_{kind}")(path, name="n", symbol_mapping={"a": "b"})
    path.unlink()
    copy = pickle.loads(pickle.dumps(code))
    assert (copy.code, copy.name, copy.symbol_mapping) == (b"bytes", "n", {"a": "b"})
    assert copy.code_type is kind


def test_stored_pickles_load():
    code = pickle.loads(STORED_IN_FORMAT_1)
    assert (code.code, code.code_type, code.name) == (b".version 7.0", "ptx", "stored")
    assert code.symbol_mapping == {"f<1>": "_Z1f"}
    with pytest.raises(ValueError, match="format 99: upgrade"):
        pickle.loads(STORED_IN_FORMAT_1.replace(b"(K\x01", b"(K\x63"))


def test_the_cpu_refuses_object_code():
    with Device("cpu") as cpu:
        assert not cpu.can_load("ptx")
        with pytest.raises(td.UnsupportedError, match="cannot load ptx code"):
            ObjectCode.from_ptx(b".version 7.0").get_kernel("f")
