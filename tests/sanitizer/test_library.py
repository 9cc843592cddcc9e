"""treadle's own kernels raise no alarm, in the schedules of each style of device.

`pytest --treadle-sanitize --schedules STYLE tests/compute tests/arrays` tries many more cases.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as td
from tests.compute.calls import NAMES, Call
from tests.compute.test_least_gpu import CORES
from treadle.compiler.cache import clear_all_caches
from treadle.compute import jobs, styles

pytestmark = pytest.mark.slow


def forget_schedules():
    jobs._latest.job = None
    clear_all_caches()


@pytest.fixture(scope="module", autouse=True, params=["SIMD", "GPU", "PORTABLE"])
def style(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(styles, "SIMD", getattr(styles, request.param))
        forget_schedules()
        yield
    forget_schedules()


@pytest.mark.parametrize("name", NAMES)
def test_an_algorithm(sanitized, name):
    if styles.SIMD is styles.PORTABLE and name not in CORES:
        pytest.skip("is made of the others, or is as in the GPU style")
    call = Call(name, 70_001)
    call.run()
    call.check()


def test_selecting_in_place(sanitized):
    x, count = td.arange(70_001), td.zeros(1, td.int64)
    arguments = {"d_in": x, "d_out": x, "d_num_selected_out": count, "num_items": x.size}
    td.compute.select(**arguments, cond=lambda item: item % 3 == 0)
    assert_array_equal(x[: int(count[0])].copy_to_host(), np.arange(0, 70_001, 3))


ARRAY_FUNCTIONS = [
    "x.T + 1",
    "xp.sum(x, axis=0)",
    "xp.argmax(x, axis=1)",
    "xp.cumulative_sum(x, axis=1)",
    "x @ x.T",
    "x[x > 0.5]",
    "xp.take(x, xp.arange(9) * 7, axis=0)",
]


@pytest.mark.parametrize("text", ARRAY_FUNCTIONS)
def test_an_array_function(sanitized, rng, text):
    x = rng.random((75, 301), np.float32)
    found = eval(text, {"xp": td, "x": td.to_device(x)})
    assert_allclose(found.copy_to_host(), eval(text, {"xp": np, "x": x}), rtol=1e-4)
