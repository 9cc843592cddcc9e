"""examples/edges.py, on files as people save them."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

MAIN = runpy.run_path(str(Path(__file__).parents[1] / "examples/edges.py"))["main"]
GREY = np.random.default_rng(0).integers(0, 200, (9, 14), np.uint8)


@pytest.fixture
def edges(device, tmp_path, monkeypatch):
    """Runs the example in an empty folder, and gives the pixels that it wrote."""
    monkeypatch.chdir(tmp_path)

    def run(source, target="out.png", *options):
        monkeypatch.setattr(sys, "argv", ["edges.py", source, target, *options])
        MAIN()
        with Image.open(target) as image:
            return np.asarray(image)

    return run


def equalised(grey):
    return np.array([[np.mean(grey < x) + np.mean(grey == x) / 2 for x in row] for row in grey])


def expected_edges(grey):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(equalised(grey), 1, "edge"), (3, 3))
    weights = np.outer([1, 2, 1], [-1, 0, 1])
    length = np.hypot(*((windows * w).sum(axis=(2, 3)) for w in (weights, weights.T)))
    return 255 * length / length.max()


def save_with_palette(name):
    image = Image.fromarray(255 - GREY)
    image.putpalette(np.arange(256, dtype=np.uint8)[::-1].repeat(3).tobytes())
    image.save(name)


def save_on_its_side(name):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown turned clockwise.
    Image.fromarray(np.rot90(GREY)).save(name, exif=exif)


FILES = {
    "grey.png": lambda name: Image.fromarray(GREY).save(name),
    "rgb.bmp": lambda name: Image.fromarray(GREY).convert("RGB").save(name),
    "rgba.png": lambda name: Image.fromarray(GREY).convert("RGBA").save(name),
    "palette.png": save_with_palette,
    "16 bits.png": lambda name: Image.fromarray(GREY * np.uint16(300)).save(name),
    "16 bits.TIF": lambda name: Image.fromarray((GREY * np.uint16(300)).astype(">u2")).save(name),
    "turned.png": save_on_its_side,
    "fortran.npy": lambda name: np.save(name, np.asfortranarray(GREY - 1e9)),
    "big-endian.npy": lambda name: np.save(name, np.dstack([GREY] * 3).astype(">f8")),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_a_picture_has_the_same_edges(edges, name):
    FILES[name](name)
    np.testing.assert_allclose(edges(name), expected_edges(GREY), atol=0.501)


def test_colours_are_weighted_and_what_is_transparent_is_white(edges):
    pixels = [[(0, 0, 0, 0), (0, 255, 0, 255), (255, 0, 0, 255), (0, 0, 255, 255)]]
    Image.fromarray(np.uint8(pixels)).save("in.png")
    assert edges("in.png", "out.png", "--no-edges").tolist() == [[223, 159, 96, 32]]


def test_one_pixel_has_no_edges(edges):
    np.save("in.npy", [[3.0]])
    assert edges("in.npy").tolist() == [[0]]


def save_half(name):
    FILES["grey.png" if name.endswith("png") else "fortran.npy"](name)
    Path(name).write_bytes(Path(name).read_bytes()[:150])


BAD_FILES = {
    "missing.png": (lambda name: None, "No such file"),
    "text.png": (lambda name: Path(name).write_text("hello"), "cannot identify"),
    "half.png": (save_half, "truncated"),
    "half.npy": (save_half, "read all data|reshape"),
    "line.npy": (lambda name: np.save(name, GREY[0]), r"shape \(14,\)"),
    "empty.npy": (lambda name: np.save(name, GREY[:0]), r"shape \(0, 14\)"),
    "planes.npy": (lambda name: np.save(name, [GREY] * 3), r"shape \(3, 9, 14\)"),
    "complex.npy": (lambda name: np.save(name, GREY * 1j), "not complex128"),
    "objects.npy": (lambda name: np.save(name, GREY.astype(object)), "Object arrays"),
    "nan.npy": (lambda name: np.save(name, [[1, np.nan]]), "NaN"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused(edges, name):
    save, message = BAD_FILES[name]
    save(name)
    with pytest.raises(SystemExit, match=f"cannot read {name}: .*({message})"):
        edges(name)
    assert not Path("out.png").exists()


@pytest.mark.parametrize("target", ["./in.png", "link.png", "no/folder.png", "out.psd"])
def test_a_bad_output_is_refused_and_the_input_stays(edges, target):
    Image.fromarray(GREY).save(source := Path("in.png"))
    Path("link.png").hardlink_to(source)
    before = source.read_bytes()
    with pytest.raises(SystemExit, match="cannot write"):
        edges("in.png", target)
    assert source.read_bytes() == before
