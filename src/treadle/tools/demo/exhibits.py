"""The demo's kernels, each beside the NumPy code that it replaces."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import treadle as td
from treadle.compute import select

JULIA_RE, JULIA_IM = -0.7269, 0.1889
JULIA_STEPS = 500
ESCAPED = 256.0  # |z|^2 of an orbit that will not return
TILE = 256
FULL_WARP = 0xFFFFFFFF


@td.jit
def julia(reals: Any, imaginaries: Any, times: Any) -> None:
    """How long each point takes to escape, with a fraction that hides the steps."""
    x, y = td.grid(2)
    if y < times.shape[0] and x < times.shape[1]:
        re, im = reals[x], imaginaries[y]
        # Orbits are chaotic. Named squares are not fused, so each step rounds as NumPy's does.
        re2, im2, steps = re * re, im * im, 0
        while steps < JULIA_STEPS and re2 + im2 < ESCAPED:
            cross = re * im
            re, im = re2 - im2 + JULIA_RE, 2 * cross + JULIA_IM
            re2, im2, steps = re * re, im * im, steps + 1
        times[y, x] = steps + 5 - math.log2(math.log2(max(re2 + im2, ESCAPED)))


def julia_in_numpy(reals: NDArray[Any], imaginaries: NDArray[Any]) -> NDArray[Any]:
    re, im = (axis.ravel() for axis in np.meshgrid(reals, imaginaries))
    times = np.full(re.size, JULIA_STEPS + 5 - math.log2(math.log2(ESCAPED)), np.float32)
    live = np.arange(re.size)
    for steps in range(JULIA_STEPS + 1):
        re2, im2 = re * re, im * im
        squares = re2 + im2
        is_in = squares < ESCAPED
        times[live[~is_in]] = steps + 5 - np.log2(np.log2(squares[~is_in]))
        re, im = re2 - im2 + JULIA_RE, 2 * re * im + JULIA_IM
        re, im, live = re[is_in], im[is_in], live[is_in]
    return times.reshape(imaginaries.size, reals.size)


@td.jit
def nearest(points: Any, sites: Any, distances: Any) -> None:
    """The distance from each point to its nearest site. A block shares each tile of sites."""
    tile = td.shared.array((3, TILE), td.float32)
    i, t = td.grid(1), td.threadIdx.x
    x, y, z = points[0, i], points[1, i], points[2, i]
    least = math.inf
    for start in range(0, sites.shape[1], TILE):
        for axis in range(3):
            tile[axis, t] = sites[axis, start + t]
        td.syncthreads()
        for j in range(TILE):
            least = min(
                least, (tile[0, j] - x) ** 2 + (tile[1, j] - y) ** 2 + (tile[2, j] - z) ** 2
            )
        td.syncthreads()
    distances[i] = math.sqrt(least)


def nearest_in_numpy(points: NDArray[Any], sites: NDArray[Any]) -> NDArray[Any]:
    least = np.full(points.shape[1], np.inf, np.float32)
    for site in sites.T:
        np.minimum(least, ((points - site[:, None]) ** 2).sum(axis=0), out=least)
    return np.sqrt(least, out=least)


@td.jit
def softmax(scores: Any, shares: Any) -> None:
    """The softmax of each row, a warp to a row. Lanes pool their results by shuffles."""
    row = td.blockIdx.x * td.blockDim.y + td.threadIdx.y
    peak = -math.inf
    for column in range(td.threadIdx.x, scores.shape[1], 32):
        peak = max(peak, scores[row, column])
    for distance in (16, 8, 4, 2, 1):
        peak = max(peak, td.shfl_xor_sync(FULL_WARP, peak, distance))
    total = 0.0
    for column in range(td.threadIdx.x, scores.shape[1], 32):
        shares[row, column] = math.exp(scores[row, column] - peak)
        total += shares[row, column]
    for distance in (16, 8, 4, 2, 1):
        total += td.shfl_xor_sync(FULL_WARP, total, distance)
    for column in range(td.threadIdx.x, scores.shape[1], 32):
        shares[row, column] /= total


def softmax_in_numpy(scores: NDArray[Any]) -> NDArray[Any]:
    shares: NDArray[Any] = np.exp(scores - scores.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


@td.jit
def histogram(image: Any, counts: Any) -> None:
    """How often each byte occurs. A block counts one row in shared memory, then adds it in."""
    own = td.shared.array(256, td.int32)
    t = td.threadIdx.x
    own[t] = 0
    td.syncthreads()
    for column in range(t, image.shape[1], 256):
        td.atomic.add(own, image[td.blockIdx.x, column], 1)
    td.syncthreads()
    td.atomic.add(counts, t, own[t])


def histogram_in_numpy(image: NDArray[Any]) -> NDArray[Any]:
    return np.bincount(image.ravel(), minlength=256)


def drop_outliers(readings: Any, limit: Any, kept: Any, count: Any, dropped: Any) -> None:
    """Keep the readings within a limit, in order, and count those below and above it."""

    def is_usual(reading: Any) -> bool:
        if abs(reading) <= limit[0]:
            return True
        td.atomic.add(dropped, int(reading > 0), 1)
        return False

    select(
        d_in=readings, d_out=kept, d_num_selected_out=count, cond=is_usual, num_items=len(readings)
    )


def drop_outliers_in_numpy(readings: NDArray[Any], limit: NDArray[Any]) -> list[NDArray[Any]]:
    kept = readings[np.abs(readings) <= limit]
    above = np.count_nonzero(readings > limit)
    return [kept, np.array([kept.size]), np.array([readings.size - kept.size - above, above])]


class Exhibit(NamedTuple):
    """`run(*inputs, *outputs)` fills zeroed outputs with what `reference(*inputs)` gives."""

    uses: str
    run: Callable[..., None]
    inputs: list[NDArray[Any]]
    reference: Callable[..., NDArray[Any] | list[NDArray[Any]]]


def make_exhibits() -> dict[str, Exhibit]:
    rng = np.random.default_rng(0)
    plane = [np.linspace(-1.6, 1.6, 1280), np.linspace(1, -1, 800)]
    clouds = [rng.random((3, 32768), np.float32), rng.random((3, 1024), np.float32)]
    scores = rng.standard_normal((4096, 1024), np.float32)
    image = rng.integers(0, 256, (2048, 8192), np.uint8)
    readings = [scores.ravel(), np.array([3], np.float32)]
    return {
        "Julia set": Exhibit("a divergent loop", julia[(80, 50), (16, 16)], plane, julia_in_numpy),
        "nearest site": Exhibit("shared tiles", nearest[128, TILE], clouds, nearest_in_numpy),
        "softmax": Exhibit("warp shuffles", softmax[512, (32, 8)], [scores], softmax_in_numpy),
        "histogram": Exhibit("atomics", histogram[2048, 256], [image], histogram_in_numpy),
        "outliers": Exhibit("a stateful select", drop_outliers, readings, drop_outliers_in_numpy),
    }
