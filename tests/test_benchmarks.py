"""What the benchmarks do around their timing: choose rows, check results, and compare runs."""

import argparse

import numpy as np
import pytest

from benchmarks.workloads import rows, saved
from benchmarks.workloads.workload import Workload


def parse(*args):
    parser = argparse.ArgumentParser()
    saved.add_options(parser)
    return parser.parse_args(map(str, args))


def test_rows_are_chosen_by_prefix_or_pattern():
    assert len(set(rows.NAMES)) == 84
    assert rows.matching("*ing/by", "array/sorting/1") == ["array/sorting/1d", "array/sorting/by"]
    assert len(rows.matching("array/*/Int64/dims")) == 12
    assert rows.matching("sorting") == []


@pytest.mark.parametrize(
    "name, wrong",
    [
        ("array/copy", lambda td, x: x[::-1]),
        ("array/copy", lambda td, x: np.asarray(x, np.float64)),
        ("array/reductions/reduce/Float32/1d", lambda td, x: np.asarray(x)[10:].sum()),
        ("array/reverse/1d_inplace", lambda td, x: x[::-1]),
        ("array/random/rand!/Float32", lambda td, x: None),
        ("array/random/randn/Float32", lambda td, x: x[::-1]),
        ("array/sorting/by", lambda td, x: x),
    ],
)
def test_a_wrong_result_is_refused(device, name, wrong):
    workload = Workload(rows.ROWS[name]._replace(treadle=wrong), is_small=True)
    with pytest.raises(AssertionError):
        workload.checked("treadle")


def test_a_run_is_compared_with_a_saved_one(tmp_path):
    path = tmp_path / "run.json"
    timed = lambda seconds: {"treadle": seconds, "NumPy": 1.0}
    earlier = {"array/copy": timed(4e-5), "array/retired": timed(1e-6), "kernel/rand": timed(1.0)}
    saved.save(parse("--save", path).save, "a device", earlier)

    current = {"array/copy": timed(2e-5), "array/broadcast": timed(3e-3)}
    caption, table = saved.comparison(current, parse("--compare", path).compare)
    assert table == [
        ("array/copy", "20.0", "40.0", "0.50"),
        ("array/broadcast", "3,000", "", "current only"),
        ("array/retired", "", "1.00", "previous only"),
    ]
    assert "a device" in caption
    assert "not chosen now: 1." in caption


@pytest.mark.parametrize(
    "content, message",
    [
        (None, "cannot read"),
        (b'{"format": 1, "dev', "is not JSON"),
        (b"\xff\xfe\xfd", "is not JSON"),
        (b"[]", "is not a run"),
        (b'{"format": 2, "device": "", "seconds": {}}', "is not a run"),
        (b'{"format": 1, "device": "", "seconds": {"a": 1}}', "no valid times for a"),
        (b'{"format": 1, "device": "", "seconds": {"a": {"treadle": NaN}}}', "no valid times"),
    ],
)
def test_a_missing_or_damaged_run_is_refused(tmp_path, capsys, content, message):
    path = tmp_path / "run.json"
    if content:
        path.write_bytes(content)
    with pytest.raises(SystemExit):
        parse("--compare", path)
    error = capsys.readouterr().err
    assert message in error
    assert str(path) in error


@pytest.mark.parametrize("name, message", [("", "is a folder"), ("no/run.json", "no folder")])
def test_a_place_that_cannot_be_saved_to_is_refused(tmp_path, capsys, name, message):
    with pytest.raises(SystemExit):
        parse("--save", tmp_path / name)
    assert message in capsys.readouterr().err
