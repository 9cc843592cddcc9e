"""Equalise the contrast of an image or a .npy file, and find its edges. Needs Pillow."""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import treadle as td


def load(path):
    """Rows by columns by channels: grey or RGB, and perhaps alpha."""
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            pixels = np.lib.format.read_array(file, allow_pickle=False)
    else:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image)
            is_deep = upright.mode.startswith(("I", "F"))  # RGBA would clip these to 8 bits.
            pixels = np.asarray(upright if is_deep else upright.convert("RGBA"))
    if pixels.dtype.kind not in "biuf" or pixels.itemsize > 8:
        raise ValueError(f"pixels must be real numbers of up to 64 bits, not {pixels.dtype}")
    if pixels.ndim not in (2, 3) or not pixels.size or np.atleast_3d(pixels).shape[2] > 4:
        raise ValueError(f"shape {pixels.shape} is not rows by columns by up to 4 channels")
    return np.atleast_3d(pixels).astype(pixels.dtype.newbyteorder("="), order="C", copy=False)


def brightness(pixels):
    x = td.astype(td.asarray(pixels), td.float64)
    if not td.all(td.isfinite(x)):
        raise ValueError("some pixels are NaN or infinite")
    channels = td.unstack(x, axis=2)
    grey = channels[0]
    if len(channels) >= 3:
        grey = 0.299 * channels[0] + 0.587 * channels[1] + 0.114 * channels[2]
    if len(channels) % 2 == 0:  # What is transparent becomes as bright as the brightest value.
        opacity = channels[-1] / (float(td.max(channels[-1])) or 1.0)
        grey = opacity * grey + (1.0 - opacity) * td.max(x)
    return grey


def equalise(grey):
    """For each pixel, the share of all pixels that are darker, with equal ones counting half."""
    ordered = td.sort(grey.ravel())
    darker, not_brighter = (td.searchsorted(ordered, grey, side=side) for side in ("left", "right"))
    return (darker + not_brighter) / (2 * grey.size)


def sobel(grey):
    """The length of the gradient, as a share of the longest. The border is repeated outward."""
    x = td.concat([grey[:1], grey, grey[-1:]])
    x = td.concat([x[:, :1], x, x[:, -1:]], axis=1)
    down, across = x[2:] - x[:-2], x[:, 2:] - x[:, :-2]
    length = td.hypot(
        down[:, :-2] + 2.0 * down[:, 1:-1] + down[:, 2:],
        across[:-2] + 2.0 * across[1:-1] + across[2:],
    )
    return length / (float(td.max(length)) or 1.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path, help="an image, in the format that its suffix names")
    parser.add_argument("--no-edges", action="store_true", help="only equalise the contrast")
    args = parser.parse_args()
    if Image.registered_extensions().get(args.output.suffix.lower()) not in Image.SAVE:
        sys.exit(f"cannot write {args.output}: give it an image's suffix, such as .png")

    try:
        grey = brightness(load(args.input))
    except Exception as error:  # Decoders raise many kinds for a damaged file.
        sys.exit(f"cannot read {args.input}: {getattr(error, 'strerror', None) or error}")

    result = equalise(grey) if args.no_edges else sobel(equalise(grey))
    image = Image.fromarray(td.astype(td.round(255.0 * result), td.uint8).copy_to_host())

    try:
        if args.output.exists() and args.output.samefile(args.input):
            raise ValueError("it is the input")
        image.save(args.output)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot write {args.output}: {getattr(error, 'strerror', None) or error}")
    print(f"wrote {args.output}, {image.width} x {image.height} pixels")


if __name__ == "__main__":
    main()
