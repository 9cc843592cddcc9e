"""A Lennard-Jones gas that condenses, in two dimensions. Atomics build its lists of neighbours."""

import argparse
import math

import numpy as np

import treadle as cuda

CUTOFF = 2.5
SHIFT = 4 * (CUTOFF**-12 - CUTOFF**-6)  # So that the potential is 0 at the cutoff.
SPACING = 1.6
DT = 0.004
TEMPERATURE = 0.4
STEPS_PER_COOLING = 50


def cell_of(point, box, cells):
    return int(point[0] / box * cells) % cells, int(point[1] / box * cells) % cells


@cuda.jit
def drift_and_bin(position, velocity, force, box, dt, first, following):
    """Each cell gets a linked list of its atoms."""
    i = cuda.grid(1)
    if i < len(position):
        for k in range(2):
            velocity[i, k] += dt / 2 * force[i, k]
            position[i, k] += dt * velocity[i, k]
            position[i, k] -= box * math.floor(position[i, k] / box)
        following[i] = cuda.atomic.exch(first, cell_of(position[i], box, len(first)), i)


@cuda.jit
def interact(position, velocity, force, box, dt, first, following, potential):
    i = cuda.grid(1)
    if i >= len(position):
        return
    (x, y), cells = position[i], len(first)
    column, row = cell_of((x, y), box, cells)
    fx = fy = energy = 0.0
    for near in range(9):
        j = first[(column + near // 3 - 1) % cells, (row + near % 3 - 1) % cells]
        while j >= 0:
            dx, dy = x - position[j, 0], y - position[j, 1]
            dx, dy = dx - box * np.rint(dx / box), dy - box * np.rint(dy / box)
            r2 = dx**2 + dy**2
            if j != i and r2 < CUTOFF**2:
                attraction = 1 / r2**3
                push = 24 * attraction * (2 * attraction - 1) / r2
                fx, fy = fx + push * dx, fy + push * dy
                energy += 4 * attraction * (attraction - 1) - SHIFT
            j = following[j]
    force[i], potential[i] = (fx, fy), energy / 2
    velocity[i, 0] += dt / 2 * fx
    velocity[i, 1] += dt / 2 * fy


def advance(steps, dt=DT):
    """Take steps of velocity Verlet, and give the kinetic and the potential energy of an atom."""
    state = position, velocity, force, box, dt, first, following
    for _ in range(steps):
        first.copy_to_device(no_atoms)
        drift_and_bin[math.ceil(atoms / 128), 128](*state)
        interact[math.ceil(atoms / 128), 128](*state, potential)
    return (velocity.copy_to_host() ** 2).mean(), potential.copy_to_host().mean()


def draw(path, scale=5, oversampling=4):
    """Atoms are orange where they are free, and blue where they are bound."""
    from PIL import Image, ImageDraw

    unit = scale * oversampling
    image = Image.new("RGB", (round(box * unit),) * 2, "white")
    bound = np.clip(potential.copy_to_host() / -3, 0, 1)[:, None]
    colours = (bound * (30, 90, 190) + (1 - bound) * (240, 140, 30)).astype(int)
    for centre, colour in zip(position.copy_to_host() * unit, colours, strict=True):
        ImageDraw.Draw(image).ellipse([*(centre - unit / 2), *(centre + unit / 2)], tuple(colour))
    image.reduce(oversampling).quantize(32).save(path)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", nargs="?", help="a PNG file to write; needs Pillow")
parser.add_argument("--size", type=int, default=12, help="atoms along an edge")
parser.add_argument("--coolings", type=int, default=0, help=f"of {STEPS_PER_COOLING} steps each")
args = parser.parse_args()
if args.size < 5:
    parser.error("the size must be at least 5, for three cells along an edge")

atoms, box = args.size**2, args.size * SPACING
lattice = (np.indices((args.size, args.size)).reshape(2, -1).T + 0.5) * SPACING
thermal = np.random.default_rng(0).normal(0, math.sqrt(TEMPERATURE), (atoms, 2))
position, velocity, force = (
    cuda.to_device(np.ascontiguousarray(a, np.float32)) for a in (lattice, thermal, 0 * thermal)
)
no_atoms = np.full((int(box / CUTOFF),) * 2, -1, np.int32)
first, following = cuda.to_device(no_atoms), cuda.device_array(atoms, np.int32)
potential = cuda.device_array(atoms, np.float32)

before = advance(1, dt=0.0)
for _ in range(args.coolings):
    kinetic, _ = advance(STEPS_PER_COOLING)
    velocity *= math.sqrt(TEMPERATURE / kinetic)
    before = advance(1, dt=0.0)
after = advance(STEPS_PER_COOLING)

np.testing.assert_allclose(sum(after), sum(before), atol=2e-3)  # Energy is conserved.
points = position.copy_to_host().astype(np.float64)
apart = (points[:100, None] - points + box / 2) % box - box / 2  # Some atoms against all others.
r2 = np.where(np.eye(len(apart), atoms), np.inf, (apart**2).sum(axis=2))
expected = (4 * (r2**-6 - r2**-3) - SHIFT).sum(axis=1, where=r2 < CUTOFF**2) / 2
np.testing.assert_allclose(potential.copy_to_host()[:100], expected, atol=1e-3)
print(f"{atoms} atoms; the energy of one went from {sum(before):.4f} to {sum(after):.4f}")
if args.picture:
    draw(args.picture)
