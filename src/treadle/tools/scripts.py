"""Runs a user's script in this process as `python` would, for the commands that watch one."""

from __future__ import annotations

import argparse
import builtins
import importlib.util
import os
import pkgutil
import signal
import sys
import threading
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any


class _NotFound(Exception):
    """There is nothing to run. Its arguments are Python's exit status for that, and a message."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="run a module, as `python -m` does"
    )
    parser.add_argument(
        "script", nargs=argparse.PARSER, help="a script or module, followed by its own arguments"
    )


def run_script(arguments: argparse.Namespace) -> int:
    """Run the script and its threads to their end, and return the status that Python would.

    Its failure is printed, not raised; if there is nothing to run, this exits. The script stays
    `__main__`, for its `atexit` functions.
    """
    words = arguments.script
    name, *own = words[1:] if words[0] == "--" else words
    process = os.getpid()
    try:
        sys.argv = ["-m" if arguments.is_module else name, *own]
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __cached__=None)
        exec((_load_module if arguments.is_module else _load_path)(name, main), vars(main))
        status = 0
    except _NotFound as error:
        status, message = error.args
        print(f"treadle: error: {message}", file=sys.stderr)
        raise SystemExit(status) from None
    except SystemExit as error:
        status = _status_of(error)
    except BaseException as error:
        _print_failure(error)
        status = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    if os.getpid() != process:
        raise SystemExit(status)  # A forked child leaves the report to its parent.
    try:
        # Unlike joining them, this first tells the idle threads of executors to end.
        threading._shutdown()  # type: ignore[attr-defined]
    except KeyboardInterrupt as error:
        _print_failure(error)
    return status


def _load_module(name: str, main: ModuleType) -> CodeType:
    _search_first(os.getcwd())
    parts = name.split(".")
    try:
        spec = importlib.util.find_spec(name) if all(parts) and name != "__main__" else None
    except ModuleNotFoundError as error:
        if not name.startswith(f"{error.name}.") and error.name != name:
            raise  # The package was found, and lacks something itself.
        spec = None
    if spec and spec.submodule_search_locations is not None:
        return _load_module(f"{name}.__main__", main)
    code = _adopt(spec, main, f"no module named {name!r}")
    sys.argv[0] = code.co_filename
    return code


def _load_path(name: str, main: ModuleType) -> CodeType:
    path = os.path.abspath(name)
    if finder := pkgutil.get_importer(path):  # A folder, or a zip file.
        _search_first(path, is_needed=True)
        return _adopt(finder.find_spec("__main__"), main, f"{path!r} holds no __main__.py")
    loader = SourceFileLoader("__main__", path)
    try:
        source = loader.get_data(path)
    except OSError as error:
        raise _NotFound(2, f"cannot open {path!r}: {error.strerror}") from None
    _search_first(os.path.dirname(os.path.realpath(path)))
    vars(main).update(__file__=path, __loader__=loader)
    return compile(source, path, "exec", dont_inherit=True)


def _adopt(spec: ModuleSpec | None, main: ModuleType, otherwise: str) -> CodeType:
    loader: Any = spec and spec.loader
    if spec is None or not isinstance(code := loader.get_code(spec.name), CodeType):
        raise _NotFound(1, otherwise)
    vars(main).update(__spec__=spec, __file__=spec.origin, __cached__=spec.cached)
    vars(main).update(__loader__=loader, __package__=spec.parent)
    return code


def _search_first(folder: str, is_needed: bool = False) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder  # In the place of the `treadle` command's own.
    elif is_needed:
        sys.path.insert(0, folder)


def _status_of(exit: SystemExit) -> int:
    if exit.code is None or isinstance(exit.code, int):
        return int(exit.code or 0)
    print(exit.code, file=sys.stderr)
    return 1


def _print_failure(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
        (__name__, "importlib")
    ):
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)
