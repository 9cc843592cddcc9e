"""What can be told of an operator from its IR, without running it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple, cast

from treadle.backends.interface import Queue
from treadle.compiler import ir
from treadle.compiler.cache import Cache
from treadle.compiler.frontend import Request, joins, translate
from treadle.compiler.frontend.builtin import context, macro
from treadle.compiler.frontend.functions import Options
from treadle.compiler.frontend.values import Constant, Value, number
from treadle.compiler.interruptions import compiling
from treadle.compiler.passes.simplify import simplify
from treadle.compute.items import Dtype, as_dtype, converted, dtype_of_value, zero_of
from treadle.compute.operators import blaming_the_user, call
from treadle.core.current import current
from treadle.errors import LaunchError
from treadle.kernel.binder import Binder, array_type_of, make_binding

_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "min", "max", "eq", "ne"})
_HARMLESS = frozenset({"load", "index", "check", "prefetch", "copy"})
_MAX_ANSWERS = 8


class Trial(NamedTuple):
    """An operator, applied to items that are unknown, in IR that no program holds."""

    operands: list[list[ir.Value]]
    """The scalars of each item."""
    result: Value
    body: ir.Body

    @property
    def has_effects(self) -> bool:
        return any(v.op in ir.EFFECTS and v.op not in _HARMLESS for v in ir.operations(self.body))

    def tidied(self) -> tuple[ir.Body, list[ir.Value]]:
        """A simplified copy of a body that has no effects, and the result's scalars in it."""
        root, sink = ir.Scope(), ir.Value("print", ir.void, tuple(joins.leaves(self.result)))
        root.bodies[0].extend([*self.body, sink, ir.Leave(root)])
        *body, last, _ = simplify(ir.Program("", (), root, (1, 1, 1)), False).root.bodies[0]
        return body, list(last.args)

    def simplified(self) -> list[ir.Value] | None:
        """The result's scalars, if they follow from the operands with no branch and no write."""
        if self.has_effects or ir.escapes(self.body):
            return None
        body, results = self.tidied()
        return results if all(isinstance(s, ir.Value) for s in body) else None


def try_out(op: Value, dtypes: list[Dtype], result_type: Dtype | None = None) -> Trial:
    """For a macro to call."""
    items, body = [joins.merged([zero_of(dtype)], "") for dtype in dtypes], ir.Body()
    with context().out.inside(body):
        result = call(
            op, tuple(items), lambda v: v if result_type is None else converted(v, result_type)
        )
    return Trial(list(map(joins.leaves, items)), result, body)


def _as_extreme(value: ir.Value) -> tuple[str, tuple[ir.Value, ...]] | None:
    """The float `min` or `max` that a value is. Only the sign of a zero depends on the order."""
    if value.op != "select" or value.args[0].op != "or":
        return None
    (wins, is_nan), (a, b) = value.args[0].args, value.args[1:]
    if (wins.op, set(wins.args), is_nan.op, is_nan.args) != ("lt", {a, b}, "ne", (a, a)):
        return None
    return "min" if wins.args[0] is a else "max", (a, b)


class Forms:
    """Numbers expressions, so that those which must be equal get one number."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def of(self, values: list[ir.Value], renamed: dict[ir.Value, ir.Value]) -> list[int]:
        """The forms of values, with some operands standing for others."""
        known: dict[ir.Value, int] = {}

        def form(value: ir.Value) -> int:
            if value not in known:
                op, operands = _as_extreme(value) or (value.op, value.args)
                args = [form(arg) for arg in operands]
                if op in _COMMUTATIVE:
                    args.sort()
                detail = ir.bits_of(value) if value.is_constant else value.attr
                key: Hashable = op, value.type.name, detail, *args
                if value.op in ("phi", "param"):
                    key = renamed.get(value, value)
                known[value] = self._numbers.setdefault(key, len(self._numbers))
            return known[value]

        return list(map(form, values))


@macro()
def commutes(op: Any, dtype: Any) -> bool:
    """Whether `op(a, b)` is plainly `op(b, a)`. It is known at compile time."""
    return cast(bool, number(is_symmetric(try_out(op, [as_dtype(dtype)] * 2, as_dtype(dtype)))))


def is_symmetric(trial: Trial) -> bool:
    results, (a, b), forms = trial.simplified(), trial.operands, Forms()
    swapped = dict(zip(a + b, b + a, strict=True))
    return results is not None and forms.of(results, {}) == forms.of(results, swapped)


@macro()
def is_arithmetic(op: Any, dtype: Any) -> bool:
    """Whether `op(a, b)` has no loop, access or check, so that nothing shows what it was given."""
    trial = try_out(op, [as_dtype(dtype)] * 2, as_dtype(dtype))
    is_pure = not any(v.op in _HARMLESS for v in ir.operations(trial.body))
    return cast(bool, number(is_pure and trial.simplified() is not None))


class _Question(Constant):
    def __init__(self, judge: Callable[[Trial], Any], dtypes: tuple[Dtype, ...]) -> None:
        self.judge = judge
        self.dtypes = dtypes
        self.answer: Any = None
        self.answers: list[tuple[Binder, Any]] = []
        """Each holds for as long as its binder finds the same operator and captures."""


@macro()
def _answer(question: Any, op: Any) -> None:
    question.answer = question.judge(try_out(op, list(question.dtypes)))


def _asking(question: _Question, op: Any) -> None:
    _answer(question, op)


_ASKING = cast(FunctionType, _asking)
_questions: Cache[Hashable, _Question] = Cache("questions about operators", 256)


def ask(judge: Callable[[Trial], Any], op: Callable[..., Any], *dtypes: Dtype) -> Any:
    """For the host: what a judge makes of an operator's trial. No machine code is made."""
    key, queue = (judge, id(getattr(op, "__code__", op)), dtypes), current.stream._queue
    if (question := _questions.get(key)) is None:
        _questions.put(key, question := _Question(judge, dtypes))
    for bind, answer in question.answers:
        try:
            if bind(_ASKING, (question, op), queue) is not None:
                return answer
        except LaunchError:  # It fits, and whether it may run here is for a launch to say.
            return answer
    return _ask_anew(question, op, queue)


@compiling
def _ask_anew(question: _Question, op: Callable[..., Any], queue: Queue) -> Any:
    backend, args = queue.device, (question, op)
    type_of = partial(array_type_of, may_be_short=backend.limits.has_short_arrays)
    request = Request(_ASKING, Options(), args, frozenset(), type_of, lambda path, value: True)
    with blaming_the_user():
        bind = make_binding(translate(request), len(args), backend).bind
    question.answers[:] = [(bind, question.answer), *question.answers[: _MAX_ANSWERS - 1]]
    return question.answer


def type_and_effects(trial: Trial) -> tuple[Dtype, bool]:
    return dtype_of_value(trial.result), trial.has_effects
