"""A path tracer: vectors as tuples, random numbers, and loops that each thread leaves by itself."""

import argparse
import math

import numpy as np

import treadle as cuda

MAX_BOUNCES = 50
EYE = (0.0, 1.3, 6.0)
SPHERE = np.dtype([("centre", "f4", 3), ("radius", "f4"), ("colour", "f4", 3), ("gloss", "f4")])
SCENE = [
    ((0, -200, 0), 200, (0.6, 0.6, 0.55), 0),
    ((-2.1, 1, -0.5), 1, (0.8, 0.2, 0.15), 0),
    ((0, 1, -1), 1, (0.9, 0.9, 0.9), 1),
    ((2.1, 1, -0.5), 1, (0.9, 0.65, 0.25), 0.8),
    ((-0.8, 0.35, 1.2), 0.35, (0.15, 0.35, 0.8), 0),
    ((0.9, 0.3, 1.5), 0.3, (0.2, 0.65, 0.3), 0),
]


def dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def moved(point, distance, direction):
    x, y, z = direction
    return point[0] + distance * x, point[1] + distance * y, point[2] + distance * z


def unit(a):
    return moved((0, 0, 0), 1 / math.sqrt(dot(a, a)), a)


def random_direction(rng):
    z, angle = 2 * rng.random(dtype=np.float32) - 1, math.tau * rng.random(dtype=np.float32)
    radius = math.sqrt(1 - z * z)
    return radius * math.cos(angle), radius * math.sin(angle), z


def nearest_hit(spheres, origin, direction):
    nearest, which = math.inf, -1
    for i, sphere in enumerate(spheres):
        offset = moved(origin, -1, sphere.centre)
        along = dot(offset, direction)
        discriminant = along**2 - dot(offset, offset) + sphere.radius**2
        if discriminant > 0 and 1e-3 < (distance := -along - math.sqrt(discriminant)) < nearest:
            nearest, which = distance, i
    return nearest, which


def trace(spheres, zenith, direction, rng):
    """The light that reaches the eye from a direction. All of it comes from the sky."""
    origin, red, green, blue = EYE, 1, 1, 1
    for _ in range(MAX_BOUNCES):
        distance, which = nearest_hit(spheres, origin, direction)
        if which < 0:
            sky = moved((1, 1, 1), abs(direction[1]), moved(zenith, -1, (1, 1, 1)))
            return red * sky[0], green * sky[1], blue * sky[2]
        sphere = spheres[which]
        origin = moved(origin, distance, direction)
        normal = unit(moved(origin, -1, sphere.centre))
        red, green, blue = red * sphere.colour[0], green * sphere.colour[1], blue * sphere.colour[2]
        aim = moved(direction, -2 * dot(direction, normal), normal) if sphere.gloss else normal
        direction = unit(moved(aim, 1 - sphere.gloss, random_direction(rng)))
    return 0, 0, 0


@cuda.jit
def render(image, spheres, zenith, samples):
    x, y = cuda.grid(2)
    height, width, _ = image.shape
    if x < width and y < height:
        rng = cuda.random.thread_rng(1)
        light = 0, 0, 0
        for _ in range(samples):
            right = x + rng.random(dtype=np.float32) - width // 2
            up = 0.45 * height - rng.random(dtype=np.float32) - y
            light = moved(light, 1, trace(spheres, zenith, unit((right, up, -1.7 * height)), rng))
        image[y, x] = light[0] / samples, light[1] / samples, light[2] / samples


def photograph(spheres, zenith, height, samples):
    image = cuda.device_array((height, 2 * height, 3), np.float32)
    blocks = math.ceil(2 * height / 16), math.ceil(height / 8)
    render[blocks, (16, 8)](image, cuda.to_device(spheres), zenith, samples)
    return image.copy_to_host()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", nargs="?", help="a PNG file to write; needs Pillow")
parser.add_argument("--size", type=int, default=16, help="rows of pixels")
parser.add_argument("--samples", type=int, default=8, help="paths for each pixel")
args = parser.parse_args()
if min(args.size, args.samples) < 1:
    parser.error("the size and the samples must be at least 1")

# The furnace test: under an even sky, a matt ball looks exactly as bright as its colour.
ball = np.array([((0, 1, 0), 1, (0.25, 0.5, 0.75), 0)], SPHERE)
furnace = photograph(ball, (1.0, 1.0, 1.0), 16, 4)
np.testing.assert_allclose(furnace[8, 16], ball["colour"][0], rtol=1e-5)
np.testing.assert_allclose(furnace[0], 1, rtol=1e-5)

image = photograph(np.array(SCENE, SPHERE), (0.4, 0.6, 1.0), args.size, args.samples)
assert 0 <= image.min() <= image.max() <= 1.0001  # No surface gives more light than it gets.
print(f"{image.size // 3 * args.samples} paths; mean brightness {image.mean():.3f}")
if args.picture:
    from PIL import Image

    Image.fromarray(np.rint(255 * image ** (1 / 2.2)).astype(np.uint8)).save(args.picture)
