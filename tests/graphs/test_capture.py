"""What a GraphBuilder records, and what it refuses."""

import ctypes
import gc
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compute.calls import NAMES, Call
from tests.graphs.support import add, append, building, captured, cell, read, run
from tests.runtime.sharing import address, require_mapped_memory
from treadle import compute as tc
from treadle.core import GraphError, LaunchConfig, host_launch, launch
from treadle.core.graph import GraphBuilder, KernelNode
from treadle.core.storage import ADDRESS
from treadle.core.utils import StridedMemoryView

pytestmark = pytest.mark.usefixtures("device")


def test_nothing_runs_until_each_launch(device):
    log, stream = cell(), device.create_stream()
    builder = device.create_graph_builder()
    assert not builder.is_building and builder.begin_building().is_building
    append[1, 1, builder](log, 1)
    launch(builder, LaunchConfig(grid=1, block=1), append, log, 2)
    with td.use_stream(builder):
        append[1, 1](log, 3)
    graph = builder.end_building().complete({"upload_stream": stream})
    assert read(log) == 0 and not builder.is_building
    graph.launch(stream)
    graph.launch(td.stream())  # It follows the first, in whichever stream.
    device.sync()
    assert read(log) == 123123


def test_a_stream_is_captured_and_then_runs_again(device):
    log, stream = cell(), td.stream()
    launcher = append[1, 1, stream]
    launcher(log, 1)
    builder = stream.create_graph_builder().begin_building()
    launcher(log, 2)
    graph = builder.end_building().complete()
    launcher(log, 3)
    graph.launch(stream)
    assert read(log) == 132


def test_captured_variables_are_frozen():
    x, amount, scale = td.zeros(1), 1, 0.5

    @td.jit
    def kernel():
        x[0] += amount * scale

    graph, _ = captured(lambda: kernel[1, 1]())
    first, x, amount, scale = x, td.zeros(1), 7, 3.0
    graph.launch()
    kernel[1, 1]()
    assert (read(first), read(x)) == (0.5, 21)


@pytest.mark.parametrize("name", NAMES)
def test_every_algorithm_is_captured(name):
    call = Call(name, 3000)
    graph, _ = captured(call.run)
    call.check_nothing_is_written()
    graph.launch()
    graph.launch()  # So its scratch memory must be cleared by the graph.
    call.check()


def test_graphs_from_one_stream_share_no_scratch_memory(device):
    stream, x, graphs, scratch = device.create_stream(), td.ones(50_000, dtype=td.int32), [], []
    outs = [td.empty_like(x) for _ in range(2)]
    device.sync()
    for out in outs:
        with building(stream.create_graph_builder()) as builder:
            tc.inclusive_scan(d_in=x, d_out=out, op="plus", init_value=None, num_items=x.size)
        graphs.append(builder.complete())
        nodes = builder.graph_definition.nodes()
        launches = (node._operation.action for node in nodes if node.type == "kernel")
        arrays = (word for _, words, _ in launches for word in words if isinstance(word, bytes))
        used = {ADDRESS.unpack_from(array)[0] for array in arrays}
        scratch.append(used - {0, address(x), address(out)})
    assert scratch[0] and scratch[0].isdisjoint(scratch[1])
    for graph in graphs:
        graph.launch(device.create_stream())
    device.sync()
    assert all(read(out[-1]) == 50_000 for out in outs)


def assigned(x, xp):
    y = xp.zeros_like(x)
    y[1:] = x[:-1]
    y[0] = 2.5
    y[:, ::2] += x[:, 1::2]
    y[2:4, 1:5] = 0
    y[1:] = y[:-1]
    return y


OPERATIONS = {
    "arithmetic": lambda x, xp: xp.abs(x) * 2 + x.T,
    "assignment": assigned,
    "creation": lambda x, xp: x + xp.ones(8) + xp.arange(8) + xp.eye(8) + xp.full((8, 8), 0.3),
    "ramps": lambda x, xp: xp.linspace(0, 7, 8) * xp.tril(x),
    "conversion": lambda x, xp: x.T.astype(xp.int32).copy().reshape(4, 16),
    "reduction": lambda x, xp: xp.sum(x, axis=0) + xp.max(x) + xp.argmin(x) + xp.mean(x, axis=1),
    "truth": lambda x, xp: xp.where(xp.any(x > 8) & xp.all(x > -99), x, -x),
    "scan": lambda x, xp: xp.cumulative_sum(x, axis=1),
    "order": lambda x, xp: xp.sort(x, axis=0) + xp.argsort(x, axis=1, stable=True),
    "product": lambda x, xp: x @ x,
    "joining": lambda x, xp: xp.concat([xp.roll(x, 3), xp.flip(x)]),
    "gathering": lambda x, xp: x[xp.argmax(x, axis=0)],
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_array_operations_read_their_operands_at_each_launch(name, rng):
    x = td.zeros((8, 8))
    graph, result = captured(lambda: OPERATIONS[name](x, td))
    for _ in range(2):
        x[...] = items = rng.integers(-9, 10, (8, 8)).astype(float)
        graph.launch()
        assert_array_equal(result.copy_to_host(), OPERATIONS[name](items, np))


def test_indices_are_checked_at_each_launch():
    x, index = td.arange(5), td.zeros(3, dtype=td.int32)

    def work():
        x[index] = x[index] + 10

    graph, _ = captured(work)
    index[:] = 0, -1, 2
    graph.launch()
    assert x.tolist() == [10, 1, 12, 3, 14]
    index[1] = 1 << 30
    graph.launch()
    with pytest.raises(IndexError, match=f"index {1 << 30} is out of bounds for axis 0"):
        td.synchronize()


def test_copies_and_fills_are_captured(device):
    require_mapped_memory()
    source, target = td.pinned_array(6, np.int16), td.pinned_array(6, np.int16)
    first, second = device.allocate(12), device.allocate(12)
    x, y = (td.from_dlpack(buffer).view(np.int16) for buffer in (first, second))
    with building() as builder:
        first.fill(np.int16(0x102), stream=builder)
        x[:3].copy_to_device(source[:3], builder)
        second.copy_from(first, stream=builder)
        add[1, 32](source, 1)
        y.copy_to_host(target, builder)
    source[:] = range(6)
    run(builder)
    assert target.tolist() == [0, 1, 2, 258, 258, 258] and source.tolist() == [1, 2, 3, 4, 5, 6]


def test_split_and_join(device):
    left, right, total = cell(), cell(), cell()
    with building() as builder:
        left += 1
        same, fork, other = builder.split(3)
        assert same is builder and fork.is_join_required and not builder.is_join_required
        append[1, 1, builder](left, 2)
        append[1, 1, fork](right, 3)
        fork = GraphBuilder.join(fork, other)
        assert fork.is_join_required and other.is_closed
        assert GraphBuilder.join(fork, builder) is builder
        td.add(left, right, out=total)
    assert sorted(len(node.pred) for node in builder.graph_definition.nodes()) == [0, 1, 1, 3]
    assert run(builder, total) == 15


def test_events_bring_other_streams_into_a_capture(device):
    log, side = cell(), device.create_stream()
    with building() as builder:
        append[1, 1](log, 1)
        side.wait(event := builder.stream.record())
        append[1, 1, side](log, 2)
        builder.stream.wait(side)
        append[1, 1](log, 3)
    side.sync()
    assert read(log) == 0 and run(builder, log) == 123
    for use in (event.sync, event.query, event.wait):
        with pytest.raises(GraphError, match="recorded during"):
            use()
    side.record(event).sync()


def test_embedding_copies_the_child():
    log = cell()
    with building() as child:
        append[1, 1](log, 2)
    with building() as builder:
        append[1, 1](log, 1)
        builder.embed(child)
        child.complete().launch(builder)
        append[1, 1](log, 3)
    (node,) = child.graph_definition.nodes()
    node.destroy()
    assert run(builder, log) == 1223


def test_callbacks_run_in_order(device):
    require_mapped_memory()
    log, seen = td.pinned_array(1, np.int64), []
    log[0] = 0
    memory = ctypes.create_string_buffer(b"\7")
    in_python = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(
        lambda data: seen.append(ctypes.string_at(data, 2))
    )
    address = ctypes.cast(in_python, ctypes.c_void_p).value
    with building() as builder:
        append[1, 1](log, 1)
        builder.callback(lambda: seen.append(int(log[0])))
        append[1, 1](log, 2)
        host_launch(builder, lambda: seen.append(int(log[0])))
        builder.callback(in_python, user_data=b"ab")
        builder.callback(type(in_python)(address), user_data=ctypes.addressof(memory))
    graph = builder.complete()
    graph.launch()
    graph.launch()
    del graph, builder
    device.sync()
    assert seen == [1, 12, b"ab", b"\7\0", 121, 1212, b"ab", b"\7\0"]


def test_an_exception_in_a_callback_is_reported(monkeypatch):
    log, reports = cell(), []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reports.append(report.exc_type))
    with building() as builder:
        builder.callback(lambda: 1 / 0)
        builder.callback(td.synchronize)
        append[1, 1](log, 1)
    assert run(builder, log) == 1 and reports == [ZeroDivisionError, RuntimeError]


def test_kernels_print_and_fail_in_every_launch(capsys):
    @td.jit
    def noisy(x, i):
        print("index", i[0])
        x[i[0]] = 1

    x, i = td.zeros(2), cell()
    graph, _ = captured(lambda: noisy[1, 1](x, i))
    for index in (5, 1, 7):
        i[0] = index
        graph.launch()
        if index > 1:
            with pytest.raises(IndexError, match=rf"(?s)index {index}.*x\[i\[0\]\] = 1"):
                td.synchronize()
        td.synchronize()
        assert capsys.readouterr().out == f"index {index}\n"
    assert x.tolist() == [0, 1]


def test_clusters_and_grid_barriers(device):
    if not device.properties.cooperative_launch:
        pytest.skip("the device has no grid barrier")

    @td.jit
    def rotate(x):
        value = x[(td.grid(1) + 32) % x.size]
        td.cg.this_grid().sync()
        x[td.grid(1)] = value

    @td.jit
    def ranks(out):
        out[td.blockIdx.x] = td.linearBlockIdxInCluster + td.shared.array(0, td.uint8).size

    x, y, out = td.arange(96), td.arange(96), td.zeros(4, dtype=td.int32)
    config = LaunchConfig(grid=2, cluster=2, block=1, shmem_size=40)
    with building() as builder:
        _, fork = builder.split(2)
        rotate[3, 32](x)
        rotate[3, 32, fork](y)
        launch(fork, config, ranks, out)
        GraphBuilder.join(builder, fork)
    nodes = builder.graph_definition.nodes()
    assert [node.config for node in nodes if node.kernel is ranks] == [config]
    run(builder)
    run(builder)
    assert x.tolist() == y.tolist() == np.roll(np.arange(96), -64).tolist()
    assert out.tolist() == [40, 41, 40, 41]


@pytest.mark.heavy
def test_large_kernels_share_the_cores():
    x = td.zeros(1 << 21, dtype=td.int32)
    graph, _ = captured(lambda: [add.forall(x.size)(x, n) for n in range(5)])
    graph.launch(td.stream())
    graph.launch()
    assert (x.copy_to_host() == 20).all()


def test_a_graph_keeps_what_it_uses_and_no_longer(device):
    @td.jit
    def total(x, out):
        out[0] = 0
        for item in x:
            out[0] += item

    ones, out = td.ones(100, dtype=td.int64), cell()
    memory, builder = weakref.ref(ones._view), device.create_graph_builder().begin_building()
    total[1, 1, builder](ones, out)
    graph = builder.end_building().complete()
    del ones, builder
    gc.collect()
    for _ in range(3):
        others = [td.full(100, 9, dtype=td.int64) for _ in range(20)]
        graph.launch()
        assert read(out) == 100
    gc.disable()
    try:
        graph.close()
        device.sync()
        assert memory() is None
    finally:
        gc.enable()
    with pytest.raises(RuntimeError, match="closed"):
        graph.launch()


REFUSED = {
    "item": (lambda x: float(x[0]), "cannot read an array"),
    "copy": (lambda x: x.copy_to_host(), "cannot read an array"),
    "mask": (lambda x: x[x > 0], "shape that depends"),
    "stream": (lambda x: td.core.Device()._stream_for(None).sync(), "wait for its stream"),
    "device": (lambda x: td.synchronize(), "wait for the device"),
    "argument": (lambda x: add[1, 4](np.zeros(4), 1), "host array"),
    "operand": (lambda x: x + np.ones(4), "host array"),
    "upload": (lambda x: td.to_device(np.ones(1)), "host array"),
    "buffer": (lambda x: td.Device().allocate(8), "GraphMemoryResource"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_needs_the_host_is_refused(name):
    (work, message), x, stream = REFUSED[name], td.zeros(4), td.stream()
    with building(stream.create_graph_builder()) as builder:
        with pytest.raises(GraphError, match=message):
            work(x)
        x += 1
    add[1, 4, stream](x, 10)
    run(builder)
    assert x.tolist() == [11] * 4


def test_only_the_graphs_own_arrays_cannot_be_read_beside_it(device):
    used, other = cell(1), cell(2)
    with device.create_graph_builder().begin_building() as builder:
        add[1, 1, builder](used, 1)
        assert read(other) == 2
        with pytest.raises(GraphError, match="end_building"):
            read(used)
    assert read(used) == 1


def test_an_export_to_the_host_is_a_read():
    used, other = cell(1), cell(2)
    with building():
        add[1, 1](used, 1)
        assert np.from_dlpack(other, device="cpu") == [2]
        with pytest.raises(GraphError, match="end_building"):
            np.from_dlpack(used, device="cpu")
        add[1, 1](td.from_dlpack(used), 1)
        assert StridedMemoryView(used).shape == (1,)
    assert np.from_dlpack(used, device="cpu") == [1]


def test_an_unjoined_split_ends_the_capture():
    log, stream = cell(), td.stream()
    builder = stream.create_graph_builder().begin_building()
    _, fork = builder.split(2)
    append[1, 1, fork](log, 1)
    with pytest.raises(GraphError, match="joining it"):
        fork.end_building()
    with pytest.raises(GraphError, match="not joined"):
        builder.end_building()
    with pytest.raises(GraphError, match="not finished building"):
        builder.complete()
    append[1, 1, stream](log, 2)
    assert read(log) == 2


def test_a_dropped_builder_gives_its_stream_back():
    log, stream = cell(), td.stream()
    append[1, 1, stream.create_graph_builder().begin_building()](log, 1)
    append[1, 1, stream](log, 2)
    td.synchronize()
    assert read(log) == 2


def test_builders_in_the_wrong_state(device):
    log, builder = cell(), device.create_graph_builder()
    with pytest.raises(GraphError, match="call begin_building"):
        append[1, 1, builder](log, 1)
    with pytest.raises(GraphError, match="default stream"):
        device.default_stream.create_graph_builder().begin_building()
    with pytest.raises(ValueError, match="'relaxed'"):
        builder.begin_building("strict")
    with building(builder), building() as other:
        with pytest.raises(GraphError, match="already being captured"):
            builder.stream.create_graph_builder().begin_building()
        with pytest.raises(GraphError, match="different graphs"):
            GraphBuilder.join(builder, other)
        with pytest.raises(GraphError, match="not finished building"):
            builder.embed(other)
        with pytest.raises(ValueError, match="at least 2"):
            builder.split(1)
    with pytest.raises(GraphError, match="has ended"):
        append[1, 1, builder](log, 1)
    with pytest.raises(GraphError, match="only once"):
        builder.begin_building()
    assert run(builder, log) == 0


def test_another_librarys_work_is_captured_by_the_handle(device):
    x = td.zeros(1, dtype=td.uint8)
    with building() as builder:
        x += 9
        if device.context.handle is None:
            with pytest.raises(td.UnsupportedError):
                builder.stream.handle
            return
        from cuda.bindings import driver

        _, handle = builder.__cuda_stream__()
        with device._backend.context:
            for value in (3, 4):
                assert not driver.cuMemsetD8Async(x._view.ctypes.data, value, 1, handle)[0]
                x *= 2
    nodes = builder.graph_definition.nodes()
    assert sum(isinstance(node, KernelNode) for node in nodes) == 3 and len(nodes) == 5
    assert read(x) == 0 and run(builder, x) == 8


def test_a_callback_may_close_its_graph():
    log = cell()
    with building() as builder:
        builder.callback(lambda: graph.close())
        append[1, 1](log, 1)
    (graph := builder.complete()).launch()
    assert read(log) == 1 and graph.is_closed


@pytest.fixture
def driver(device):
    if device.context.handle is None:
        pytest.skip("the device is not CUDA's")
    from cuda.bindings import driver

    with device._backend.context:
        yield driver


def test_a_strict_mode_does_not_forbid_our_own_work(device, driver):
    builder = device.create_graph_builder().begin_building("global")
    assert builder.stream.handle
    with td.use_stream(builder):
        total = td.sum(td.ones(77, dtype=td.int16))
        td.pinned_array(100_000)
    assert run(builder.end_building(), total) == 77


def test_another_librarys_allocation_is_refused(driver):
    with building() as builder:
        _, address = driver.cuMemAllocAsync(64, builder.stream.handle)
        driver.cuMemFreeAsync(address, builder.stream.handle)
    with pytest.raises(td.UnsupportedError, match="allocate before"):
        builder.complete()


def test_another_library_launches_the_handle(driver):
    seen = []
    with building() as builder:
        builder.callback(lambda: seen.append(1))
    graph = builder.complete()
    driver.cuGraphLaunch(graph.handle, 0)
    driver.cuStreamSynchronize(0)
    graph.launch()
    td.synchronize()
    assert seen == [1, 1]


def test_arrays_are_exchanged_in_the_captured_stream(driver):
    log = cell()
    interface = log.__cuda_array_interface__
    with building() as builder:
        handle = builder.stream.handle
        log.__dlpack__(stream=handle)
        append[1, 1](td.from_cuda_array_interface(interface | {"stream": handle}), 1)
        append[1, 1, td.external_stream(handle)](log, 2)
    assert all(isinstance(node, KernelNode) for node in builder.graph_definition.nodes())
    assert run(builder, log) == 12
