import os
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

from treadle.backends import watching
from treadle.backends.cuda import compiler, emitter, nvrtc
from treadle.compiler.cache import counters
from treadle.compute import styles
from treadle.core import CUDAError, get_devices
from treadle.kernel import variants

building = find_spec("pyopencl") and import_module("treadle.backends.opencl.building")


def pytest_addoption(parser):
    parser.addoption(
        "--schedules",
        choices=["GPU", "PORTABLE", "SERIAL"],
        help="give the CPU the algorithms' schedules for another style of device",
    )
    parser.addoption(
        "--disk-cache", metavar="FOLDER", help="share compiled code with other runs and workers"
    )


def pytest_configure(config):
    if name := config.getoption("schedules"):
        styles.SIMD = getattr(styles, name)


def pytest_runtest_setup(item):
    if watching.sanitizer and item.get_closest_marker("unsanitized"):
        pytest.skip("is not for the sanitizer")


@pytest.fixture(scope="session", autouse=True)
def private_disk_cache(pytestconfig, tmp_path_factory):
    """Keep the run, and the processes that it starts, out of the user's cache."""
    folder = pytestconfig.getoption("disk_cache") or tmp_path_factory.mktemp("treadle-cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TREADLE_CACHE_DIR", os.path.abspath(folder))
        yield


@pytest.fixture(autouse=True)
def opencl_without_disk_cache():
    """To give a binary, PoCL compiles the kernel a second time. tests/opencl does ask for them."""

    def build(device, text, options):
        counters.compilations += 1
        return building.from_source(device, text, options)

    with pytest.MonkeyPatch.context() as patch:
        if building:
            patch.setattr(building, "build", build)
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def has_nvrtc():
    try:
        return bool(nvrtc.version())
    except CUDAError:
        return False


@pytest.fixture(scope="session")
def needs_nvrtc():
    if not has_nvrtc():
        pytest.skip("NVRTC is not installed")


@pytest.fixture(scope="session", autouse=True)
def every_kernel_compiles_for_cuda():
    """With NVRTC and no GPU, each test's kernel that the CPU compiles is also built for an H100."""
    translate, specialized = variants.translate, variants.specialized
    twins, seen = {}, set()

    def translate_both(request):
        translated = translate(request)
        is_ours = str(request.function.__module__).startswith("treadle.")  # A GPU has its own.
        for_cuda = request._replace(primitives=emitter.PRIMITIVES)
        twins[translated.program.root] = None if is_ours else translate(for_cuda).program
        if len(twins) > 64:
            del twins[next(iter(twins))]
        return translated

    def specialize_both(program, shape):
        twin = twins.get(program.root, program)
        twin = None if watching.sanitizer else twin
        source = twin and compiler.source_for(specialized(twin, shape), "sm_90")
        if source and hash(source.text) not in seen:
            options = compiler.options_for(source, "sm_90")
            assert nvrtc.compile_source(source.text, "twin.cu", options, "cubin").code
            seen.add(hash(source.text))
        return specialized(program, shape)

    with pytest.MonkeyPatch.context() as patch:
        if has_nvrtc() and not get_devices(backend="cuda"):
            patch.setattr(variants, "translate", translate_both)
            patch.setattr(variants, "specialized", specialize_both)
        yield
