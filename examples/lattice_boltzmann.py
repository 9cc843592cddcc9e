"""Flow past a cylinder, by the lattice-Boltzmann method: a kernel as numba.cuda users write it."""

import argparse
import math

import numpy as np

import treadle as cuda

SPEED = 0.1  # Of the wind, in cells a step.
VISCOSITY = 0.015

# A cell holds nine populations: one at rest, and one on its way to each neighbour.
CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1], np.int32)
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1], np.int32)
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, np.float32)
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6], np.int32)


def equilibrium(k, density, ux, uy):
    along = 3 * (CX[k] * ux + CY[k] * uy)
    return WEIGHTS[k] * density * (1 + along + along**2 / 2 - 1.5 * (ux**2 + uy**2))


@cuda.jit
def stream_and_collide(now, then, solid):
    x, y = cuda.grid(2)
    height, width = solid.shape
    if x >= width or y >= height:
        return
    arrived = cuda.local.array(9, cuda.float32)
    density = ux = uy = 0.0
    for k in range(9):
        arrived[k] = now[k, (y - CY[k]) % height, (x - CX[k]) % width]
        density += arrived[k]
        ux += CX[k] * arrived[k]
        uy += CY[k] * arrived[k]
    ux, uy, rate = ux / density, uy / density, 1 / (3 * VISCOSITY + 0.5)
    if x == 0:  # The fan: it sets the velocity, and neither adds nor removes fluid.
        ux, uy, rate = SPEED, 0, 1
    for k in range(9):
        if solid[y, x]:
            then[k, y, x] = arrived[OPPOSITE[k]]
        else:
            then[k, y, x] = arrived[k] + rate * (equilibrium(k, density, ux, uy) - arrived[k])


def draw(ux, uy, solid, path):
    """The vorticity: blue for one sense of turning, and red for the other."""
    from PIL import Image

    curl = (np.gradient(uy, axis=1) - np.gradient(ux, axis=0)) * len(solid) / (25 * SPEED)
    colours = [(30, 90, 190), (255, 255, 255), (200, 50, 40)]
    pixels = np.dstack([np.interp(curl, (-1, 0, 1), ramp) for ramp in np.transpose(colours)])
    pixels[solid] = 60
    Image.fromarray(pixels.astype(np.uint8)).save(path)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", nargs="?", help="a PNG file to write; needs Pillow")
parser.add_argument("--size", type=int, default=16, help="cells across the channel")
parser.add_argument("--steps", type=int, default=40)
args = parser.parse_args()
if args.size < 16 or args.steps < 1:
    parser.error("the size must be at least 16, and the steps at least 1")

height, width = args.size, 4 * args.size
y, x = np.mgrid[:height, :width]
solid = np.hypot(x - 0.6 * height, y - 0.49 * height) < height / 12
nudge = 0.1 * SPEED * np.sin(2 * np.pi * x / width)  # Without it, the wake is long in breaking up.
start = np.array([equilibrium(k, 1, SPEED * ~solid, nudge) for k in range(9)], np.float32)

now, then, obstacle = cuda.to_device(start), cuda.to_device(start), cuda.to_device(solid)
blocks = math.ceil(width / 16), math.ceil(height / 16)
for _ in range(args.steps):
    stream_and_collide[blocks, (16, 16)](now, then, obstacle)
    now, then = then, now

populations = now.copy_to_host().astype(np.float64)
density = populations.sum(axis=0)
ux, uy = (np.tensordot(c, populations, 1) / density for c in (CX, CY))
wake = ux[height // 2, math.ceil(0.7 * height) + 1]
np.testing.assert_allclose(density.mean(), 1, rtol=1e-3)  # Mass is conserved.
np.testing.assert_allclose(ux[:, 0], SPEED, rtol=1e-4)
assert wake < SPEED / 2 < SPEED < ux.max()  # The fluid is sheltered behind, and hurries past.
print(f"mean density {density.mean():.5f}; speed {wake:.3f} in the wake, {ux.max():.3f} at most")
if args.picture:
    draw(ux, uy, solid, args.picture)
