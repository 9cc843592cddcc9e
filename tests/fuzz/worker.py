"""Runs programs in a child process, so that a crash or a hang is a failure like any other."""

import faulthandler
import multiprocessing

from treadle.backends.native import target

from .outcome import Failure, check

X86_LEVELS = {"sse2": ("x86-64", "+sse2"), "avx2": ("haswell", "+avx,+avx2,+fma,+f16c,+bmi2")}


def _serve(connection, level):
    faulthandler.enable()
    if level:
        limited = target.Target(target.host().triple, *X86_LEVELS[level])
        target.host = lambda: limited
    connection.send("ready")
    while True:
        connection.send(check(*connection.recv()))


class Worker:
    def __init__(self, timeout, level=None):
        self.timeout = timeout
        self.level = level
        self._process = None

    def check(self, source, expected):
        if self._process is None:
            self._start()
        self._connection.send((source, expected))
        try:
            if self._connection.poll(self.timeout):
                return self._connection.recv()
            failure = Failure("a hang", f"no result in {self.timeout} s")
        except (EOFError, ConnectionError):
            self._process.join()
            failure = Failure("a crash", f"exit code {self._process.exitcode}")
        self.close()
        return failure

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._connection, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, self.level), daemon=True)
        self._process.start()
        far_end.close()
        self._connection.recv()  # Start-up does not count towards the timeout.

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None
