"""Runs the tests and the benchmarks on a GPU, and writes one report. It installs nothing.

The exit status is 0 if the tests passed and every result was right, whatever the speed.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.gpu import machine, parts
from benchmarks.gpu.report import one_line, paragraphs, table, verdicts

ROOT = Path(__file__).parents[1]
TEST_SECONDS = 240  # leaves the benchmarks their half of the 8 minutes
GRACE_SECONDS = 15
LISTED_FAILURES = 30
OUTCOMES = {"failure": "failed", "error": "errors", "skipped": "skipped"}  # by JUnit's tags


def run_pytest(args):
    """pytest's exit status. One that runs out of time is interrupted, so that it still reports."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--numprocesses=auto", *args]
    # Otherwise JAX takes most of the GPU's memory, in the first worker that uses it.
    environment = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with subprocess.Popen(command, cwd=ROOT, env=environment, process_group=0) as pytest:
        try:
            pytest.wait(TEST_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(pytest.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                pytest.wait(GRACE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):  # Nothing may stay on the GPU.
                os.killpg(pytest.pid, signal.SIGKILL)
    return pytest.returncode


def run_tests(args):
    """The report's section, and whether the tests passed, some of them on the GPU."""
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "tests.xml")
        status = run_pytest([f"--junitxml={record}", *args])
        cases = ElementTree.parse(record).findall(".//testcase[@name]") if record.exists() else []

    everywhere, on_gpu, failures = Counter(), Counter(), []
    for case in cases:
        name = f"{case.get('classname')}::{case.get('name')}"
        detail = next((child for child in case if child.tag in OUTCOMES), None)
        outcome = "passed" if detail is None else OUTCOMES[detail.tag]
        everywhere[outcome] += 1
        on_gpu[outcome] += "cuda:gpu" in name
        if outcome in ("failed", "errors"):
            failures.append(f"- `{name}`: {one_line(detail.get('message'), 160)}")

    columns = ["passed", *OUTCOMES.values()]
    rows = [
        (label, *(f"{counts[column]:,}" for column in columns))
        for label, counts in [("all", everywhere), ("with a GPU as their device", on_gpu)]
    ]
    text = paragraphs(
        "## Tests",
        f"pytest ended with status {status} after {time.perf_counter() - start:.0f} s, "
        f"of the {TEST_SECONDS} s that it may take.",
        table(["tests", *columns], rows),
        "\n".join(failures[:LISTED_FAILURES]),
    )
    return text, status == 0 and on_gpu["passed"] > 0


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--report", type=Path, default=ROOT / "build/gpu-check.md", metavar="PATH")
    parser.add_argument("pytest_args", nargs="*", help="more arguments for pytest, after --")
    parts.add_options(parser)
    options = parser.parse_args()
    options.report.parent.mkdir(parents=True, exist_ok=True)

    def write(outcome, *texts):  # after each step, so that a run that is cut short leaves a report
        options.report.write_text(paragraphs("# GPU check", outcome, *texts) + "\n", "utf-8")

    start = time.perf_counter()
    description, has_gpu = machine.describe()
    write("**Unfinished.**", description)
    print(description, end="\n\n", flush=True)
    if not has_gpu:
        sys.exit("The check needs an NVIDIA GPU.")

    tests, have_passed = run_tests(options.pytest_args)
    print(tests, end="\n\n", flush=True)
    sections = []
    for name in parts.PARTS:
        write("**Unfinished.**", description, tests, *(s.markdown() for s in sections))
        sections.append(parts.run(name, options))

    are_right = all(section.is_right for section in sections)
    outcome = (
        f"The tests {'passed' if have_passed else '**did not pass**'}, and the results of "
        f"the benchmarks were {'right' if are_right else '**not all right**'}. "
        f"The check took {time.perf_counter() - start:.0f} s."
    )
    write(outcome, description, verdicts(sections), tests, *(s.markdown() for s in sections))
    print(paragraphs(verdicts(sections), outcome, f"The report is in {options.report}."))
    sys.exit(not (have_passed and are_right))


if __name__ == "__main__":
    main()
