from contextlib import contextmanager

import treadle as td
from treadle.core import LaunchConfig

ONE = LaunchConfig(grid=1, block=1)


@td.jit
def append(log, digit):
    """Leaves a number whose digits tell what ran, and in which order."""
    log[0] = 10 * log[0] + digit


@td.jit
def add(x, amount):
    if (i := td.grid(1)) < x.size:
        x[i] += amount


@td.jit
def decide(condition, value):
    td.set_conditional(condition, value[0])


@td.jit
def count_up(condition, count, limit):
    count[0] += 1
    td.set_conditional(condition, count[0] < limit)


@contextmanager
def building(builder=None):
    """Capture the body of a `with`, as the current stream."""
    builder = (builder or td.Device().create_graph_builder()).begin_building()
    try:
        with td.use_stream(builder):
            yield builder
    finally:
        if builder.is_building:
            builder.end_building()


def captured(work):
    with building() as builder:
        result = work()
    return builder.complete(), result


def cell(value=0):
    return td.full(1, value, dtype=td.int64)


def read(array):
    return array.item()


def run(source, log=None):
    """Launch a builder or a definition once, and give the log."""
    graph = source.complete() if hasattr(source, "complete") else source.instantiate()
    graph.launch()
    td.synchronize()
    return None if log is None else read(log)
