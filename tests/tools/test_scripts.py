"""A script that treadle runs behaves as it does under `python`."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

RUNNER = """
import argparse, sys
from treadle.tools import scripts
parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--trace")
parser.add_argument("--treadle")
scripts.add_arguments(parser)
status = scripts.run_script(parser.parse_args())
print("report")
sys.exit(status)
"""
IDENTITY = """
import atexit, sys
import __main__
print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name)
print(vars(__main__) is globals(), __builtins__.__name__)
atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals(), file=sys.stderr))
"""
SCRIPTS = {
    "failure": "def inner():\n    raise ValueError('x') from KeyError()\ninner()",
    "syntax": "x = (",
    "status": "raise SystemExit(3)",
    "message": "raise SystemExit('why')",
    "threads": """
        import threading, time
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor()
        pool.submit(int)
        threading.Thread(target=lambda: (time.sleep(0.1), print("late"))).start()
    """,
    "spawn": """
        import multiprocessing
        def square(x):
            return x * x
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(square, [7]))
    """,
    "fork": """
        import os
        if hasattr(os, "fork") and os.fork():
            print(os.wait()[1])
    """,
}


@pytest.fixture
def python(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__init__.py").touch()

    def run(*arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.parametrize(
    "start", ["app/__main__.py", "-m app", pytest.param("app", id="folder")], ids=str
)
def test_a_script_sees_what_python_shows_it(python, tmp_path, start):
    (tmp_path / "app" / "__main__.py").write_text(IDENTITY)
    arguments = *start.split(), "--tr", "-h", "--", "-m", "", "a b"
    status, out, err = python(*arguments)
    assert (status, err) == (0, "True\n")
    assert python("-c", RUNNER, "--trace", "t", *arguments) == (0, out + "report\n", err)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_ends_as_under_python(python, tmp_path, name):
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPTS[name]))
    status, out, err = python("script.py")
    assert status or out or not hasattr(os, "fork")
    assert python("-c", RUNNER, "script.py") == (status, out + "report\n", err)


def test_a_modules_traceback_starts_in_the_users_code(python, tmp_path):
    (tmp_path / "app" / "__init__.py").write_text("import absent_dependency")
    status, out, err = python("-c", RUNNER, "-m", "app.part")
    assert (status, out) == (1, "report\n") and "absent_dependency" in err
    assert re.findall(r'File ".*?([\w.]+)"', err) == ["__init__.py"]


@pytest.mark.parametrize(("start", "status"), [("absent.py", 2), ("-m absent.part", 1)])
def test_what_is_missing_is_named(python, start, status):
    actual, out, err = python("-c", RUNNER, *start.split())
    assert (actual, out) == (status, "") and "absent" in err and "Traceback" not in err
