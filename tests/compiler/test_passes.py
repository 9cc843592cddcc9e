"""What the passes leave of a kernel. The random programs show that its meaning is kept."""

import numpy as np
import pytest

import treadle as td
from tests.compiler.programs import constructs, operations, program_of
from tests.language.support import kernel_of
from treadle.compiler import ir
from treadle.compiler.passes.waiting import has_divergent_barrier, waiting_loops
from treadle.compiler.uniformity import Uniformity

X = np.zeros(8, np.float32)
FLAGS = np.zeros(8, np.int32)


def test_a_guard_removes_the_check_that_it_implies_and_no_other():
    def kernel(x, y):
        i = td.grid(1)
        if i < x.size:
            y[i] += x[i]

    [check] = operations(program_of(kernel, X, X), "index")
    assert check.span.text.strip() == "y[i] += x[i]"
    assert check.span.text[check.span.start : check.span.end] == "y[i]"


@pytest.mark.parametrize(("threads", "checks"), [(64, 0), (65, 1)])
def test_the_block_shape_bounds_an_index_into_shared_memory(threads, checks):
    def kernel():
        td.shared.array(64, td.int32)[td.threadIdx.x] = 1

    assert len(operations(program_of(kernel, block=(threads, 1, 1)), "index")) == checks


def test_a_loop_over_a_length_needs_no_check():
    def kernel(x):
        for k in range(len(x)):
            x[k] = k

    assert not operations(program_of(kernel, X), "index")


def test_the_spelled_out_global_index_is_recognised():
    def kernel(x):
        x[td.blockIdx.x * td.blockDim.x + td.threadIdx.x] = 1

    program = program_of(kernel, X)
    assert operations(program, "global_idx")
    assert not operations(program, "thread_idx")


def test_short_loops_unroll_and_cheap_branches_become_selects():
    def kernel(x):
        step = td.blockDim.x // 32
        while step > 0:
            v = x[step]
            x[0] = v if v > 0 else -v
            step //= 2

    program = program_of(kernel, X)
    assert len(operations(program, "store")) == 4
    assert not constructs(program, ir.Loop | ir.If)


def test_a_raise_under_an_if_is_one_check():
    def kernel(x):
        if x[td.grid(1)] < 0:
            raise ValueError("negative")

    program = program_of(kernel, X)
    assert len(operations(program, "check")) == 1
    assert not constructs(program, ir.If)


def test_strides_of_uniform_affine_and_varying_values():
    def kernel(x, flags, n):
        i = td.grid(1)
        print(n + 1, 3 * i + n, i * i, flags[0], flags[i])

    program = program_of(kernel, X, FLAGS, 5)
    [line] = operations(program, "print")
    assert list(map(Uniformity(program, axis=0).stride, line.args)) == [0, 3, None, 0, None]


def test_the_first_thread_of_a_warp_is_uniform():
    def kernel():
        print(td.threadIdx.x & -32, td.grid(1) & 96, td.threadIdx.x & -16)

    program = program_of(kernel)
    [line] = operations(program, "print")
    assert list(map(Uniformity(program, axis=0).stride, line.args)) == [0, 0, None]


def test_a_counter_is_uniform_inside_a_divergent_loop_and_varying_after_it():
    def kernel(x):
        count = 0
        while x[td.grid(1)] > count:
            count += 1
        print(count)

    program = program_of(kernel, X)
    [loop], strides = constructs(program, ir.Loop), Uniformity(program, axis=0)
    assert strides.stride(loop.params[0]) == 0
    assert strides.stride(loop.results[0]) is None


def lock(flags):
    while td.atomic.cas(flags, 0, 0, 1):
        pass


def lock_with_a_flag(flags):
    is_done = False
    while not is_done:
        if td.atomic.exch(flags, 0, 1) == 0:
            is_done = True


def poll(flags):
    while flags[0] == 0:
        td.threadfence()


def count_up(flags):
    k = 0
    while k < flags[0]:
        k += 1


def chase(flags):
    k = td.grid(1)
    while flags[k] != k:
        k = flags[k]


def bounded_spin(flags):
    for _ in range(1000):
        if td.atomic.cas(flags, 0, 0, 1) == 0:
            break


def follow_producer(flags):
    k = 0
    while k < 5:
        if flags[k]:
            k += 1


def await_all(flags):
    while True:
        total = 0
        for flag in flags:
            total += flag
        if total == flags.size:
            break


def probe_table(flags):
    for k in range(flags.size):
        if td.atomic.cas(flags, k, 0, 1) == 0:
            break


def bisect(flags):
    low, high = 0, flags.size
    while low < high:
        middle = (low + high) // 2
        if flags[middle] < td.grid(1):
            low = middle + 1
        else:
            high = middle


def draw_until_even(flags):
    while True:
        flags[td.grid(1)] = flags[td.grid(1)] * 5 + 1
        if flags[td.grid(1)] % 2 == 0:
            break


def take_turns(flags):
    while True:
        if flags[0] == td.grid(1):
            flags[0] += 1
            break


def nap_until_set(flags):
    for _ in range(1000):
        if flags[0]:
            break
        td.nanosleep(10)


def descend_tree(flags):
    node = 0
    while node >= 0:
        node = 2 * node + 1 if flags[node] < td.grid(1) else -1


def insert(flags):
    slot = td.grid(1)
    while td.atomic.cas(flags, slot, 0, 1):
        slot = (slot + 1) % flags.size


WAITING = [
    take_turns,
    nap_until_set,
    lock,
    lock_with_a_flag,
    poll,
    bounded_spin,
    follow_producer,
    await_all,
]
WORKING = [descend_tree, insert, count_up, chase, probe_table, bisect, draw_until_even]


@pytest.mark.parametrize("kernel", WAITING + WORKING)
def test_only_loops_that_wait_get_the_slow_form(kernel):
    assert bool(waiting_loops(program_of(kernel, FLAGS))) == (kernel in WAITING)


def test_a_barrier_under_the_outer_guard_stays_in_uniform_flow():
    def guarded(x):
        if td.grid(1) < x.size:
            td.syncthreads()
            x[0] = 1

    def divergent(x):
        guarded(x)
        x[1] = 2

    assert not has_divergent_barrier(program_of(guarded, X))
    assert has_divergent_barrier(program_of(divergent, X))


def test_a_vote_is_uniform_for_a_block_of_one_warp():
    def by_lane(x):
        for n in range(x.size):
            if x[td.laneid] > n:
                td.syncwarp()
                break
            td.syncwarp()

    def by_vote(x):
        for n in range(x.size):
            if td.ballot_sync(0xFFFFFFFF, x[td.laneid] > n):
                td.syncwarp()
                break
            td.syncwarp()

    assert has_divergent_barrier(program_of(by_lane, X, block=(32, 1, 1)))
    assert not has_divergent_barrier(program_of(by_vote, X, block=(32, 1, 1)))


@pytest.mark.parametrize(("beyond", "lowest"), [(1, 0), (2, -(2**63))])
def test_a_bisection_is_known_to_stay_inside_its_array(beyond, lowest):
    def kernel(x):
        low, high = 0, len(x)
        while low < high:
            middle = (low + high) // 2
            if x[middle] < 5:
                low = middle + beyond
            else:
                high = middle + 1 - beyond
        x[0] = low

    [loop] = constructs(program_of(kernel, X), ir.Loop)
    assert min(param.lo for param in loop.params) == lowest


def test_long_chains_in_a_loop_do_not_exhaust_the_stack():
    counting = "k = 0\nfor j in range(4):\n" + " k = (k * 3 + 1) ^ j\n" * 250 + " if k: a[j] = 1"
    assert constructs(program_of(kernel_of("a", counting).py_func, FLAGS), ir.Loop)
    choosing = "k = 0\nwhile a[k]:\n" + " k = 1 if a[0] else k; k = 2 if a[1] else k\n" * 300
    assert waiting_loops(program_of(kernel_of("a", choosing).py_func, FLAGS))
