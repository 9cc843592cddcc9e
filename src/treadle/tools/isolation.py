"""Calls a function in a new process, so that a driver that crashes or hangs takes only that."""

import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from treadle.errors import TreadleError

_LAST_LINES = 12


class Failure(TreadleError):
    """The function raised, or its process crashed or hung. The first line says which."""


def call(function: Callable[..., Any], *arguments: str, timeout: float) -> Any:
    """What a module's function returns, which must suit JSON. Its disk cache starts empty."""
    with tempfile.TemporaryDirectory(prefix="treadle-", ignore_cleanup_errors=True) as folder:
        # Files, because drivers print what they like, and their helpers keep pipes open.
        answer, log = Path(folder, "answer"), Path(folder, "log")
        name = f"{function.__module__}:{function.__name__}"
        command = [sys.executable, "-P", "-m", __name__, str(answer), name, *arguments]
        settings = {"PYTHONPATH": os.pathsep.join(sys.path), "TREADLE_CACHE_DIR": folder}
        status = _run(command, os.environ | settings, log, timeout)
        if status != 0 or not answer.exists():
            printed = log.read_text("utf-8", errors="replace").splitlines()[-_LAST_LINES:]
            raise Failure("\n".join([_ending(status, timeout), *printed]))
        outcome = json.loads(answer.read_text())
    if "error" in outcome:
        raise Failure(outcome["error"])
    return outcome["result"]


def _run(command: list[str], environment: dict[str, str], log: Path, timeout: float) -> int | None:
    """The exit status, or None if the time ran out."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        process.kill()
        with suppress(subprocess.TimeoutExpired):  # A process stuck in a kernel module cannot end.
            process.wait(1)


def _ending(status: int | None, timeout: float) -> str:
    if status is None:
        return f"the process gave no answer in {timeout:g} s, and was stopped"
    if status < 0:
        return f"the process crashed with signal {-status} ({signal.strsignal(-status)})"
    return f"the process ended early, with status {status}"


def _serve(answer: str, name: str, *arguments: str) -> None:
    try:
        outcome = {"result": pkgutil.resolve_name(name)(*arguments)}
    except TreadleError as error:
        outcome = {"error": str(error)}
    except Exception as error:
        outcome = {"error": "".join(traceback.format_exception_only(error)).strip()}
    Path(answer).write_text(json.dumps(outcome))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
