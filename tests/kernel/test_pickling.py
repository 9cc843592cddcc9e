import collections
import copy
import enum
import functools
import inspect
import math
import pickle
import pickletools
import threading
import types
from pathlib import Path

import numpy as np
import pytest

import treadle as td
from treadle.compute import gpu_struct
from treadle.kernel import pickling

pytestmark = pytest.mark.usefixtures("device")

STORED = Path(__file__).with_name("format_1.pickle")
OFFSET = 100
lock = threading.Lock()


def clone(value):
    return pickle.loads(pickle.dumps(value))


def result(kernel, *args):
    kernel[1, 1](out := np.zeros(1), *args)
    return out[0]


def storing(function):
    @td.jit
    def put(out: np.ndarray, v: float = 3) -> None:
        out[0] = function(v)

    return put


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_captures_are_copied(protocol, monkeypatch):
    step = 1
    data = pickle.dumps(storing(lambda v, *, n=20: math.floor(v / 2) + step + n + OFFSET), protocol)
    step = 0
    monkeypatch.setitem(globals(), "OFFSET", 0)
    assert result(pickle.loads(data)) == result(clone(pickle.loads(data))) == 122


def test_lambdas_on_one_line_partials_and_containers():
    steps = [lambda v: 2 * v, lambda v: -v, functools.partial(lambda a, v, b: a * v + b, 10, b=1)]
    table = {"steps": steps}

    def chain(v):
        for step in table["steps"]:
            v = step(v)
        return v

    assert result(clone(storing(chain))) == chain(3)


@td.jit(device=True)
def ping(items):
    return pong(items[1:]) + items[0] if len(items) else 0


def pong(items):
    return 10 * ping(items)


def test_functions_that_refer_to_each_other():
    assert clone(ping)((1, 2, 3)) == 321
    assert result(clone(storing(lambda v: pong((1, 2, v))))) == 3210


def test_only_what_the_kernel_reads_is_pickled():
    class Model:
        def __init__(self):
            self.lock, self.me, self.rate = lock, self, 2.0

        @property
        def bias(self):
            return 0.5

        def scaled(self, v):
            return v * self.me.rate

        def kernel(self):
            return storing(lambda v: (lambda lock: self.scaled(lock) + self.bias)(v))

    assert result(clone(Model().kernel())) == 6.5


def test_a_module_is_copied_as_it_is_now():
    settings = types.ModuleType("settings")
    settings.scale, settings.read = 2, lambda module: module.shift
    settings.shift = 5
    data = pickle.dumps(storing(lambda v: settings.scale * v + settings.read(settings)))
    settings.scale = 0
    assert result(pickle.loads(data)) == 11


def test_local_classes():
    Pair = collections.namedtuple("Pair", "a b", defaults=[7])
    Mode = enum.IntEnum("Mode", "LOW HIGH")
    Colour = enum.Enum("Colour", "RED GREEN")
    pair, colour = type("Derived", (Pair,), {})(1, 2), Colour.GREEN

    class Negative(ValueError):
        pass

    def function(v):
        if v < 0:
            raise Negative("below zero")
        assert isinstance(pair, Pair)
        return Pair(v).b + pair.a + Mode.HIGH + (100 if colour == Colour.GREEN else 0)

    kernel = clone(storing(function))
    assert result(kernel) == 110
    with pytest.raises(ValueError, match="below zero"):
        result(kernel, -1)


def test_an_enums_members_keep_their_attributes():
    class Planet(enum.Enum):
        NEAR, FAR = (2, 3), (5, 7)

        def __init__(self, mass, radius):
            self.mass, self.radius, self.lock = mass, radius, lock

        def scaled(self, v):
            return v * self.radius

    planet = Planet.NEAR
    kernel = storing(lambda v: planet.scaled(v) + Planet.FAR.mass + Planet.FAR.value[1])
    assert result(clone(clone(kernel))) == 21


def test_a_struct_keeps_its_fields_types():
    Outer = gpu_struct({"inner": {"small": np.int8}, "large": np.int64})
    outer = Outer((1,), 1000)
    inner = outer.inner

    def function(v):
        items = td.local.array(1, Outer.dtype)
        items[0] = outer
        return Outer((100 * v,), 0).inner.small + items[0].large + inner.small

    assert result(clone(clone(storing(function)))) == 300 - 256 + 1001


def test_no_f_string_has_quotes_that_python_3_11_cannot_read(device, capfd):
    table = {"key": 2, "it's": 5}
    record = np.array((7,), [("field", np.int32)])[()]

    @td.jit
    def show():
        print(f"""{table["key"]}, {table["it's"]:d}, {record["field"]}""")

    twin = clone(clone(show))
    twin[1, 1]()
    device.sync()
    assert capfd.readouterr().out == "2, 5, 7\n"
    assert sum(map(inspect.getsource(twin.py_func).count, "'\"")) == 2


@pytest.mark.parametrize("place", [np.array, td.to_device])
def test_an_array_pickled_beside_its_kernel_stays_the_captured_one(place):
    counter = place(np.array([5]))
    kernel, twin = clone((storing(lambda v: td.atomic.add(counter, 0, v)), counter))
    assert (result(kernel), result(kernel)) == (5, 8)
    assert (type(twin), twin.tolist(), counter.tolist()) == (type(counter), [11], [5])


def test_options_and_signatures_survive():
    @td.jit("void(f8[:], int8)", launch_bounds=8, fastmath=True, boundscheck=False)
    def put(out, v):
        out[0] = v

    twin = clone(put)
    assert (twin.__name__, twin._options, result(twin, 257)) == ("put", put._options, 1)
    with pytest.raises(td.LaunchError, match="launch bound"):
        twin[1, 9]


def test_a_copy_is_the_kernel_itself():
    assert copy.copy(ping) is copy.deepcopy(ping) is ping


def test_functions_and_types_of_numba():
    numba = pytest.importorskip("numba")
    double = numba.njit(lambda v: 2 * v)
    data = pickle.dumps(storing(lambda v: numba.int8(double(v))))
    assert result(pickle.loads(data), 129) == 2
    assert b"numba." not in data.replace(b"numba.int8(", b"")


def test_a_function_without_source_is_refused():
    with pytest.raises(pickle.PicklingError, match="kept no source"):
        pickle.dumps(storing(eval("lambda v: v")))


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(pickling, "FORMAT", pickling.FORMAT + 1)
        data = pickle.dumps(ping)
    with pytest.raises(pickle.UnpicklingError, match="newer treadle"):
        pickle.loads(data)


# The stored pickle was made by this script, and must never be made again.
AUTHOR = """
    import collections, dataclasses, enum, functools, math, pickle
    import numpy as np, treadle as td
    from treadle import float32, grid, libdevice, threadIdx
    from treadle.lang.atomic import add

    Pair = collections.namedtuple("Pair", "a b")
    Mode = enum.Enum("Mode", "LOW HIGH")

    @dataclasses.dataclass
    class Config:
        scale: float = 2.0
        mode: Mode = Mode.HIGH

    config, host, on_device = Config(), np.arange(4.0), td.to_device(np.arange(4) * 10)

    @td.jit("float32(float32, int64)", device=True)
    def scaled(v, n):
        return config.scale * v + n

    def make(pair):
        shifted = functools.partial(scaled, n=pair.b)

        @td.jit(td.void(td.float64[:]), launch_bounds=32)
        def kernel(out):
            i = grid(1)
            if config.mode == Mode.HIGH:
                add(out, i, shifted(host[threadIdx.x]) + on_device[i])
            out[i] += libdevice.fabsf(-pair.a) + math.sqrt(float32(4)) + td.float32x2(0, 1).y

        return kernel

    with open("kernel.pickle", "wb") as file:
        pickle.dump(make(Pair(1000, 100)), file, protocol=4)
"""


def check_authors_kernel(data):
    pickle.loads(data)[1, 4](out := np.zeros(4))
    assert out.tolist() == [1103, 1115, 1127, 1139]


def test_a_kernel_of_another_main_module(python, tmp_path):
    python(AUTHOR)
    (tmp_path / "script.py").unlink()
    check_authors_kernel(data := (tmp_path / "kernel.pickle").read_bytes())

    # Whatever is named here can never move.
    words = {str(arg) for _, arg, _ in pickletools.genops(data)}
    modules = {word for word in words if word.startswith(("treadle.", "__main__"))}
    assert modules == {"treadle.kernel.pickling", "treadle.arrays.array"}


def test_a_pickle_of_format_1():
    check_authors_kernel(STORED.read_bytes())
