"""The caches, as kernels use them."""

import errno
import gc
import os
import tracemalloc

import numpy as np
import pytest

import treadle as td
from treadle.compiler import disk_cache
from treadle.compiler.cache import clear_all_caches
from treadle.kernel.variants import MAX_VARIANTS

pytestmark = pytest.mark.usefixtures("device")


def put(out):
    out[0] = 42


def run_afresh():
    """Launch as a new process would. Gives its compilations and its disk hits."""
    clear_all_caches()
    before = td.cache_info()
    td.jit(put)[1, 1](out := np.zeros(1))
    after = td.cache_info()
    assert out[0] == 42 and after.entries > before.entries
    return after.compilations - before.compilations, after.disk_hits - before.disk_hits


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_disk_spares_a_compilation(folder):
    assert [run_afresh(), run_afresh()] == [(1, 0), (0, 1)]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-100], lambda data: data[:200] + b"\xcc" + data[201:]],
    ids=["empty", "cut", "changed"],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    run_afresh()
    for entry in folder.glob("*/*"):
        entry.write_bytes(damage(entry.read_bytes()))
    assert [run_afresh(), run_afresh()] == [(1, 0), (0, 1)]


def test_a_file_in_place_of_the_folder(folder):
    folder.write_text("mine")
    assert [run_afresh(), run_afresh()] == [(1, 0), (1, 0)]
    assert folder.read_text() == "mine"


def test_a_read_only_folder_is_still_read(folder, monkeypatch):
    def refuse(*args, **keywords):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    def open_to_read(path, mode):
        return open(path, mode) if mode == "rb" else refuse()

    # Permissions would not stop an administrator.
    with monkeypatch.context() as read_only:
        read_only.setattr(disk_cache, "open", open_to_read, raising=False)
        assert [run_afresh(), run_afresh()] == [(1, 0), (1, 0)]
    run_afresh()
    monkeypatch.setattr(disk_cache, "open", open_to_read, raising=False)
    monkeypatch.setattr(os, "utime", refuse)
    assert run_afresh() == (0, 1)


def test_a_full_folder(folder, device):
    if device.can_load("opencl"):
        pytest.skip("the limit on files would also stop the driver's compiler")
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        counts = [run_afresh(), run_afresh()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert counts == [(1, 0), (1, 0)]
    assert not list(folder.glob("*/*"))


def test_an_edited_helper_is_not_served_from_the_disk(folder, write, python):
    script = """
        import numpy as np, treadle as td, helpers

        @td.jit
        def put(out):
            out[0] = helpers.number()

        put[1, 1](out := np.zeros(1, int))
        print(out[0], td.cache_info().compilations)
    """
    for number, expected in [(5, "5 1"), (6, "6 1"), (5, "5 0")]:
        write(f"def number(): return {number}", "helpers")
        assert python(script, PYTHONDONTWRITEBYTECODE="1") == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_sixteen_processes_fill_one_empty_folder(folder, python):
    script = """
        import multiprocessing, warnings
        import llvmlite.binding, numpy as np, treadle as td

        @td.jit
        def square(x):
            x[td.grid(1)] **= 2

        def work(barrier):
            barrier.wait()
            square[1, 4](x := np.arange(4))
            assert x.tolist() == [0, 1, 4, 9]

        warnings.simplefilter("ignore", DeprecationWarning)
        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(16)
        children = [context.Process(target=work, args=[barrier]) for _ in range(16)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        work(context.Barrier(1))
        print({child.exitcode for child in children}, *td.cache_info()[:2])
    """
    assert python(script) == "{0} 0 1"
    assert {entry.suffix for entry in folder.glob("*/*")} == {".treadle"}


def test_launches_leave_nothing_behind():
    kernel, out = td.jit(put), np.zeros(1)

    def memory_after_launches(start):
        for blocks in range(start, start + 1000):
            kernel[blocks, 1](out)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    kernel[1, 1](out)
    tracemalloc.start()
    try:
        first, second = memory_after_launches(1), memory_after_launches(1001)
    finally:
        tracemalloc.stop()
    assert second - first < 64_000  # Up to 64 configurations are remembered.


def test_the_variants_of_one_kernel_are_bounded():
    @td.jit
    def put(out):
        out[0] = 0 if name == "" else 42

    entries = []
    for n in range(3 * MAX_VARIANTS):
        name = f"{n:03}"
        put[1, 1](out := np.zeros(1))
        assert out[0] == 42
        entries.append(td.cache_info().entries)
    assert entries[-1] <= entries[MAX_VARIANTS]


@pytest.mark.parametrize(
    ("expression", "value"),
    [("math.exp(x[0] - 4)", 1), ("np.sqrt(x[0])", 2), ("operator.neg(x[0])", -4), ("x.sum()", 4),
     ("np.sum(x)", 4), ("td.pow(x[0], 2)", 16), ("x[0] ** 0.5", 2), ("x[0] // 3", 1)],
)  # fmt: skip
def test_builtins_that_load_on_use_are_found_first_thing(python, device, expression, value):
    script = f"""
        import math, operator, sys, numpy as np, treadle as td

        @td.jit
        def kernel(x):
            x[0] = {expression}

        assert "treadle.lang.math" not in sys.modules
        kernel[1, 1](x := np.full(1, 4.0))
        print(x[0])
    """
    assert float(python(script, TREADLE_DEVICE=device.filter_string)) == value
