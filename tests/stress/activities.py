"""Things that a program does in its current stream. Each checks its own results."""

import linecache
import pickle
import threading
from contextlib import contextmanager

import numpy as np
from numpy.testing import assert_array_equal

import treadle as td
from treadle import compute as tc

SIZES = 1, 255, 4097, 100_000
"""From launches that stay on their caller to those that use the workers."""

_NEW_KERNEL = """
def new(x):
    if (i := td.grid(1)) < x.size:
        x[i] = x[i] * {factor} + 1
"""


@contextmanager
def raises(kind):
    """pytest's would put its hundred modules in every process."""
    try:
        yield
    except kind:
        return
    raise AssertionError(f"no {kind.__name__} was raised")


def numbers(rng):
    return rng.integers(-99, 99, rng.choice(SIZES), np.int32)


def check(array, expected):
    assert_array_equal(array.copy_to_host(), expected)


@td.jit
def add(x, number):
    if (i := td.grid(1)) < x.size:
        x[i] += number


@td.jit
def add_up(x, total):
    part, i = td.shared.array(1, td.int32), td.grid(1)
    if td.threadIdx.x == 0:
        part[0] = 0
    td.syncthreads()
    if i < x.size:
        td.atomic.add(part, 0, x[i])
    td.syncthreads()
    if td.threadIdx.x == 0:
        td.atomic.add(total, 0, part[0])


@td.jit
def spin(flag):
    while td.atomic.add(flag, 0, 0) == 0:
        pass


def is_odd(value):
    return value % 2 == 1


def launches(rng):
    x, total = td.to_device(host := numbers(rng)), td.zeros(1, td.int32)
    for number in range(20):
        add.forall(x.size)(x, number)
    add_up.forall(x.size)(x, total)
    check(x, host + 190)
    check(total, (host + 190).sum())


def host_arrays(rng):
    x = (host := numbers(rng)).copy()
    add.forall(x.size)(x, 7)
    assert_array_equal(x, host + 7)


def algorithms(rng):
    x = td.to_device(host := numbers(rng))
    out, one, given = td.empty_like(x), td.empty(1, td.int32), {"d_in": x, "num_items": x.size}
    match rng.integers(3):
        case 0:
            tc.reduce_into(**given, d_out=one, op="plus", h_init=0)
            check(one, host.sum())
        case 1:
            tc.inclusive_scan(**given, d_out=out, op="plus")
            check(out, host.cumsum())
        case 2:
            tc.select(**given, d_out=out, d_num_selected_out=one, cond=is_odd)
            check(out[: int(one[0])], host[is_odd(host)])


def array_functions(rng):
    x = td.to_device(host := numbers(rng))
    match rng.integers(4):
        case 0:
            check(x * x - x, host * host - host)
        case 1:
            check(td.max(x), host.max())
        case 2:
            check(td.sort(x), np.sort(host))
        case 3:
            check(td.concat([x, x[::-1]]), np.concat([host, host[::-1]]))


def new_kernels(rng):
    """There are more of them than the caches hold, and few enough for processes to share some."""
    factor, file = int(rng.integers(300)), f"<stress {threading.get_ident()}>"
    text, scope = _NEW_KERNEL.format(factor=factor), {"td": td}
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    try:
        exec(compile(text, file, "exec"), scope)
        x = td.to_device(host := numbers(rng))
        td.jit(scope["new"]).forall(x.size)(x)
    finally:
        del linecache.cache[file]
    check(x, host * factor + 1)


def pickles(rng):
    host = numbers(rng)
    kernel, x = pickle.loads(pickle.dumps((add, td.to_device(host))))
    kernel.forall(x.size)(x, 3)
    check(x, host + 3)


def graphs(rng):
    x = td.to_device(host := numbers(rng))
    builder = td.Device().create_graph_builder().begin_building()
    try:
        with td.use_stream(builder):
            add.forall(x.size)(x, 2)
            largest = td.max(x)
        graph = builder.end_building().complete()
    finally:
        builder.close()
    for _ in range(5):
        graph.launch()
    check(largest, host.max() + 10)


def events(rng):
    """Work passes through a stream that is then dropped."""
    x, other = td.to_device(host := numbers(rng)), td.Device().create_stream()
    with td.use_stream(0) as own:
        other.wait(own)
        add.forall(x.size, stream=other)(x, 5)
        own.wait(other.record())
    check(x, host + 5)


def index_errors(rng):
    """The launch waits, so that no other user of a shared stream should get its error."""
    with raises(IndexError):
        add_up.forall(1)(numbers(rng), np.zeros(0, np.int32))


def absurd_allocations(rng):
    with raises(MemoryError):
        td.zeros(1 << int(rng.integers(48, 62)), td.uint8)


def endless_kernel(rng):
    """Only Ctrl-C ends this."""
    spin[int(rng.integers(1, 5)), 32](np.zeros(1, np.int32))
    raise AssertionError("an endless kernel has ended")


ACTIVITIES = {
    activity.__name__: activity
    for activity in (
        launches, host_arrays, algorithms, array_functions, new_kernels, pickles, graphs, events,
        index_errors, absurd_allocations,
    )
}  # fmt: skip


def weighted(names):
    """A list to choose from, in which those that take milliseconds of Python's time are rare."""
    slow = new_kernels, pickles, absurd_allocations
    return [each for each in map(ACTIVITIES.get, names) for _ in range(1 if each in slow else 4)]
