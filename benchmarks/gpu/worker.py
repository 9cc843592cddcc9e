"""Contestants run in other processes, since a bad kernel can spoil or hang its whole process."""

import multiprocessing
import os
import traceback

TIMEOUT_SECONDS = 60


class Failure(Exception):
    """Why a contestant has no result. It stands in the result's place."""


class WrongResult(Failure):
    """The contestant ran, and failed its check."""


class Worker:
    """A new interpreter that runs functions on a device, and keeps its state between them."""

    def __init__(self, device="cuda"):
        context = multiprocessing.get_context("spawn")
        self._pipe, their_pipe = context.Pipe()
        self._process = context.Process(target=_serve, args=(their_pipe, device), daemon=True)
        self._process.start()
        their_pipe.close()

    def call(self, function, *args):
        """What `function(*args)` returns there, or a `Failure` if it raises, crashes or hangs."""
        try:
            self._pipe.send((function, args))
            if self._pipe.poll(TIMEOUT_SECONDS):
                return self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(TIMEOUT_SECONDS)
            return Failure(f"its process ended with status {self._process.exitcode}")
        self.close()
        return Failure(f"no answer in {TIMEOUT_SECONDS} seconds")

    def close(self):
        self._process.kill()
        self._process.join()


def _serve(pipe, device):
    os.environ["TREADLE_DEVICE"] = device
    while True:
        try:
            function, args = pipe.recv()
            pipe.send(function(*args))
        except Exception as error:
            traceback.print_exc(limit=-6)
            kind = WrongResult if isinstance(error, AssertionError) else Failure
            pipe.send(kind(f"{type(error).__name__}: {error}"))


def failed(result):
    return isinstance(result, Failure)


def take_turns(contestants, measure, rounds, summarize):
    """For each contestant, a summary of every round's `measure(contestant)`, or its failure."""
    samples, failures = {name: [] for name in contestants}, {}
    for _ in range(rounds):
        for name in contestants:
            if name not in failures:
                samples[name].append(sample := measure(name))
                if failed(sample):
                    failures[name] = sample
    return {name: failures.get(name) or summarize(samples[name]) for name in contestants}
