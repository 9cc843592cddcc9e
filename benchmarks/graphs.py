"""A graph's replay beside the launches that it stands for, and the memory of many graphs."""

import numpy as np

import treadle as td
from benchmarks.memory import late_growth, resident_megabytes
from benchmarks.report import at_least, microseconds, print_table, times
from benchmarks.timing import fresh_process, race

N = 256
KERNELS = 100
STEPS = 10_000
GRAPHS = 10_000
GROWTH_LIMIT = 1
"""In MB, over the second half of the graphs: 200 bytes for each."""


@td.jit
def increment(x):
    if (i := td.grid(1)) < x.size:
        x[i] += 1


@td.jit
def step_and_flag(x, flag):
    if (i := td.grid(1)) < x.size:
        x[i] += 1
        if i == 0:
            flag[0] = x[0] % STEPS != 0


@td.jit
def step_and_decide(x, condition):
    if (i := td.grid(1)) < x.size:
        x[i] += 1
        if i == 0:
            td.set_conditional(condition, x[0] % STEPS != 0)


def chain(x):
    launch = increment[1, N]

    def one_by_one():
        for _ in range(KERNELS):
            launch(x)

    builder = td.Device().create_graph_builder().begin_building()
    with td.use_stream(builder):
        one_by_one()
    return one_by_one, builder.end_building().complete()


def loop(x):
    launch, flag = step_and_flag[1, N], td.zeros(1, dtype=td.bool)

    def on_host():
        launch(x, flag)
        while flag:
            launch(x, flag)

    builder = td.Device().create_graph_builder().begin_building()
    body = builder.while_loop(condition := builder.create_condition(1)).begin_building()
    step_and_decide[1, N, body](x, condition)
    body.end_building()
    return on_host, builder.end_building().complete()


def waiting(work):
    def run():
        work()
        td.synchronize()

    return run


def compare(make, count):
    x = td.zeros(N, dtype=td.int32)
    launches, graph = make(x)
    contestants = {"launches": waiting(launches), "graph": waiting(graph.launch)}
    for name, contestant in contestants.items():
        x.fill(0)
        contestant()
        np.testing.assert_array_equal(x.copy_to_host(), count, err_msg=name)
    return race(contestants).values()


def build_and_drop():
    total = td.zeros(N, dtype=td.int32)

    def once(_):
        builder = td.Device().create_graph_builder().begin_building()
        with td.use_stream(builder):
            ones = td.zeros_like(total)
            increment[1, N](ones)
            builder.callback(list)
        body = builder.if_then(builder.create_condition(1)).begin_building()
        with td.use_stream(body):
            td.add(total, ones, out=total)
        body.end_building()
        builder.end_building().complete().launch()

    sizes = resident_megabytes(once, GRAPHS)
    np.testing.assert_array_equal(total.copy_to_host(), GRAPHS)
    return sizes


def run():
    rows, targets = [], []
    for name, make, count, goal in [
        (f"{KERNELS} kernels", chain, KERNELS, 5),
        (f"a loop of {STEPS:,} steps", loop, STEPS, 10),
    ]:
        launched, replayed = compare(make, count)
        ratio = launched / replayed
        rows.append((name, microseconds(launched), microseconds(replayed), times(ratio)))
        targets.append(at_least(f"graph of {name}", goal, ratio))
    print_table("Graphs: µs", ["", "from the host", "as a graph", "ratio"], rows)
    with fresh_process() as pool:
        sizes = pool.apply(build_and_drop)
    return [*targets, late_growth(f"{GRAPHS:,} graphs", sizes, GROWTH_LIMIT)]
