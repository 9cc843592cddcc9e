"""Records a call of an algorithm, and writes its replay.

That is straight-line Python, like a launch's binder. It requires the same values, arrays of the
same layouts that lie apart, and operators that still fit the code. All else that the kernels are
given follows from those, and so is constant.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from treadle.backends import watching
from treadle.compiler.frontend.inputs import is_library
from treadle.compiler.frontend.values import Path
from treadle.compute.analysis import ask
from treadle.compute.items import Dtype
from treadle.compute.jobs import Job, fresh, may_share_memory
from treadle.compute.operands import view_of
from treadle.compute.operators import FUNCTIONS
from treadle.compute.plans import Plan
from treadle.compute.replays import Replay
from treadle.core.storage import ADDRESS, Storage
from treadle.kernel.binder import Writer

_ACCESS_FLAGS = 0x8000_0500
"""The bits of `flags.num` for an array that is aligned, is writable, or warns if it is written."""
_WORD_COUNTS = {"integer": 1, "float": 1, "complex": 2}


def recorded(algorithm: Callable[..., None], job: Job, arguments: dict[str, Any]) -> Replay | None:
    """Make the call. Its replay is only for this job, whose queue and memory it uses."""
    recording = _Recording(job)
    # A host value may be in an array that the call writes.
    contents = {name: x.tobytes() for name, x in arguments.items() if _holds_one_item(x)}
    algorithm(**arguments | {"stream": recording})
    try:
        writer = _ReplayWriter(recording, arguments, contents)
        steps = "".join(f"{write(writer)}, " for write in recording.steps)
    except _Unfit:
        return None
    replay: Replay = writer.function("arguments, queue", f"({steps})")
    return replay


def _holds_one_item(obj: object) -> bool:
    return type(obj) is np.ndarray and obj.size == 1


class _Unfit(Exception):
    """The call has something that a replay could not test, or would have to keep alive."""


class _Recording(Job):
    def __init__(self, job: Job) -> None:
        super().__init__(job.stream, job.own_stream)
        self._kept = job._kept
        self.loans = [(self.nothing, True)]
        """With whether each is of the memory that the job keeps."""
        self.is_written: dict[str, bool] = {}
        """For the name of each source and sink."""
        self.answers: list[tuple[Any, ...]] = []
        self.steps: list[Callable[[_ReplayWriter], str]] = []

    def source(self, obj: Any, name: str, count: int | None = None) -> Any:
        self.is_written[name] = False
        return super().source(obj, name, count)

    def sink(self, obj: Any, name: str, *args: Any, **keywords: Any) -> Any:
        self.is_written[name] = True
        return super().sink(obj, name, *args, **keywords)

    def ask(self, judge: Any, op: Any, *dtypes: Dtype) -> Any:
        self.answers.append((answer := super().ask(judge, op, *dtypes), judge, op, dtypes))
        return answer

    def take(self, dtype: Dtype, count: int) -> Storage:
        is_kept = self.used_bytes + count * dtype.itemsize <= self._most_kept
        self.loans.append((array := super().take(dtype, count), is_kept))
        return array

    def take_zeros(self, dtype: Dtype, count: int) -> Storage:
        array = super().take_zeros(dtype, count)
        if count:
            self.steps.append(lambda writer: writer.clearing(array))
        return array

    def launch(self, kernel: Any, blocks: int, plan: Plan, *args: Any) -> None:
        super().launch(kernel, blocks, plan, *args)
        if blocks:
            self.steps.append(lambda writer: writer.launch(kernel, blocks, plan, args))


class _ReplayWriter(Writer):
    def __init__(
        self, job: _Recording, arguments: dict[str, Any], contents: dict[str, bytes]
    ) -> None:
        super().__init__(job.backend)
        self.job = job
        self.names: dict[int, str] = {}
        """The variable for each source, sink, operator and loan, by its id."""
        self.require(f"{self.constant(watching)}.era is {self.constant(watching.era)}")
        self.require(f"len(arguments) == {len(arguments)}")
        for n, (name, value) in enumerate(arguments.items()):
            if name == "stream":
                continue
            self.guards.append(f"a{n} = arguments[{self.constant(name)}]")
            self.require(f"type(a{n}) is {self.constant(type(value))}")
            if name in job.is_written:
                self.operand(f"a{n}", value)
            elif callable(value):
                self.name(f"a{n}", value)
            elif name in contents:
                parts = {"dtype": value.dtype, "shape": value.shape, "tobytes()": contents[name]}
                self.require(self.equal(f"a{n}", parts))
            else:
                self.value(f"a{n}", value)
        for (one, writes), (other, also_writes) in combinations(job.is_written.items(), 2):
            if (writes or also_writes) and arguments[one] is not arguments[other]:
                self.apart(arguments[one], arguments[other])
        for answer in job.answers:
            self.answer(*answer)
        for n, (array, is_kept) in enumerate(job.loans):
            self.names[id(array)] = self.constant(array) if is_kept else f"t{n}"
            if not is_kept:
                dtype, count = self.constant(array.dtype), array._view.size
                self.actions.append(f"t{n} = {self.constant(fresh)}(queue, {dtype}, {count})")

    def name(self, variable: str, obj: object) -> None:
        """An object that was given twice must be so again."""
        if (first := self.names.setdefault(id(obj), variable)) != variable:
            self.require(f"{variable} is {first}")

    def equal(self, variable: str, parts: dict[str, Any]) -> str:
        tests = (f"{variable}.{part} == {self.constant(parts[part])}" for part in parts)
        return " and ".join(tests)

    def operand(self, variable: str, array: Any) -> None:
        if type(array) is np.ndarray:
            parts = {name: getattr(array, name) for name in ("dtype", "shape", "strides")}
            parts[f"flags.num & {_ACCESS_FLAGS}"] = array.flags.num & _ACCESS_FLAGS
        elif isinstance(array, Storage):
            parts = {name: getattr(array, name) for name in ("_type", "_backend", "_is_writable")}
            parts[f"_descriptor[{ADDRESS.size}:]"] = array._descriptor[ADDRESS.size :]
        else:
            raise _Unfit
        self.name(variable, array)
        self.require(self.equal(variable, parts))

    def value(self, variable: str, value: Any) -> None:
        """Floats are compared by their bits, since zeros have a sign."""
        if value is None or isinstance(value, int | str):
            self.require(f"{variable} == {self.constant(value)}")
        elif type(value) is float and value == value:
            self.require(self.equal(variable, {"hex()": value.hex()}))
        elif isinstance(value, np.number | np.bool_):
            has_bits = self.equal(variable, {"tobytes()": value.tobytes()})
            self.require(f"{variable} is {self.constant(value)} or {has_bits}")
        else:
            raise _Unfit

    def apart(self, *arrays: Any) -> None:
        if may_share_memory(*map(view_of, arrays)):  # It took a closer look to allow this call.
            raise _Unfit
        views = (self.names[id(x)] + ("._view" if isinstance(x, Storage) else "") for x in arrays)
        self.require(f"not {self.constant(may_share_memory)}({', '.join(views)})")

    def answer(self, answer: object, judge: Any, op: Any, dtypes: tuple[Dtype, ...]) -> None:
        if name := self.names.get(id(op)):
            question = f"{self.constant(judge)}, {name}, *{self.constant(dtypes)}"
            self.require(f"{self.constant(ask)}({question}) is {self.constant(answer)}")
        elif op not in FUNCTIONS.values():
            raise _Unfit

    def clearing(self, array: Storage) -> str:
        return f"(queue.clear, {self.names[id(array)]}._view.view({self.constant(np.uint8)}))"

    def launch(self, kernel: Any, blocks: int, plan: Plan, args: tuple[Any, ...]) -> str:
        variant, words, submitter_on = self.job.prepared(kernel, blocks, plan, *args)
        self.begin(variant.translated, {})
        for probe in variant.translated.probes:
            start, (path, found) = len(self.words), self.follow(probe.path, (plan, *args))
            if callable(found) and id(found) in self.names:
                self.variables[path] = self.names[id(found)]
                self.probe(probe)
            elif probe.kind == "array":
                self.words.append(self.array_word(found))
            else:
                self.words += map(self.constant, words[start:][: _WORD_COUNTS.get(probe.kind, 0)])
        return f"({self.constant(submitter_on(self.job.queue))}, {self.packed_words()})"

    def follow(self, path: Path, args: tuple[Any, ...]) -> tuple[Path, Any]:
        """A path as far as the first object that has a variable, and what is there."""
        found: Any = args
        for length, (step, key) in enumerate(path):
            if id(found) in self.names:
                return path[:length], found
            if step in ("argument", "item"):
                found = found[key]
            elif step == "attribute":
                found = getattr(found, key)
            elif step == "kernel" or (step == "code" and is_library(found.__module__)):
                return path, None
            else:
                raise _Unfit
        return path, found

    def array_word(self, array: Any) -> str:
        if (name := self.names.get(id(array))) is None:
            raise _Unfit
        return f"{name}._descriptor" if isinstance(array, Storage) else name
