import multiprocessing
import subprocess
import sys
import textwrap
import threading
import warnings
from concurrent.futures import Future

import pytest


@pytest.fixture
def cu(device):
    """NVIDIA's driver, for a test that plays another library on the same device."""
    if device.context.handle is None:
        pytest.skip("the device has no CUDA context")
    from cuda.bindings import driver

    return driver


@pytest.fixture
def in_threads():
    """Call a function with 0, 1, ... on so many threads, which have ended on return."""

    def run(count, function):
        def work(number):
            try:
                results[number].set_result(function(number))
            except BaseException as error:
                results[number].set_exception(error)

        # Not a pool, which reuses its threads, and whose threads cannot fork cleanly.
        results = [Future() for _ in range(count)]
        threads = [threading.Thread(target=work, args=[number]) for number in range(count)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return [result.result() for result in results]

    return run


@pytest.fixture
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.fixture
def in_child():
    """Call a function in a forked child, and check that it returns."""
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("this system does not fork")

    def run(function):
        child = multiprocessing.get_context("fork").Process(target=function)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Threads are the point.
            child.start()
        child.join(60)
        child.kill()
        assert child.exitcode == 0

    return run


@pytest.fixture
def run_script(tmp_path):
    """Run source text in a new interpreter."""

    def run(source):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(source))
        return subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=60)

    return run
