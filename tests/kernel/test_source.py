"""A kernel is the code that Python holds, wherever that came from."""

import linecache
import sys
import zipfile

import numpy as np
import pytest

import treadle as td

pytestmark = pytest.mark.usefixtures("device")

KERNEL = """
import treadle as td

@td.jit
def put(out):
    out[0] = {}
"""


def result(kernel):
    kernel[1, 1](out := np.zeros(1))
    return out[0]


def test_a_file_edited_before_the_first_launch(load):
    first, second = (load(KERNEL.format(n))["put"] for n in (5, 60))
    linecache.clearcache()
    assert (result(first), result(second)) == (5, 60)


def test_a_file_deleted_before_the_first_launch(load, tmp_path):
    kernel = load(KERNEL.format(5))["put"]
    (tmp_path / "module.py").unlink()
    assert result(kernel) == 5


def test_a_helper_edited_before_it_was_read_is_an_error(load, write):
    helper = load("def helper(): return 5")["helper"]
    write("def helper(): return 6", "module")

    @td.jit
    def put(out):
        out[0] = helper()

    with pytest.raises(td.CompileError, match="changed on disk"):
        result(put)


def test_no_source():
    exec(KERNEL.format(5), names := {})
    with pytest.raises(td.CompileError, match="kept no source"):
        result(names["put"])


def test_a_module_in_a_zip_file(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "kernels.zip", "w") as archive:
        archive.writestr("zipped.py", KERNEL.format(5))
    monkeypatch.syspath_prepend(tmp_path / "kernels.zip")
    __import__("zipped")
    assert result(sys.modules.pop("zipped").put) == 5


def test_ipython_cells(python, tmp_path):
    pytest.importorskip("IPython")
    cells = [
        "import numpy as np, pickle, treadle as td; out = np.zeros(1)",
        "def helper(): return 5",
        "@td.jit\ndef put(out):\n    out[0] = helper()",
        "put[1, 1](out); print(out)",
        "helper = lambda: 6",
        "put[1, 1](out); print(out)",
        "pickle.loads(pickle.dumps(put))[1, 1](fresh := np.zeros(1)); print(fresh)",
        "%time out[:] = td.map(lambda x: x + 1, out)",
        "%timeit -n 1 -r 1 out[:] = td.map(lambda x: x * 2, out)",
        '%%time\n\n# It\'s "quoted".\n@td.jit\ndef put(out):\n    out[0] += 3',
        "put[1, 1](out); print(out)",
    ]
    script = f"""
        from IPython.core.interactiveshell import InteractiveShell

        for cell in {cells}:
            InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
    """
    lines = python(script, IPYTHONDIR=str(tmp_path)).splitlines()
    assert [line for line in lines if line[0] == "["] == ["[5.]", "[6.]", "[6.]", "[17.]"]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs type parameters")
def test_a_function_may_have_type_parameters(load):
    kernel = load("def put[T](out: T):\n    out[0] = 6")["put"]
    td.jit(kernel)[1, 1](out := np.zeros(1))
    assert out[0] == 6
