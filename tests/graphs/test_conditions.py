"""Branches and loops that the device decides."""

import ctypes
import os
import signal
import sys
import threading

import numpy as np
import pytest

import treadle as td
from tests.graphs.support import ONE, add, append, building, cell, count_up, decide, read, run
from tests.runtime.sharing import require_mapped_memory
from treadle.backends.graphs import Branch
from treadle.core import GraphError, Program, host_launch, launch
from treadle.core.graph import GraphDefinition
from treadle.core.graph.planning import plan_of

pytestmark = pytest.mark.usefixtures("device")

VALUES = 0, 1, 2, 3, -1, 1 << 32


@pytest.mark.parametrize(
    ("branches", "expected"),
    [
        (lambda builder, c: [builder.if_then(c)], (9, 19, 19, 19, 19, 19)),
        (lambda builder, c: builder.if_else(c), (29, 19, 19, 19, 19, 19)),
        (lambda builder, c: builder.switch(c, 3), (19, 29, 39, 9, 9, 9)),
    ],
)
def test_one_branch_runs(branches, expected):
    log, value = cell(), cell()
    with building() as builder:
        log.fill(0)
        decide[1, 1](condition := builder.create_condition(), value)
        for digit, branch in enumerate(branches(builder, condition), 1):
            with building(branch):
                append[1, 1](log, digit)
        append[1, 1](log, 9)
    graph = builder.complete()
    for value[0], digits in zip(VALUES, expected, strict=True):
        graph.launch()
        assert read(log) == digits


@pytest.mark.parametrize(("default", "passes"), [(None, 0), (0, 0), (1, 5), (True, 5)])
def test_each_launch_starts_from_the_default(default, passes):
    count = cell()
    with building() as builder:
        count.fill(0)
        condition = builder.create_condition(default)
        with building(builder.while_loop(condition)):
            count_up[1, 1](condition, count, 5)
    graph = builder.complete()
    for _ in range(2):
        graph.launch()
        assert read(count) == passes


def test_nested_loops_and_branches_with_arrays():
    """The steps of Collatz's sequence, from each of 2 to 7."""
    start, n, steps = cell(1), cell(), cell()
    with building() as builder:
        outer, inner, is_odd = (builder.create_condition(1) for _ in range(3))
        with building(builder.while_loop(outer)) as each_start:
            count_up[1, 1](outer, start, 7)
            n[...] = start
            decide[1, 1](inner, n > 1)
            with building(each_start.while_loop(inner)) as each_step:
                decide[1, 1](is_odd, n % 2)
                odd, even = each_step.if_else(is_odd)
                with building(odd):
                    n[...] = 3 * n + 1
                with building(even):
                    n //= 2
                steps += td.sum(td.ones(1, dtype=td.int64))
                decide[1, 1](inner, n > 1)
    assert run(builder, steps) == 1 + 7 + 2 + 5 + 8 + 16


def test_a_captured_condition_and_empty_branches():
    log, graph = cell(), GraphDefinition()
    condition = graph.create_condition()

    one = td.ones((), int)

    @td.jit
    def choose():
        td.set_conditional(condition, one)

    last = graph.launch(ONE, choose).switch(condition, 3)
    last.branches[1].launch(ONE, append, log, 1)
    last.if_else(condition).then.launch(ONE, append, log, 2)
    assert run(graph, log) == 12


def test_an_embedded_loop_starts_afresh_each_time():
    count, child = cell(), GraphDefinition()
    condition = child.create_condition(1)
    child.while_loop(condition).body.launch(ONE, count_up, condition, count, 3)
    graph = GraphDefinition()
    graph.embed(child).embed(child).embed(child)
    assert run(graph, count) == 5


def test_a_failure_ends_the_loop():
    @td.jit
    def walk(condition, x, i):
        x[i[0]] = 1
        i[0] += 1
        td.set_conditional(condition, True)

    x, i, graph = td.zeros(5), cell(), GraphDefinition()
    condition = graph.create_condition(1)
    graph.while_loop(condition).body.launch(ONE, walk, condition, x, i)
    ready = graph.instantiate()
    for _ in range(2):
        i[0] = 0
        ready.launch()
        with pytest.raises(IndexError, match="index 5"):
            td.synchronize()
        assert read(i) == 5


def test_an_update_reaches_into_bodies():
    count = cell()

    def loop(limit):
        graph = GraphDefinition()
        condition = graph.create_condition(1)
        node = graph.while_loop(condition).body.launch(ONE, count_up, condition, count, limit)
        return graph, node

    first, node = loop(3)
    graph = first.instantiate()
    graph.launch()
    second, twin = loop(8)
    graph.update(second)
    graph.launch()
    assert read(count) == 8
    (conditional,) = second.nodes()
    graph[node].update(config=ONE, kernel=count_up, args=(conditional.condition, count, 11))
    graph.launch()
    assert read(count) == 11


def test_a_callback_in_a_loop(device):
    require_mapped_memory()
    count, seen, graph = td.pinned_array(1, np.int64), [], GraphDefinition()
    count[0], condition = 0, graph.create_condition(1)
    body = graph.while_loop(condition).body
    body.launch(ONE, count_up, condition, count, 3).callback(lambda: seen.append(int(count[0])))
    if device.backend == "cuda":
        with pytest.raises(td.UnsupportedError, match="callback"):
            graph.instantiate()
    else:
        run(graph)
        assert seen == [1, 2, 3]


def test_no_python_runs_between_the_nodes(device):
    if device.backend != "native":
        pytest.skip("a driver runs the nodes")
    count, x, calls = cell(), td.zeros(9), []
    with building() as builder:
        condition = builder.create_condition(1)
        with building(builder.while_loop(condition)):
            x[...] = td.zeros(9)
            count_up[1, 1](condition, count, 5000)
    graph = builder.complete()
    sys.setprofile(lambda frame, event, arg: calls.append(event))
    try:
        graph.launch()
    finally:
        sys.setprofile(None)
    assert read(count) == 5000 and len(calls) < 100


@pytest.mark.parametrize("in_stream", [False, True])
@pytest.mark.parametrize("size", [0, 1, 1 << 21])
def test_ctrl_c_stops_an_endless_loop(device, in_stream, size):
    if device.backend != "native":
        pytest.skip("only the CPU can be stopped")
    x, stream = td.zeros(size), td.stream() if in_stream else device.default_stream
    with building() as builder, building(builder.while_loop(builder.create_condition(1))):
        add.forall(size)(x, 1)
    graph = builder.complete()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        graph.launch(stream)
        stream.sync()
    append[1, 1, stream](log := cell(), 4)
    assert read(log) == 4


def test_object_code_sets_a_condition(device):
    if not device.can_load("cubin"):
        pytest.skip("the device runs no CUDA C++")
    source = """
    extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(
        unsigned long long handle, unsigned value);
    extern "C" __global__ void step(unsigned long long handle, long long* count) {
      cudaGraphSetConditional(handle, ++*count < 4);
    }"""
    step = Program(source, "c++", {"lineinfo": True}).compile("cubin").get_kernel("step")
    count, log = cell(), cell()
    with building() as builder:
        launch(builder, ONE, step, condition := builder.create_condition(), count)
        with building(builder.while_loop(condition)) as body:
            append[1, 1](log, 7)
            launch(body, ONE, step, condition, count)
    assert run(builder, log) == 777
    child, outer, passes = GraphDefinition(), GraphDefinition(), cell()
    inner = child.if_then(once := child.create_condition(1)).then
    inner.launch(ONE, step, once, count).launch(ONE, append, log, 1)
    body = outer.while_loop(again := outer.create_condition(1)).body
    body.embed(child).launch(ONE, count_up, again, passes, 2)
    assert run(outer, log) == 77711  # Each run of the child starts from the default.
    mixed = builder.graph_definition.launch(ONE, decide, condition, count)
    with pytest.raises(td.UnsupportedError, match="both"):
        builder.complete()
    mixed.destroy()
    builder.graph_definition.if_then(condition)
    with pytest.raises(GraphError, match="exactly one"):
        builder.complete()


def test_bad_conditions(device):
    graph, other, x = GraphDefinition(), GraphDefinition(), cell()
    condition = graph.create_condition()
    with pytest.raises(GraphError, match="another graph"):
        other.while_loop(condition)
    other.launch(ONE, decide, condition, x)
    with pytest.raises(GraphError, match="another graph"):
        other.instantiate()
    with pytest.raises(TypeError, match="GraphCondition"):
        graph.if_then(1)
    with pytest.raises(ValueError, match="at least 1 branch"):
        graph.switch(condition, 0)
    with pytest.raises(ValueError, match="from 0"):
        graph.create_condition(-1)
    with pytest.raises(td.CompileError, match=r"(?s)condition first.*td.set_conditional"):
        graph.launch(ONE, decide, x, x)
    with pytest.raises(td.CompileError, match="bool or an integer"):
        graph.launch(ONE, decide, condition, td.zeros(1))
    graph.if_then(condition).then.record(device.create_event())
    with pytest.raises(GraphError, match="event"):
        graph.instantiate()


def test_nesting_has_a_limit():
    log, graph = cell(), GraphDefinition()
    condition, body = graph.create_condition(1), graph
    for _ in range(64):
        body = body.if_then(condition).then
    body.launch(ONE, append, log, 1)
    with pytest.raises(GraphError, match="64 levels"):
        body.if_then(condition)
    with pytest.raises(GraphError, match="64 levels"):
        GraphDefinition().embed(graph)
    assert run(graph, log) == 1


def test_a_branch_must_be_finished(device):
    log = cell()
    with building() as builder:
        first, second = builder.if_else(builder.create_condition(1))
    node = first.graph_definition.empty()
    append[1, 1, first.begin_building()](log, 1)
    for use in (builder.complete, node.destroy, lambda: GraphDefinition().embed(builder)):
        with pytest.raises(GraphError, match="branch has not finished"):
            use()
    first.end_building()
    assert run(builder, log) == 1
    second.begin_building().split(2)
    for use in (second.end_building, builder.complete):
        with pytest.raises(GraphError, match="not joined"):
            use()


def test_a_counter_on_the_device_is_an_index():
    count, table, rows, totals = cell(), td.arange(6).reshape(3, 2), td.zeros((3, 2)), td.ones(3)
    with building() as builder:
        with building(builder.while_loop(condition := builder.create_condition(1))):
            step = count[0]
            rows[step] = table[step, 1]
            totals[step] += table[-1, step % 2]
            with pytest.raises(GraphError, match="cannot read"):
                rows[step]
            count_up[1, 1](condition, count, 3)
    run(builder)
    assert rows.tolist() == [[1, 1], [3, 3], [5, 5]] and totals.tolist() == [5, 6, 5]


def test_graphs_that_share_a_condition_take_turns(device):
    log, graph = cell(), GraphDefinition()
    condition = graph.create_condition(1)
    node = graph.if_then(condition).then.launch(ONE, append, log, 1)
    graphs = graph.instantiate(), graph.instantiate()
    graphs[1][node].update(config=ONE, kernel=append, args=(log, 2))
    streams = device.create_stream(), device.create_stream()
    gate = threading.Event()
    host_launch(streams[0], lambda: gate.wait(0.1))
    for each, stream in zip(graphs, streams, strict=True):
        each.launch(stream)
    streams[1].sync()
    gate.set()
    assert read(log) == 12


@pytest.mark.parametrize("in_bodies", [(False, False), (False, True), (True, False), (True, True)])
def test_embedded_copies_that_share_a_condition_take_turns(in_bodies):
    log, child, graph = cell(), GraphDefinition(), GraphDefinition()
    node = child.if_then(child.create_condition(1)).then.launch(ONE, append, log, 0)
    for digit, is_in_body in enumerate(in_bodies, 1):
        node.update(args=(log, digit))
        (graph.if_then(graph.create_condition(1)).then if is_in_body else graph).embed(child)
    # Most devices run the steps in turn anyway, so only the plan shows that they must.
    plan = plan_of(graph._model)
    first, second = (n for n, step in enumerate(plan) if isinstance(step.action, Branch))
    earlier = {second}
    for position in range(second, first, -1):
        earlier.update(plan[position].after if position in earlier else ())
    assert first in earlier
    assert run(graph, log) == 12


def test_an_update_refuses_another_graphs_condition():
    definition, x = GraphDefinition(), cell()
    node = definition.launch(ONE, decide, definition.create_condition(), x)
    graph, other = definition.instantiate(), GraphDefinition().create_condition()
    with pytest.raises(GraphError, match="another graph"):
        graph[node].update(config=ONE, kernel=decide, args=(other, x))
    graph.launch()


def test_a_body_copies_pageable_memory_only_on_the_cpu(device):
    graph, log, source = GraphDefinition(), cell(), ctypes.c_int64(7)
    graph.if_then(graph.create_condition(1)).then.memcpy(log, ctypes.addressof(source), 8)
    if device.context.handle is None:
        assert run(graph, log) == 7
    else:
        with pytest.raises(td.UnsupportedError, match="pinned"):
            graph.instantiate()
