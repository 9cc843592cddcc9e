"""`Kernel.explain`. Each finding is held beside a corrected twin that lacks it."""

import importlib.util
import math
import re

import numpy as np
import pytest

import treadle as td

N = 256
X, OUT = np.zeros((2, N), np.float32)
INDEX = np.zeros(N, np.int32)
GRID = np.zeros((N, N), np.float32)


def findings(text):
    """The kind of each, and the source text that it marks."""
    found, source = set(), ""
    for line in text.splitlines():
        if mark := re.match(r" +\| +(\^+) ([^:]+):", line):
            found.add((mark[2], source[slice(*mark.span(1))]))
        else:
            source = line
    return found


def marked(kind, kernel, *args, **options):
    text = td.jit(kernel).explain(*args, **options)
    places = {place for each, place in findings(text) if each == kind}
    assert (f"\n  {kind}: " in text.partition("\nHints")[2]) == bool(places)
    return places


def gathers(x, index, out):
    i = td.grid(1)
    out[i] = x[index[i]]


def scatters(x, index, out):
    i = td.grid(1)
    out[index[i]] = x[i]


def streams(x, index, out):
    i = td.grid(1)
    out[i] = x[min(i + 1, x.size - 1)] + x[index[0]] + x[x.size - 1 - i]


def skips(x, index, out):
    i = td.grid(1)
    out[i] = x[8 * i]


def down_a_column(x, index, out):
    i = td.grid(1)
    out[i] = GRID[i, 3]


def along_a_row(x, index, out):
    i = td.grid(1)
    out[i] = GRID[3, i]


def branches_on_data(x, index, out):
    i = td.grid(1)
    if x[i] > 0:
        out[i] = x[i]


def chooses(x, index, out):
    i = td.grid(1)
    if i < out.size and index[0] > 0:
        v = x[i]
        out[i] = math.sin(v) if index[1] else max(v, 0)


def loops_on_data(x, index, out):
    i = td.grid(1)
    for _ in range(index[i]):
        out[i] += 1


def loops_alike(x, index, out):
    for i in range(td.grid(1), out.size, td.gridsize(1)):
        for _ in range(index[0]):
            out[i] += 1


def guards_another(x, index, out):
    i = td.grid(1) ^ 5
    if i < out.size:
        out[i] = x[i]


def guards_both(x, index, out):
    i = td.grid(1) ^ 5
    if i < out.size and i < x.size:
        out[i] = x[i]


def divides_integers(x, index, out):
    i = td.grid(1)
    out[i] = x[i] * math.sqrt(i / 3)


def scales_by_a_double(x, index, out):
    i = td.grid(1)
    out[i] = x[i] * np.float64(0.1)


def stays_single(x, index, out):
    i = td.grid(1)
    out[i] = x[i] * math.sqrt(td.float32(i) / 3) * 0.1


TWINS = [
    ("gather", gathers, "x[index[i]]", streams),
    ("scatter", scatters, "out[index[i]]", gathers),
    ("strided", skips, "x[8 * i]", streams),
    ("strided", down_a_column, "GRID[i, 3]", along_a_row),
    ("divergent branch", branches_on_data, "if x[i] > 0:", chooses),
    ("divergent loop", loops_on_data, "for _ in range(index[i]):", loops_alike),
    ("bounds check", guards_another, "x[i]", guards_both),
    ("float64", divides_integers, "i / 3", stays_single),
    ("float64", scales_by_a_double, "x[i] * np.float64(0.1)", stays_single),
]


@pytest.mark.parametrize(("kind", "slow", "place", "twin"), TWINS)
def test_a_finding_and_its_twin(device, kind, slow, place, twin):
    assert marked(kind, slow, X, INDEX, OUT) == {place}
    assert not marked(kind, twin, X, INDEX, OUT)


def test_float64_is_no_finding_in_a_float64_kernel(device):
    assert not marked("float64", divides_integers, np.zeros(N), INDEX, np.zeros(N))


def test_a_python_float_argument_is_no_finding(device):
    def scale(a, x):
        x[td.grid(1)] *= a

    assert not marked("float64", scale, 0.1, X)


def test_the_cpu_marks_no_check_that_serves_a_whole_vector():
    with td.Device("cpu"):
        assert not marked("bounds check", skips, X, INDEX, OUT)
    assert marked("bounds check", skips, X, INDEX, OUT, arch="sm_90")


def test_no_check_remains_when_they_are_off(device):
    text = td.jit(boundscheck=False)(guards_another).explain(X, INDEX, OUT)
    assert "bounds check" not in text
    text = td.jit(boundscheck=False)(streams).explain(X, INDEX, OUT)
    assert not findings(text) and text.endswith("Nothing here is known to be slow.")


def test_the_cpu_turns_its_vectors_where_a_gpu_cannot():
    def rows_first(a):
        x, y = td.grid(2)
        a[x, y] = 1

    with td.Device("cpu"):
        assert not marked("strided", rows_first, GRID, block=(16, 16))
        assert "along y" in td.jit(rows_first).explain(GRID, block=(16, 16))
    assert marked("strided", rows_first, GRID, block=(16, 16), arch="sm_90") == {"a[x, y]"}


def test_a_warp_that_spans_rows_diverges_on_them():
    def stripes(a):
        x, y = td.grid(2)
        if y % 2:
            a[y, x] = 1

    assert marked("divergent branch", stripes, GRID, block=(8, 8), arch="sm_90")
    assert not marked("divergent branch", stripes, GRID, block=(32, 8), arch="sm_90")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("columns", "places"), [(32, {"tile[x, y]"}), (33, set())])
def test_bank_conflicts(dtype, columns, places):
    def transpose(a):
        tile = td.shared.array((32, columns), dtype)
        x, y = td.threadIdx.x, td.threadIdx.y
        tile[y, x] = a[y, x]
        td.syncthreads()
        a[y, x] = tile[x, y]

    assert marked("bank conflict", transpose, GRID, block=(32, 32), arch="sm_90") == places


def test_a_barrier_in_divergent_flow_makes_the_cpu_run_in_rounds():
    def apart(index):
        for _ in range(index[td.grid(1)]):
            td.syncthreads()

    def together(index):
        for _ in range(index[0]):
            td.syncthreads()

    with td.Device("cpu"):
        assert marked("rounds", apart, INDEX) == {"td.syncthreads()"}
        assert not marked("rounds", together, INDEX)


@pytest.mark.parametrize(("kernel", "is_whole"), [(along_a_row, True), (down_a_column, False)])
def test_the_cpus_findings_agree_with_its_code(kernel, is_whole):
    with td.Device("cpu"):
        jitted = td.jit(kernel)
        lanes = re.search(r"vectors of (\d+) lanes", jitted.explain(X, INDEX, OUT))[1]
        loads = re.findall(
            rf"load <{lanes} x float>, ptr \S+ align 1,",
            jitted.inspect(X, INDEX, OUT, stage="source"),
        )
        assert bool(loads) == is_whole == (not marked("strided", kernel, X, INDEX, OUT))


def test_teams_are_explained_too():
    def grid_wide(x, index, out):
        td.cg.this_grid().sync()
        gathers(x, index, out)

    with td.Device("cpu"):
        assert marked("gather", grid_wide, X, INDEX, OUT) == {"x[index[i]]"}


def test_called_functions_are_listed_and_nothing_runs(device):
    def look_up(x, n):
        # A comment is shown too.
        return x[n]

    @td.jit
    def kernel(x, index, out):
        out[td.grid(1)] = look_up(x, index[td.grid(1)]) + 1

    out, before = td.to_device(OUT), td.cache_info()[:2]
    text = kernel.explain(X, INDEX, out)
    assert text.startswith(f"kernel on {device.filter_string}, in blocks of 256 x 1 x 1")
    assert re.findall(r'File ".*", in (\w+)', text) == ["kernel", "look_up"]
    assert f"{look_up.__code__.co_firstlineno + 1} |     # A comment is shown too." in text
    assert ("gather", "x[n]") in findings(text)
    assert td.cache_info()[:2] == before and not out.copy_to_host().any()
    assert repr(text) == text  # So a prompt and a notebook show it without `print`.


def test_odd_source_stays_text_and_an_edited_file_is_not_trusted(tmp_path):
    path = tmp_path / "odd.py"
    path.write_text(
        "import treadle as td\n"
        "def helper(x, é):\n"
        "\treturn x[é]  # \x1b[2J <b>{0}\n"
        "@td.jit\n"
        "def kernel(x, index):\n"
        "\tx[0] = helper(x, index[td.grid(1)])\n",
        "utf-8",
    )
    spec = importlib.util.spec_from_file_location("odd", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    for _ in range(2):
        text = module.kernel.explain(X, INDEX)
        assert ("gather", "x[é]") in findings(text) and "# \\x1b[2J <b>{0}" in text
        path.write_text("def helper(x, é):\n    pass\n    return 'edited'\n", "utf-8")
        importlib.import_module("linecache").checkcache(str(path))


def test_bad_arguments_raise_as_in_a_launch():
    with pytest.raises(td.LaunchError):
        td.jit(gathers).explain(X)
    with pytest.raises(td.LaunchError):
        td.jit(gathers).explain(X, INDEX, OUT, block=4096)
    with pytest.raises(ValueError, match="sm_90"):
        td.jit(gathers).explain(X, INDEX, OUT, arch="hopper")
