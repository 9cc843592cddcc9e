"""Prints a kernel so that all its threads reach every meeting, as `meetings.py` plans it.

The code between meetings is in *pieces*, each under `if (active)`. A thread that jumps out of a
piece, returns or fails only clears that flag, and has it set again where its jump lands.
"""

from __future__ import annotations

from collections import Counter
from itertools import groupby

from treadle.backends.c.dialect import Dialect
from treadle.backends.c.meetings import Meetings
from treadle.backends.c.printer import Printer, checks_in
from treadle.compiler import ir


class LockstepPrinter(Printer):
    def __init__(self, program: ir.Program, dialect: Dialect) -> None:
        super().__init__(program, dialect)
        self.meetings = Meetings(program, can_fail=bool(self.checks))
        self._open: dict[ir.Construct, str] = {}
        """The walked constructs around here, and the flag of the threads that have left each."""
        self._piece: ir.Construct | None = None
        self._real_jump: ir.Jump | None = None
        self._flags = 0
        self.barrier_manner = ""  # All threads reach every barrier.

    @property
    def has_block_votes(self) -> bool:
        loops = (c for c in self.meetings.flagged if isinstance(c, ir.Loop))
        return any(self.meetings.inside[loop] and self._vote(loop) == "block" for loop in loops)

    def main(self) -> None:
        if self.meetings.inside[root := self.program.root]:
            flag = self.meetings.needs_flags and self.code.dialect.find("flag", ir.void)
            self.code.add(f"{flag or 'bool'} active = true;")
        if not self.meetings.needs_flags:
            super().main()
            return
        self._open[root] = ""
        self._walk(root.bodies[0], root)

    def ending(self) -> str:
        return f"{{ active = false; {self.leaving(self._piece)} }}" if self._piece else "return;"

    def jump(self, jump: ir.Jump, owner: ir.Construct) -> None:
        if jump.target not in self._open:
            super().jump(jump, owner)
            return
        self.assign(zip(jump.phis, jump.args, strict=True), owner.span)
        if jump is not self._real_jump:
            flag = self._open[jump.target]
            self.code.add(f"{flag} = true; " * bool(flag) + self.ending(), owner.span)

    def _walk(self, body: ir.Body, owner: ir.Construct) -> None:
        last = body[-1]
        real = last if isinstance(last, ir.Jump) and self._is_real(last) else None
        for is_walked, run in groupby(body, self.meetings.is_walked):
            if not is_walked:
                self._real_jump = real
                self._guarded(list(run), owner)
                continue
            for statement in run:
                if isinstance(statement, ir.Value):
                    self.effect(statement)
                elif isinstance(statement, ir.Construct):
                    self._walk_through(statement)
        if real:
            self._jump_as_one(real, owner)

    def _is_real(self, jump: ir.Jump) -> bool:
        """Whether all threads take a jump, so that none that waits elsewhere is swept along."""
        if jump.target is self.program.root:
            return not any(self._open.values())
        return isinstance(jump, ir.Repeat) or jump.target not in self.meetings.flagged

    def _jump_as_one(self, jump: ir.Jump, owner: ir.Construct) -> None:
        shadows, shadow = self.meetings.shadows, self.meetings.shadow
        pairs = zip(jump.phis, jump.args, strict=True)
        self.assign(
            [(shadows[phi], shadow(arg)) for phi, arg in pairs if phi in shadows], owner.span
        )
        is_next = jump.target is owner and not isinstance(owner, ir.Loop)
        if not (is_next or isinstance(jump, ir.Repeat)):
            is_return = jump.target is self.program.root
            self.code.add("return;" if is_return else self.leaving(jump.target), owner.span)

    def _guarded(self, piece: ir.Body, owner: ir.Construct) -> None:
        code = self.code
        if piece == [self._real_jump] and not piece[0].args:
            return
        results = [value for s in piece for value in getattr(s, "results", [s])]
        defined = [value for value in results if isinstance(value, ir.Value)]
        for twin in filter(None, map(self.meetings.shadows.get, defined)):
            text = self.expression(twin, code.held(twin))
            code.add(f"const {code.declaration(twin, 'agreed')} = {text};", twin.span)
        own_uses = Counter(arg for user in ir.walk(piece) for arg in user.args)
        lasting = [value for value in defined if code.uses[value] > own_uses[value]]
        names = {}
        for value in lasting:
            if value.args or value.op == "phi":
                code.add(f"{code.declaration(value, 'kept')} = 0;")
                names[value] = code.texts[value]
        self._piece = scope = ir.Scope()
        checks = checks_in(piece)
        with code.block("if (active)"):
            with self.reports.failing_exit(checks, owner.span, lambda: self.leaving(scope)):
                self.body(piece, owner)
                for value, name in names.items():
                    code.add(f"{name} = {code.texts[value]};")
            if checks:
                code.add("active = false;")
        self.land(scope)
        self._piece = None
        code.texts.update(names)
        for value in lasting:  # An index is cheaper to read again than to keep.
            if value not in names and value.op != "allocate":
                code.texts[value] = self.expression(value, code.held(value))

    def _walk_through(self, construct: ir.Construct) -> None:
        code, shadows = self.code, self.meetings.shadows
        for result in (*construct.results, *filter(None, map(shadows.get, construct.results))):
            code.add(f"{code.declaration(result, 'joined')} = 0;")
        is_flagged = construct in self.meetings.flagged
        self._open[construct] = has_left = self._flag("left", "false") if is_flagged else ""
        if isinstance(construct, ir.Loop):
            self._walk_round(construct)
        elif isinstance(construct, ir.If) and is_flagged:
            others = self._flag("other", f"active && !({code.operand(construct.args[0])})")
            for arm, flag in zip(construct.bodies, (f"active && !{others}", others), strict=True):
                code.add(f"active = {flag};", construct.span)
                # A vote of the whole block costs as much as the meeting that it would spare.
                is_skipped = self._vote(construct) == "warp"
                with code.block(f"if ({code.spell('warp any', ir.void)})" if is_skipped else ""):
                    self._walk(arm, construct)
        else:
            tests = [f"if ({code.operand(self.meetings.shadow(test))})" for test in construct.args]
            for arm, heading in zip(
                construct.bodies, [*tests, "else"] if tests else [""], strict=True
            ):
                with code.block(heading, construct.span):
                    self._walk(arm, construct)
        self.land(construct)
        del self._open[construct]
        if is_flagged:
            code.add(f"active = {has_left};", construct.span)

    def _walk_round(self, loop: ir.Loop) -> None:
        code, shadow, (body,) = self.code, self.meetings.shadow, loop.bodies
        starts = dict(zip(loop.params, loop.args, strict=True))
        starts |= {shadow(p): shadow(first) for p, first in starts.items() if shadow(p) is not p}
        for param, first in starts.items():
            initial = code.operand(first, code.held(param))
            code.add(f"{code.declaration(param)} = {initial};", loop.span)
        is_watchful = loop in self.watchful
        self.loops.append(loop)
        with code.block(code.spell("watchful loop" if is_watchful else "loop", ir.void), loop.span):
            if is_watchful:
                code.add(f"if ({code.spell('has failed', ir.void)}) active = false;", loop.span)
            self._walk(body, loop)
            if not isinstance(body[-1], ir.Repeat):
                code.add("break;", loop.span)
            elif loop in self.meetings.flagged:
                code.add(
                    f"if (!{code.spell(f'{self._vote(loop)} any', ir.void)}) break;", loop.span
                )
        self.loops.pop()

    def _vote(self, construct: ir.Construct) -> str:
        """Who must stay together in a construct."""
        has_warps = self.code.dialect.find("warp any", ir.void)
        return (
            "warp" if has_warps and self.meetings.inside[construct] <= ir.WARP.keys() else "block"
        )

    def _flag(self, stem: str, initial: str) -> str:
        self._flags += 1
        self.code.add(f"bool {stem}{self._flags} = {initial};")
        return f"{stem}{self._flags}"
