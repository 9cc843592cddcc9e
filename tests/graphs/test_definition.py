"""Graphs that are built, read and edited node by node."""

import gc
import itertools
import pickle
import shutil
import subprocess
import threading
import weakref
from xml.etree import ElementTree

import numpy as np
import pytest

import treadle as td
from tests.graphs.support import ONE, add, append, building, cell, read, run
from tests.runtime.holding import require_asynchrony
from tests.runtime.sharing import require_mapped_memory
from treadle.core import Buffer, GraphError, GraphMemoryResource, LaunchConfig
from treadle.core import graph as graphs
from treadle.core.graph import GraphDefinition, model

pytestmark = pytest.mark.usefixtures("device")


def chain(log, *digits):
    nodes = [graph := GraphDefinition()]
    for digit in digits:
        nodes.append(nodes[-1].launch(ONE, append, log, digit))
    return graph, *nodes[1:]


def array_of(node):
    library = np if node.memory_type == "host" else td
    return library.from_dlpack(Buffer.from_handle(node.dptr, node.bytesize))


def test_each_kind_of_node_tells_what_it_does(device):
    graph, x, event = GraphDefinition(), td.zeros(16, dtype=td.uint8), device.create_event()
    config, address = LaunchConfig(grid=(2, 3), block=4, shmem_size=8), x._view.ctypes.data
    condition = graph.create_condition()
    memory = graph.allocate(24)
    facts = {
        graph.empty(): ("EmptyNode", {"type": "empty", "graph": graph, "is_valid": True}),
        graph.launch(config, add, x, 1): (
            "KernelNode",
            {"kernel": add, "config": config, "grid": (2, 3, 1), "block": (4, 1, 1)},
        ),
        graph.memset(x, np.uint16(7), 2, 3, 6): (
            "MemsetNode",
            {"dptr": address, "value": 7, "element_size": 2, "width": 2, "height": 3, "pitch": 6},
        ),
        memory.memcpy(memory.dptr, x, 9): (
            "MemcpyNode",
            {"dst": memory.dptr, "src": address, "size": 9},
        ),
        memory: (
            "AllocNode",
            {"bytesize": 24, "device_id": int(device), "memory_type": "device", "peer_access": ()},
        ),
        graph.deallocate(memory.dptr): ("FreeNode", {"dptr": memory.dptr}),
        graph.record(event): ("EventRecordNode", {"event": event}),
        graph.wait(event): ("EventWaitNode", {"event": event}),
        graph.callback(gc.collect): ("HostCallbackNode", {"callback": gc.collect}),
        graph.embed(GraphDefinition()): ("ChildGraphNode", {"type": "graph"}),
        graph.if_then(condition): ("IfNode", {"condition": condition, "cond_type": "if"}),
        graph.if_else(condition): ("IfElseNode", {"cond_type": "if"}),
        graph.while_loop(condition): ("WhileNode", {"cond_type": "while"}),
        graph.switch(condition, 2): ("SwitchNode", {"cond_type": "switch"}),
    }
    assert graph.nodes() == set(facts)
    for node, (name, expected) in facts.items():
        assert type(node) is getattr(graphs, name) and repr(node).startswith(f"<{name}: ")
        assert {key: getattr(node, key) for key in expected} == expected


def test_edges_decide_the_order():
    graph, a, b, c = chain(log := cell(), 1, 2, 3)
    assert graph.edges() == {(a, b), (b, c)} and b.pred == {a} and b.succ == {c}
    before = graph.instantiate()
    b.succ.clear()
    a.pred = [c]
    assert c.succ == {a} and run(graph, log) == 312
    a.destroy()
    a.destroy()
    assert not a.is_valid and not graph.edges()
    b.succ |= {c}
    assert run(graph, log) == 31223
    before.launch()
    assert read(log) == 31223123


def test_a_captured_graph_can_be_edited():
    log = cell()
    with building() as builder:
        append[1, 1](log, 1)
    (node,) = builder.graph_definition.nodes()
    node.join(builder.graph_definition.empty()).launch(ONE, append, log, 2)
    with pytest.raises(GraphError, match="needs `args`"):
        node.update(config=ONE)
    node.update(args=(log, 5))
    assert run(builder, log) == 52


def test_bad_edges_change_nothing():
    graph, a, b, c = chain(log := cell(), 1, 2, 3)
    stranger, gone = GraphDefinition().empty(), graph.empty()
    inside = graph.if_then(graph.create_condition()).then.empty()
    gone.destroy()
    for edit, message in [
        (lambda: c.succ.add(a), "cycle"),
        (lambda: a.pred.add(a), "cycle"),
        (lambda: setattr(b, "pred", [c]), "cycle"),
        (lambda: a.succ.update([c, stranger]), "another graph"),
        (lambda: a.join(inside), "another graph"),
        (lambda: a.succ.add(gone), "destroyed"),
        (lambda: gone.memset(log, 0, 8), "destroyed"),
    ]:
        with pytest.raises(GraphError, match=message):
            edit()
    assert graph.edges() == {(a, b), (b, c)} and run(graph, log) == 123


def test_a_graph_does_not_pickle():
    for part in chain(cell(), 1):
        with pytest.raises(TypeError, match="belongs to this process"):
            pickle.dumps(part)


def test_a_long_chain():
    x, node = cell(), GraphDefinition()
    for _ in range(1500):
        node = node.launch(ONE, add, x, 1)
    assert run(node.graph, x) == 1500


@pytest.mark.parametrize("value", [9, np.uint16(0x102), np.float32(1.5)])
@pytest.mark.parametrize(("width", "height"), [(0, 1), (1, 1), (5, 3), (9001, 2)])
def test_fills_and_copies(value, width, height):
    dtype = getattr(value, "dtype", np.uint8)
    x, y = (td.zeros((3, 9003), dtype=dtype) for _ in range(2))
    graph = GraphDefinition()
    graph.memset(x, value, width, height, x.strides[0]).memcpy(y, x, x.nbytes).memcpy(x, y, 0)
    run(graph)
    expected = np.zeros(x.shape, dtype)
    expected[:height, :width] = value
    assert np.array_equal(y.copy_to_host(), expected)


def test_bad_fills_and_copies(device):
    graph, x = GraphDefinition(), td.zeros(8, dtype=td.uint8)
    closed = device.allocate(8)
    closed.close()
    for make, error, message in [
        (lambda: graph.memset(x, 0, 9), ValueError, "has 8 bytes, but 9"),
        (lambda: graph.memset(x, 0, 2, 3, 4), ValueError, "has 8 bytes, but 10"),
        (lambda: graph.memset(x, 0, 4, 2, 3), ValueError, "3 bytes apart"),
        (lambda: graph.memset(x, 256, 1), OverflowError, "255"),
        (lambda: graph.memset(x, b"abc", 1), ValueError, "1, 2 or 4"),
        (lambda: graph.memset(x[1:], b"ab", 1), ValueError, "cannot start"),
        (lambda: graph.memset(x[::2], 0, 1), ValueError, "not adjacent"),
        (lambda: graph.memset(0, 0, 1), ValueError, "null"),
        (lambda: graph.memset(closed, 0, 1), RuntimeError, "closed"),
        (lambda: graph.memcpy(x[1:], x, 4), ValueError, "overlap"),
        (lambda: graph.memcpy(x, np.ones(1), 1), GraphError, "not pinned"),
        (lambda: graph.memcpy(x, x[4:], 1, dst_owner=x), ValueError, "only with an address"),
    ]:
        with pytest.raises(error, match=message):
            make()
    assert not graph.nodes()


@pytest.mark.parametrize("is_captured", [False, True])
def test_an_update_stays_within_the_arrays_of_its_node(is_captured):
    small, large = td.zeros(8, dtype=td.uint8), td.zeros(16, dtype=td.uint8)
    if is_captured:
        with building() as builder:
            small.fill(1)
            large[:8] = small
            small[:] = large[8:]
        graph = builder.graph_definition
    else:
        graph = GraphDefinition()
        graph.memset(small, 1, 8).memcpy(large[:8], small, 8).memcpy(small, large[8:], 8)
    for node in graph.nodes():
        length = "width" if node.type == "memset" else "size"
        node.update(**{length: 4})
        with pytest.raises(ValueError, match="has 8 bytes, but 9"):
            node.update(**{length: 9})
        node.update(**{length: 6})
    run(graph)
    assert (small.tolist(), large.tolist()) == ([0] * 8, [1] * 6 + [0] * 10)


def test_event_nodes(device):
    require_asynchrony()
    log, gate, side = cell(), threading.Event(), device.create_stream()
    ready, start, end = (device.create_event({"timing_enabled": True}) for _ in range(3))
    graph = GraphDefinition()
    graph.wait(ready).record(start).launch(ONE, append, log, 2).record(end)
    graph = graph.instantiate()
    device.sync()
    td.core.host_launch(side, lambda: gate.wait(20))
    append[1, 1, side](log, 1)
    side.record(ready)
    graph.launch(device.create_stream())
    assert not end.is_done
    gate.set()
    end.sync()
    assert read(log) == 12 and end - start >= 0


def test_nodes_of_a_definition_are_updated(device):
    x, y, seen = td.zeros(4, dtype=td.uint8), td.zeros(4, dtype=td.uint8), []
    graph, events = GraphDefinition(), [device.create_event() for _ in range(2)]
    fill = graph.memset(x, 1, 2)
    kernel = fill.launch(ONE, add, x, 10)
    copy = kernel.memcpy(y, x, 1)
    child = copy.embed(GraphDefinition())
    call = child.callback(lambda: seen.append("old"))
    record = call.record(events[0])
    fill.update(value=2, width=3)
    kernel.update(config=LaunchConfig(grid=1, block=2))
    copy.update(size=4)
    other = GraphDefinition()
    other.launch(ONE, add, y, 100)
    child.update(other)
    call.update(lambda: seen.append("new"))
    record.update(events[1])
    run(graph)
    assert (y.tolist(), seen, record.event) == ([112, 12, 2, 0], ["new"], events[1])


def test_nodes_of_a_graph_are_updated(device):
    x, y, seen = td.zeros(2, dtype=td.uint8), td.zeros(2, dtype=td.uint8), []
    definition, inner = GraphDefinition(), GraphDefinition()
    inner.launch(ONE, add, y, 0)
    fill = definition.memset(x, 1, 2)
    kernel = fill.launch(ONE, add, x, 10)
    copy = kernel.memcpy(y, x, 2)
    child = copy.embed(inner)
    call = child.callback(lambda: seen.append("old"))
    graph = definition.instantiate()

    def result():
        graph.launch()
        return y.tolist()

    assert result() == [11, 1]
    graph[kernel].update(config=LaunchConfig(grid=2, block=1), kernel=add, args=(x, 20))
    assert result() == [21, 21]
    graph[kernel].disable()
    graph[fill].update(dst=x, value=5, width=2)
    assert not graph[kernel].is_enabled and result() == [5, 5]
    graph[kernel].enable()
    graph[copy].update(dst=y, src=x, size=1)
    inner.nodes().pop().update(args=(y, 100))
    graph[child].update(inner)
    graph[call].update(lambda: seen.append("new"))
    assert result() == [125, 5] and seen == ["old"] * 3 + ["new"]
    run(definition)
    assert y.tolist() == [11, 1]
    with pytest.raises(GraphError, match="topology"):
        graph[child].update(GraphDefinition())
    with pytest.raises(GraphError, match="newer"):
        graph[definition.empty()]


def test_an_update_keeps_the_topology():
    first, a, _ = chain(log := cell(), 1, 2)
    graph, stream = first.instantiate(), td.stream()
    graph.launch(stream)
    graph.update(chain(log, 3, 4)[0])
    graph.launch(stream)
    apart, _, second = chain(log, 5, 6)
    second.pred.clear()
    mixed = chain(log, 5)[1].memset(log, 0, 8).graph
    for other, reason in [
        (chain(log, 5)[0], "1 nodes take the place of 2"),
        (apart, "node 2 has other predecessors"),
        (mixed, "node 2 is of type 'memset'"),
    ]:
        with pytest.raises(GraphError, match=f"topology, but {reason}"):
            graph.update(other)
    graph[a].disable()
    graph.launch(stream)
    assert read(log) == 12344


@pytest.mark.parametrize("memory_type", ["device", "host", "managed"])
def test_allocation_nodes(memory_type):
    if memory_type != "device":
        require_mapped_memory()
    graph, out = GraphDefinition(), td.zeros(64, dtype=td.uint8)
    first = graph.allocate(64, memory_type=memory_type)
    work = first.memset(first.dptr, 3, 64).launch(ONE, add, array_of(first), 1)
    freed = work.memcpy(out, first.dptr, 64).deallocate(first.dptr)
    with pytest.raises(GraphError, match="already freed"):
        freed.deallocate(first.dptr)
    with pytest.raises(GraphError, match="no graph has allocated"):
        freed.deallocate(first.dptr + 1)
    assert graph.allocate(64, memory_type=memory_type).dptr != first.dptr
    assert freed.allocate(60, memory_type=memory_type).dptr == first.dptr
    with pytest.raises(GraphError, match="reuses freed memory"):
        freed.destroy()
    ready = graph.instantiate()
    del graph, first, work, freed
    ready.launch()
    ready.launch()
    assert out.tolist() == [4] + [3] * 63


def test_the_memory_resource_of_graphs(device):
    resource, out = GraphMemoryResource(device), td.zeros(1 << 20, dtype=td.uint8)
    assert resource is GraphMemoryResource(int(device))
    with pytest.raises(GraphError, match="being captured"):
        resource.allocate(8, stream=td.stream())
    gc.collect()
    device.sync()
    used = resource.attributes.used_mem_current
    with building() as builder:
        for value in (1, 2, 3):
            with resource.allocate(out.size, stream=builder) as buffer:
                buffer.fill(value, stream=builder)
                out += td.from_dlpack(buffer).view(td.uint8)
    kinds = [node.type for node in builder.graph_definition.nodes()]
    assert kinds.count("mem_alloc") == kinds.count("mem_free") == 3
    assert resource.attributes.used_mem_current - used == out.size
    run(builder)
    assert read(out[-1]) == 6
    builder.close()
    del buffer
    device.sync()
    device.sync()
    resource.trim()
    assert resource.attributes.used_mem_current == used
    assert resource.attributes.reserved_mem_high > resource.attributes.reserved_mem_current


def test_graphviz_draws_the_graph(tmp_path):
    @td.jit
    def odd(x):
        x[0] = 1

    odd.__name__ = 'a "b" \\N <c> &lt; ü\n'
    graph, x = GraphDefinition(), cell()
    loop = graph.launch(ONE, odd, x).while_loop(condition := graph.create_condition())
    loop.body.if_else(condition).then.memset(x, 0, 8).embed(chain(x, 1, 2)[0])
    graph.deallocate(graph.allocate(8).dptr).record(td.event())
    for options in (None, {"verbose": True}):
        graph.debug_dot_print(path := tmp_path / "graph.dot", options)
        assert ("shared_bytes" in path.read_text("utf-8")) == bool(options)
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    drawn = subprocess.run(["dot", "-Tsvg", path], capture_output=True, check=True)
    texts = [text.text for text in ElementTree.fromstring(drawn.stdout).findall(".//{*}text")]
    assert not drawn.stderr and {"while", "body", "then", "else", "embedded"} <= set(texts)
    assert 'a "b" \\N <c> &lt; ü\ufffd[(1, 1, 1), (1, 1, 1)]' in texts


def test_editing_a_large_graph_visits_each_node_a_few_times(monkeypatch):
    graph, visits, reach = GraphDefinition(), itertools.count(), model._reach
    monkeypatch.setattr(model, "_reach", lambda *a: (n for n in reach(*a) if next(visits) >= 0))
    hub, *nodes = (graph.empty() for _ in range(500))
    for node, later in itertools.pairwise(nodes):
        node.succ.add(later)
        hub.succ.add(node)
    with pytest.raises(GraphError, match="cycle"):
        nodes[-1].succ.add(hub)
    hub.succ.clear()
    for _ in range(200):
        allocation = later.allocate(64)
        later = allocation.deallocate(allocation.dptr)
    assert 0 < next(visits) < 10 * len(graph.nodes())


def test_an_allocation_is_known_by_its_address():
    graph, out = GraphDefinition(), cell()
    address = (first := GraphDefinition().allocate(8)).dptr
    with pytest.raises(ValueError, match="has 8 bytes"):
        graph.memset(address, 1, 1 << 20)
    graph.memset(address, 1, 8).memcpy(out, address, 8)
    block = weakref.ref(first._operation.subject[0])
    del first
    assert block() and run(graph, out) == 0x0101010101010101
