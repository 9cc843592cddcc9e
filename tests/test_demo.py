import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

import treadle as td
from treadle.tools import demo
from treadle.tools.cli import main
from treadle.tools.demo import exhibits, picture


def read_png(path):
    data = path.read_bytes()
    assert data[:8] == b"\x89PNG\r\n\x1a\n"
    chunks, at = {}, 8
    while at < len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        body, checksum = struct.unpack_from(f">{size}sI", data, at + 8)
        assert checksum == zlib.crc32(kind + body)
        chunks[kind] = body
        at += size + 12
    assert list(chunks) == [b"IHDR", b"IDAT", b"IEND"]
    width, height, *layout = struct.unpack(">2I5B", chunks[b"IHDR"])
    assert layout == [8, 2, 0, 0, 0]
    rows = np.frombuffer(zlib.decompress(chunks[b"IDAT"]), np.uint8).reshape(height, -1)
    assert not rows[:, 0].any()
    return rows[:, 1:].reshape(height, width, 3)


def show_only_a_small_julia_set(monkeypatch, reference=exhibits.julia_in_numpy):
    axis = np.linspace(-1, 1, 16)
    small = exhibits.Exhibit("", exhibits.julia[1, (16, 16)], [axis, axis], reference)
    monkeypatch.setattr(demo, "make_exhibits", lambda: {"Julia set": small})


def test_demo_checks_each_kernel_and_draws(device, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    assert capsys.readouterr().out.count("matches") == 5
    image = read_png(tmp_path / "treadle-demo.png")
    assert image.shape == (800, 1280, 3)
    assert len(np.unique(image[400], axis=0)) > 100


def test_the_select_counts_what_it_drops_and_each_output_is_checked(device):
    def miscount(*inputs):
        return [*exhibits.drop_outliers_in_numpy(*inputs)[:2], np.array([2, 1])]

    inputs = [np.array([5, 1, -4, -3, 9, 0], np.float32), np.array([3], np.float32)]
    outcome = demo.measure(exhibits.Exhibit("", exhibits.drop_outliers, inputs, miscount))
    assert [result.tolist() for result in outcome.results] == [[1, -3, 0], [3], [1, 2]]
    assert not outcome.is_right


def test_a_wrong_result_fails_the_demo(device, tmp_path, monkeypatch, capsys):
    show_only_a_small_julia_set(monkeypatch, lambda *axes: exhibits.julia_in_numpy(*axes) + 1)
    assert main(["demo", "--output", str(tmp_path / "wrong.png")]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_an_unwritable_output_is_a_clear_error(device, tmp_path, monkeypatch, capsys):
    show_only_a_small_julia_set(monkeypatch)
    output = str(tmp_path / "missing" / "julia.png")
    assert main(["demo", "--output", output]) == 1
    assert capsys.readouterr().err == (
        f"treadle: error: cannot write the picture to {output!r}: No such file or directory\n"
    )


def test_a_bad_device_setting_is_a_clear_error(monkeypatch):
    monkeypatch.setenv("TREADLE_DEVICE", "abacus")
    run = subprocess.run([sys.executable, "-m", "treadle", "demo"], capture_output=True, text=True)
    assert run.returncode == 1
    assert run.stderr.startswith("treadle: error: TREADLE_DEVICE='abacus' does not name a device")


def test_png_holds_the_pixels(tmp_path, rng):
    image = rng.integers(0, 256, (5, 7, 3), np.uint8)
    picture.write_png(str(tmp_path / "noise.png"), image)
    np.testing.assert_array_equal(read_png(tmp_path / "noise.png"), image)


def test_module_prints_the_version():
    printed = subprocess.check_output([sys.executable, "-m", "treadle", "--version"], text=True)
    assert printed == f"treadle {td.__version__}\n"


@pytest.mark.parametrize("arguments", [[], ["dance"], ["demo", "--output"]])
def test_bad_usage_is_explained(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage: treadle" in capsys.readouterr().err
