import errno
import os
import subprocess
import sys

import pytest

from treadle.compiler import disk_cache
from treadle.compiler.disk_cache import load, store

A, B = "a1" * 32, "a2" * 32


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("data", [b"", b"code", bytes(range(256)) * 999], ids=len)
def test_round_trip(folder, data):
    assert load(A) is None
    store(A, b"replaced")
    store(A, data)
    assert (load(A), load(B), len(files(folder))) == (data, None, 1)


def test_the_folder_is_read_at_each_call(monkeypatch, tmp_path):
    store(A, b"code")
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "other"))
    assert load(A) is None


def test_the_default_folder_is_the_users(monkeypatch):
    platformdirs = pytest.importorskip("platformdirs")
    monkeypatch.setenv("TREADLE_CACHE_DIR", "")
    assert disk_cache.folder() == platformdirs.user_cache_dir("treadle", appauthor=False)


def test_any_flipped_byte_or_truncation_is_a_miss(folder):
    store(A, b"some code")
    (path,) = files(folder)
    good = path.read_bytes()
    for n in range(len(good)):
        for damaged in (good[:n], good[:n] + bytes([good[n] ^ 1]) + good[n + 1 :]):
            path.write_bytes(damaged)
            assert load(A) is None
    store(A, b"rebuilt")
    assert load(A) == b"rebuilt"


def test_an_entry_under_another_key_is_a_miss(folder):
    store(A, b"first")
    store(B, b"second")
    first, second = files(folder)
    second.write_bytes(first.read_bytes())
    assert (load(A), load(B)) == (b"first", None)


def test_a_file_in_place_of_the_folder(folder):
    folder.write_text("mine")
    store(A, b"code")
    assert (load(A), folder.read_text()) == (None, "mine")


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_leaves_nothing_behind(folder, monkeypatch, code):
    def refuse(*paths):
        raise OSError(code, os.strerror(code))

    store(A, b"old")
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    store(B, b"new")
    assert (load(A), load(B), len(files(folder))) == (b"old", None, 1)


def test_the_size_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 400_000)
    for n in range(300):
        store(disk_cache.key_of(str(n)), bytes(5000))
    store(A, bytes(500_000))
    assert 200_000 < sum(path.stat().st_size for path in files(folder)) <= 400_000


def test_eviction_takes_the_stalest_entry_and_nothing_foreign(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 16 * 25_000)
    store(A, bytes(10_000))
    store(B, bytes(10_000))
    entries = files(folder)
    foreign = [folder / "notes.txt", entries[0].with_name(A), entries[0].with_name("my.treadle")]
    for age, path in enumerate(foreign + entries):
        if path in foreign:
            path.write_bytes(bytes(50_000))
        os.utime(path, (age, age))
    assert load(A) is not None
    store("a3", bytes(10_000))
    assert [load(key) is not None for key in (A, B, "a3")] == [True, False, True]
    assert all(path.exists() for path in foreign)


def test_sixteen_processes_at_once(folder):
    # The module is run from its file, which spares each process the import of NumPy.
    script = f"""if True:
        import runpy, sys, types
        sys.modules["treadle.compiler.interruptions"] = types.SimpleNamespace(uninterrupted=None)
        cache = runpy.run_path({disk_cache.__file__!r})
        for n in range(60):
            key, data = f"{{n % 5:064x}}", bytes([n % 5]) * 50_000
            cache["store"](key, data)
            assert cache["load"](key) == data
    """
    processes = [subprocess.Popen([sys.executable, "-S", "-c", script]) for _ in range(16)]
    assert [process.wait() for process in processes] == [0] * 16
    assert len(files(folder)) == 5
    assert load(f"{3:064x}") == bytes([3]) * 50_000
