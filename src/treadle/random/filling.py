"""The kernel that fills an array from one stream.

The items count in C's order, and come in tiles of 32 blocks: first one number from each block, then
a second from each, and so on. So no word is wasted, and adjacent threads store adjacent items.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.arrays.allocation import maker
from treadle.arrays.array import Array
from treadle.arrays.work import alias
from treadle.compiler.cache import memoized
from treadle.compiler.types import uint64
from treadle.compute.access import outgrows_cache, read, stream
from treadle.compute.items import Dtype, cast, each
from treadle.compute.jobs import Job, job_on
from treadle.compute.plans import Plan, ceil_div
from treadle.core.device import Device
from treadle.lang.indices import blockIdx, threadIdx
from treadle.random import faults
from treadle.random.distributions import between, normals, unit, up_to, word_count
from treadle.random.philox import Words, joined, philox

CPU_THREADS, GPU_THREADS = 32, 256
_LANES = 32
_ATTEMPT = 1 << 56
"""How far along the stream an integer that was rejected looks next."""


class Distribution:
    """`draw(dtype, block, parameters)` gives a block's numbers, from the parameters of each."""

    def __init__(self, draw: Callable[..., Any], faults_of: Any = None) -> None:
        self.draw = draw
        self.faults_of = faults_of


def _groups(words: Words, size: int) -> tuple[Words, ...]:
    if size == 1:
        return each(lambda word: (word,), words)
    return (words[:2], words[2:]) if size == 2 else (words,)


def _random(dtype: Any, block: Any, parameters: Any) -> Any:
    return each(unit, _groups(block(0), word_count(dtype)))


def _uniform(dtype: Any, block: Any, parameters: Any) -> Any:
    groups = _groups(block(0), word_count(dtype))
    return each(lambda words, ends: between(words, *ends), groups, parameters)


def _standard_normal(dtype: Any, block: Any, parameters: Any) -> Any:
    pairs = each(normals, _groups(block(0), 2 * word_count(dtype)))
    return pairs[0] if len(pairs) == 1 else pairs[0] + pairs[1]


def _normal(dtype: Any, block: Any, parameters: Any) -> Any:
    return each(lambda x, p: p[1] * x + p[0], _standard_normal(dtype, block, ()), parameters)


def _integers(dtype: Any, block: Any, parameters: Any) -> Any:
    lasts = each(lambda p: uint64(p[1]) - uint64(p[0]) - uint64(p[2]), parameters)

    def attempt(number: int) -> Any:
        return each(up_to, _groups(block(number * _ATTEMPT), word_count(dtype)), lasts)

    drawn, attempts = attempt(0), 1
    while any(each(lambda pair: pair[1], drawn)):
        drawn = each(lambda old, new: new if old[1] else old, drawn, attempt(attempts))
        attempts += 1
    return each(lambda pair, p: type(pair[0])(p[0]) + pair[0], drawn, parameters)


def _bits(dtype: Any, block: Any, parameters: Any) -> Any:
    """What `_integers` gives for the whole of a 64-bit type, in a smaller kernel."""
    least = np.iinfo(dtype).min
    return each(lambda words: joined(*words) + least, _groups(block(0), 2))


BITS = Distribution(_bits)
RANDOM = Distribution(_random)
UNIFORM = Distribution(_uniform, faults.of_uniform)
STANDARD_NORMAL = Distribution(_standard_normal)
NORMAL = Distribution(_normal, faults.of_normal)
INTEGERS = Distribution(_integers, faults.of_integers)


class FillPlan(Plan):
    def __init__(
        self, is_cpu: bool, distribution: Distribution, dtype: Dtype, is_checked: bool
    ) -> None:
        self.is_cpu = is_cpu
        self.threads = CPU_THREADS if is_cpu else GPU_THREADS
        self.items = 4 // word_count(dtype)
        """For each thread."""
        self.draw = distribution.draw
        self.faults_of = None if is_checked else distribution.faults_of
        self.parameter_type = dtype if dtype.kind == "f" else None

    def blocks(self, count: int) -> int:
        return ceil_div(ceil_div(count, _LANES * self.items) * _LANES, self.threads)


def fill(
    job: Job,
    distribution: Distribution,
    out: Any,
    count: int,
    origin: tuple[np.uint64, int],
    parameters: tuple[Any, ...],
    is_checked: bool,
) -> None:
    """`origin` is the key and the stream. A parameter is a number, or has `count` items."""
    plan = FillPlan.of(job.is_cpu, distribution, out.dtype, is_checked)
    job.launch(fill_tiles, plan.blocks(count), plan, out, count, *origin, parameters)


@memoized(256)
def drawer(
    distribution: Distribution, shape: tuple[int, ...], dtype: Dtype, device: Device
) -> Callable[[Any, tuple[Any, ...]], Array]:
    """A quicker `fill`, of a new array on the current device, from numbers that were checked.

    The shape has axes and items. It takes a function that gives the origin, and the parameters.
    """
    job, count, make = job_on(None), math.prod(shape), maker(shape, dtype, device)
    plan = FillPlan.of(job.is_cpu, distribution, dtype, True)
    launch = job.launcher_for(fill_tiles, plan.blocks(count), plan)

    def draw(next_origin: Any, parameters: tuple[Any, ...]) -> Array:
        out = make(None)
        sink = out if len(shape) == 1 else alias(out, out._view.reshape(-1))
        launch(plan, sink, count, *next_origin(), parameters)
        return out

    return draw


def fill_tiles(plan: FillPlan, out: Any, count: int, key: Any, number: Any, sources: Any) -> None:
    first = blockIdx.x * plan.threads
    tile, lane = first // _LANES + threadIdx.x // _LANES, first % _LANES + threadIdx.x % _LANES
    places = each(lambda n: (tile * plan.items + n) * _LANES + lane, range(plan.items))

    def block(skipped: int) -> Words:
        return philox(key, uint64(number), uint64(tile * _LANES + lane + skipped))

    def parameter(source: Any, place: int) -> Any:
        value = read(source, min(place, count - 1)) if isinstance(source, np.ndarray) else source
        return cast(value, plan.parameter_type)

    parameters = each(lambda place: each(lambda x: parameter(x, place), sources), places)
    if plan.faults_of is not None:
        for values in parameters:
            faults.refuse_in_kernel(plan.faults_of(out.dtype, *values))
    items = plan.draw(out.dtype, block, parameters)
    for n in tuple(range(plan.items)):
        if places[n] < count:
            stream(out, places[n], items[n], plan.is_cpu and outgrows_cache(count, out))
