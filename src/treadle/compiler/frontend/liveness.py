"""Which variables may still be read, so that only those are merged where paths join."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from treadle.compiler.frontend.source import FunctionNode

Names = frozenset[str]
_NONE: Names = frozenset()
_FOLLOWED: dict[type, tuple[str, ...]] = {
    ast.Name: (),
    ast.Constant: (),
    ast.Attribute: ("value",),
    ast.FunctionDef: ("args",),
    ast.Lambda: ("args",),
    ast.comprehension: ("iter", "ifs"),
}
_OF_WHOLE_FUNCTION = ast.Global, ast.Nonlocal, ast.Yield, ast.YieldFrom


def _in_scope(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    """These nodes and all below them, but for the bodies of nested functions."""
    found = list(nodes)
    for node in found:  # It grows on the way. `ast.iter_child_nodes` takes thrice as long.
        for field in _FOLLOWED.get(type(node), node._fields):
            child = getattr(node, field)
            if type(child) is list:
                found += [item for item in child if isinstance(item, ast.AST)]
            elif isinstance(child, ast.AST):
                found.append(child)
    return found


def assigned(nodes: Iterable[ast.AST]) -> Names:
    """The local variables that these nodes bind."""
    return frozenset(
        node.id if isinstance(node, ast.Name) else node.name
        for node in _in_scope(nodes)
        if isinstance(node, ast.FunctionDef)
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    )


def _overwritten(*targets: ast.expr) -> Names:
    """The variables that these targets are sure to bind, which a `:=` in an index is not."""
    groups = (t.elts for t in targets if isinstance(t, ast.Tuple | ast.List))
    starred = (t.value for t in targets if isinstance(t, ast.Starred))
    inner = [*chain.from_iterable(groups), *starred]
    names = frozenset(target.id for target in targets if isinstance(target, ast.Name))
    return names | _overwritten(*inner) if inner else names


def _read(*nodes: ast.AST) -> Names:
    names = (node for node in _in_scope(nodes) if isinstance(node, ast.Name))
    return frozenset(name.id for name in names if isinstance(name.ctx, ast.Load))


def _captured(nodes: Iterable[ast.AST]) -> Names:
    """The outer names that the functions among these nodes read."""
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, FunctionNode):
            body = node.body if isinstance(node.body, list) else [node.body]
            params = {arg.arg for arg in _in_scope([node.args]) if isinstance(arg, ast.arg)}
            names |= (_read(*body) | _captured(_in_scope(body))) - params - assigned(body)
    return frozenset(names)


class _Exits(NamedTuple):
    at_break: Names = _NONE
    at_continue: Names = _NONE


class Liveness:
    """For each `if` and loop the names live after it, and for each loop those live at its top."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.at_top: dict[ast.stmt, Names] = {}
        self.locals = assigned(body)
        nodes = _in_scope(body)
        self.walruses = frozenset(n.target.id for n in nodes if isinstance(n, ast.NamedExpr))
        """The variables that an expression may assign."""
        self.refused = [node for node in nodes if isinstance(node, _OF_WHOLE_FUNCTION)]
        """What changes the meaning of the function even if it is never reached."""
        self._captured = _captured(nodes)  # Any call may read these.
        self._exposed: dict[ast.stmt, Names] = {}
        self._block(body, _NONE, _Exits())

    def _block(self, body: list[ast.stmt], live: Names, exits: _Exits) -> Names:
        for statement in reversed(body):
            live = self._statement(statement, live, exits)
        return live

    def _statement(self, node: ast.stmt, live: Names, exits: _Exits) -> Names:
        match node:
            case ast.If():
                self.after[node] = live | self._captured
                then = self._block(node.body, live, exits)
                return _read(node.test) | then | self._block(node.orelse, live, exits)
            case ast.While() | ast.For():
                return self._loop(node, live, exits)
            case ast.Break():
                return exits.at_break
            case ast.Continue():
                return exits.at_continue
            case ast.Return() | ast.Raise():
                return _read(node)
            case ast.AugAssign():
                return live | _read(node) | assigned([node.target])
            case ast.Assign():
                return (live - _overwritten(*node.targets)) | _read(node)
            case ast.FunctionDef():
                return (live - {node.name}) | _read(node)
            case ast.AnnAssign(value=ast.expr()):
                return (live - _overwritten(node.target)) | _read(node)
        return live | _read(node)

    def _loop(self, node: ast.While | ast.For, live: Names, exits: _Exits) -> Names:
        is_for = isinstance(node, ast.For)
        head = _read(node.iter if isinstance(node, ast.For) else node.test)
        if node not in self._exposed:  # What one pass reads first does not depend on what follows.
            exposed = self._block(node.body, _NONE, _Exits())
            if isinstance(node, ast.For):
                exposed = (exposed - _overwritten(node.target)) | _read(node.target)
            self._exposed[node] = exposed
        top = (
            self._block(node.orelse, live, exits)
            | self._exposed[node]
            | (_NONE if is_for else head)
        )
        self.after[node], self.at_top[node] = live | self._captured, top | self._captured
        self._block(node.body, top, _Exits(live, top))
        return top | head
