"""The `make_` functions, temporary storage and serialization."""

import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import treadle as td
from tests.compute.calls import NAMES, Call
from tests.compute.support import Output, add, style
from treadle import compute as tc
from treadle.compute import objects
from treadle.compute.compaction import ROUND_BYTES

RUN_AT_ONCE = "unary_transform", "binary_transform", "lower_bound", "upper_bound"
SEVERAL_TILES = 33_000


def object_arguments(call):
    arguments = dict(call.arguments)
    if call.name == "histogram_even":
        for name in "num_output_levels", "lower_level", "upper_level":
            arguments[f"h_{name}"] = np.array([arguments.pop(name)], "i4")
    return arguments


@pytest.fixture(autouse=True)
def no_earlier_objects():
    """The bounded caches may have dropped the kernels of an object that another test made."""
    objects._algorithms.clear()


def make(call, **changes):
    maker = getattr(tc, f"make_{call.name}")
    known = inspect.signature(maker).parameters
    return maker(**{k: v for k, v in object_arguments(call).items() if k in known} | changes)


def run(algorithm, call, **changes):
    """In storage of just the size asked for, which is misaligned and holds garbage."""
    arguments = {k: v for k, v in object_arguments(call).items() if k != "order"} | changes
    if call.name in RUN_AT_ONCE:
        algorithm(**arguments)
    else:
        size = algorithm(temp_storage=None, **arguments)
        call.check_nothing_is_written()
        storage = Output(size + 1, "u1")
        algorithm(temp_storage=storage.array[1:], **arguments)
        storage.written()
    call.check()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.unsanitized
def test_an_object_is_compiled_when_it_is_made(device, name, built):
    call = Call(name)
    algorithm = make(call)
    call.check_nothing_is_written()
    built()
    assert make(Call(name, 7)) is algorithm
    run(algorithm, call)
    run(tc.deserialize(tc.serialize(algorithm)), Call(name, 3000))
    run(algorithm, Call(name, 200))
    assert built() == 0


@pytest.mark.parametrize("name", ["reduce_into", "inclusive_scan", "select"])
def test_several_tiles_share_the_storage(device, name):
    call = Call(name, SEVERAL_TILES)
    run(make(call), call)


@pytest.mark.heavy
@pytest.mark.parametrize("name", NAMES)
def test_a_large_call_compiles_nothing_either(device, name, built):
    algorithm = make(call := Call(name, 300_000))
    built()
    run(algorithm, call)
    assert built() == 0


def test_proxies_stand_for_data(device, built):
    ints, call = tc.ProxyArray("i4"), Call("reduce_into")
    algorithm = tc.make_reduce_into(d_in=ints, d_out=ints, op=add, h_init=tc.ProxyValue("i4"))
    built()
    run(algorithm, call)
    assert built() == 0
    with pytest.raises(TypeError, match="d_in is a ProxyArray"):
        algorithm(temp_storage=None, **call.arguments | {"d_in": ints})
    tc.make_exclusive_scan(d_in=ints, d_out=ints, op=add, init_value=ints)
    with pytest.raises(TypeError):
        td.sum(ints)
    with pytest.raises(TypeError, match="h_init is a ProxyValue"):
        call.run(h_init=tc.ProxyValue("i4"))


@pytest.mark.unsanitized
def test_a_call_uses_the_operator_that_it_is_given(device, built):
    def below(limit):
        return lambda x: x < limit[0]

    call = Call("select")
    algorithm = make(call, cond=below(td.zeros(1, "i4")))
    built()
    run(algorithm, call, cond=below(td.to_device(np.array([3, 0], "i4"))))
    assert built() == 0
    run(algorithm, Call("select"))


def test_the_order_is_fixed_and_pickled(device):
    call = Call("radix_sort")
    algorithm = pickle.loads(pickle.dumps(make(call)))
    (other,) = set(tc.SortOrder) - {tc.SortOrder(call.arguments["order"])}
    with pytest.raises(TypeError, match="order was fixed"):
        algorithm(temp_storage=None, **call.arguments | {"order": other})
    assert algorithm(temp_storage=None, **call.arguments | {"order": 1 - int(other)}) > 0
    run(algorithm, call)


def test_nothing_runs_if_the_storage_runs_out_late(device):
    seen = td.zeros(1, "i8")

    def noted(x):
        td.atomic.add(seen, 0, 1)
        return x

    keys = tc.TransformIterator(td.zeros(SEVERAL_TILES, "i4"), noted)
    outputs = {name: tc.DiscardIterator() for name in ("d_unique_out", "d_counts_out")}
    arguments = dict(d_in=keys, d_num_runs_out=td.zeros(1, "i8"), **outputs)
    algorithm = tc.make_run_length_encode(**arguments)
    size = algorithm(temp_storage=None, num_items=SEVERAL_TILES, **arguments)
    with pytest.raises(ValueError, match="temp_storage has"):
        algorithm(temp_storage=td.zeros(size - 1, "u1"), num_items=SEVERAL_TILES, **arguments)
    assert seen[0] == 0


def test_bad_storage(device):
    call = Call("inclusive_scan", SEVERAL_TILES)
    algorithm = make(call)
    size = algorithm(temp_storage=None, **call.arguments)
    frozen = np.zeros(size, "u1")
    frozen.flags.writeable = False
    for storage, error, message in [
        (td.zeros(size - 1, "u1"), ValueError, f"temp_storage has {size - 1} bytes, but {size}"),
        (td.zeros(2 * size, "u1")[::2], ValueError, "temp_storage must be contiguous"),
        (call.arguments["d_in"], ValueError, "overlaps d_in|d_in overlaps"),
        (call.arguments["d_out"], ValueError, "d_out overlaps temp_storage"),
        (frozen, ValueError, "temp_storage"),
        (size, TypeError, "temp_storage"),
    ]:
        with pytest.raises(error, match=message):
            algorithm(temp_storage=storage, **call.arguments)
    with pytest.raises(TypeError, match="needs temp_storage"):
        algorithm(**call.arguments)
    call.check_nothing_is_written()


def test_storage_is_small_but_for_sorts(device):
    count, endless = 1 << 24, tc.CountingIterator(np.int32(0))
    for name in "reduce_into", "exclusive_scan", "select":
        call = Call(name)
        changes = {"d_in": endless, "d_out": tc.DiscardIterator(endless), "num_items": count}
        staged = ROUND_BYTES if name == "select" and not style().may_wait else 0
        assert 0 < make(call)(temp_storage=None, **call.arguments | changes) - staged < count // 100


USE_BLOB = """
    import numpy as np, treadle as td
    from treadle import compute as tc

    algorithm = tc.deserialize(open("blob", "rb").read())
    x, out = td.to_device(np.arange(100, dtype="i4")), td.zeros(1, "i4")
    arguments = dict(d_in=x, d_out=out, op="plus", h_init=np.int32(1), num_items=100)
    algorithm(temp_storage=td.zeros(algorithm(temp_storage=None, **arguments), "u1"), **arguments)
    print(out.copy_to_host()[0], td.cache_info().compilations)
"""


@pytest.mark.parametrize("is_ahead_of_time", [False, True])
@pytest.mark.unsanitized
def test_another_process_compiles_nothing(device, python, tmp_path, is_ahead_of_time):
    if is_ahead_of_time and device.context.handle is None:
        pytest.skip("the device is not one that a compute capability names")
    capability = [75, tuple(device.compute_capability)] if is_ahead_of_time else None
    algorithm = make(Call("reduce_into"), op="plus", compute_capability=capability)
    (tmp_path / "blob").write_bytes(tc.serialize(algorithm))
    environment = {"TREADLE_DEVICE": device.filter_string, "TREADLE_CACHE_DIR": str(tmp_path)}
    assert python(USE_BLOB, **environment) == "4951 0"


def test_building_for_gpus_needs_none(needs_nvrtc):
    def build(capability):
        ints = tc.ProxyArray("i8")
        return tc.make_unary_transform(d_in=ints, d_out=ints, op=abs, compute_capability=capability)

    assert build(90) is build((9, 0)) is build(["9.0"])
    assert len(tc.serialize(build([80, 90]))) > len(tc.serialize(build(90))) > 1000
    for wrong in "hopper", 9, [], (9, 0, 0), True:
        with pytest.raises(ValueError, match="compute_capability"):
            build(wrong)


def test_format_1_still_loads(device):
    # The sample stands for blobs that users have kept, so it is never written again.
    algorithm = tc.deserialize(Path(__file__).with_name("format_1.algorithm").read_bytes())
    run(algorithm, call := Call("reduce_into"))
    with pytest.raises(TypeError, match="determinism was fixed"):
        algorithm(temp_storage=None, determinism="run_to_run", **call.arguments)


def test_bad_blobs(device):
    blob = tc.serialize(make(Call("reduce_into")))
    middle = len(blob) // 2
    for wrong, message in [
        (b"", "not an algorithm"),
        (pickle.dumps(add), "not an algorithm"),
        (blob[:-1], "damaged"),
        (blob[:middle] + bytes([blob[middle] ^ 1]) + blob[middle + 1 :], "damaged"),
        (blob.replace(b"algorithm 1\n", b"algorithm 99\n"), "format 99.*newer treadle"),
    ]:
        with pytest.raises(ValueError, match=message):
            tc.deserialize(wrong)
    with pytest.raises(TypeError):
        tc.deserialize("text")
    with pytest.raises(TypeError, match="make_"):
        tc.serialize(tc.reduce_into)
