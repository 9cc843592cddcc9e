"""Random changes to the syntax tree of a kernel, most of which make it wrong."""

import ast
import builtins
import cmath
import copy
import functools
import math
import operator

import numpy as np

import treadle as td
from treadle.compiler.frontend.builtin import builtin_for

ATOMS = """
0; 1; -1; 2; 3; 33; 300; 5000; 2**31; 2**63; -2**63; 2**64 - 1; 2**64; 10**400; 0.0; 0.5; 1e400; 2j
True; False; None; ...; ''; 'text'; 'f4'; 'x'; b'bytes'; (); missing; td; np; td.threadIdx
td.laneid; td.float32; td.int8; td.uint64; td.complex64; td.float16; np.bool_; np.int32; float; int
str; object; ValueError; np.generic; np.integer; td.float32x2; td.float32[:]; td.atomic; np.nan
math.pi; np.newaxis; td.cg.this_grid(); Colour; Colour.RED; Level.HIGH; Pair; SETTINGS; TABLE
RECORDS; RECORDS[0]; RECORDS.dtype; CELL; np.dtype; np.float16(1); np.uint64(td.laneid)
np.iinfo(int); td.laneid > 3; td.laneid * 1j; td.shared.array(8, td.int32)
td.shared.array(0, RECORDS.dtype)
td.local.array((2, 3), td.float16); td.local.array(0, bool); td.local.array((), 'c8')
(Colour.RED if td.laneid else Colour.BLUE); Pair(td.laneid, 0.5); RECORD; NOTHING; THING
"""
# In these `_` is any expression, and `NAME` any variable.
EXPRESSIONS = """
(_, _); (_,); (*_, _); [_]; {_}; {_: _}; _[_]; _[_, _]; _[_:_]; _[::_]; _[..., _]; _[None]; _[*_]
_(); _(_); _(_, _); _(*_); _(**_); _(x=_); -_; ~_; +_; not _; _ + _; _ - _; _ * _; _ / _; _ // _
_ % _; _ ** _; _ @ _; _ << _; _ >> _; _ & _; _ | _; _ ^ _; _ * _ + _; _ < _; _ == _; _ != _
_ <= _ < _; _ is _; _ in _; _ in (_, _); _ and _; _ or _; _ if _ else _; _ if td.laneid else _
(NAME := _); (lambda: _); (lambda x=_: x)(); (lambda *x: x)(_, _); f'{_}'; f'{_:>9.2f}'; f'{_!r}'
f'{_:{_}}'; [x for x in _]; (x for x in _); (yield _); range(_); range(_, _, _); zip(_, _)
enumerate(_); reversed(_); (_, _)[td.laneid]; Pair(_, _); Colour(_); td.float32x2(_, _)
"""
STATEMENTS = """
NAME = _; NAME, NAME = _; NAME, *NAME = _; NAME += _; NAME: int; NAME: _ = _; _[_] = _; _[_] += _
_[_] //= _; _[:] = _; _[...] = _; _.x = _; _.x += _; _; return; return _; break; continue; pass
del NAME; global G; import os; raise; raise _; raise _(_); raise ValueError(_, _) from _; assert _
assert _, _; print(_, _); print(_, sep=_, end=_); if _: NAME = _; if td.laneid: NAME = _
if td.laneid: return; while _: NAME = _; while _: td.syncthreads(); for NAME in _: NAME = _
for NAME, NAME in _: break; for _[_] in _: pass; for x in range(td.laneid): NAME = _; with _: pass
def NAME(x=_): return _; async def NAME(): pass; class NAME: pass; if _: td.syncwarp(_)
"""
ATTRIBUTES = """
shape size ndim strides dtype itemsize nbytes T real imag reshape ravel view fill astype conjugate
bit_count sum min argmax mean any transpose x y z first inner value name type max sync missing
__class__ __call__ __dict__ names fields
""".split()
METHODS = ATTRIBUTES[10:22]
KEYWORDS = "dtype out axis shape alignment start strict key sep mask x ndigits decimals".split()


def _parsed(text, mode):
    pieces = text.strip().replace("\n", "; ").split("; ")
    trees = (ast.parse(piece, mode=mode).body for piece in pieces)
    return [tree if mode == "eval" else tree[0] for tree in trees]


def _callees():
    """Every builtin, with a number of arguments that it takes."""
    modules = {"td": td, "np": np, "math": math, "cmath": cmath, "operator": operator}
    modules["builtins"] = builtins
    for name in ("atomic", "block", "warp", "shared", "local", "const", "fp16"):
        modules[f"td.{name}"] = getattr(td, name)
    for prefix, module in modules.items():
        for name in sorted(getattr(module, "__all__", None) or dir(module)):
            if builtin := builtin_for(getattr(module, name, None)):
                tree = ast.parse(f"{prefix}.{name}".removeprefix("builtins."), mode="eval").body
                # The many functions of floats all go wrong in the same few ways.
                weight = 1 if builtin.has_floats else 12 if module is builtins else 3
                params = builtin.signature.parameters.values()
                needed = sum(param.default is param.empty for param in params)
                yield from [(tree, needed), (tree, len(params))] * weight


@functools.cache
def _vocabulary():
    others = _parsed("td.random.thread_rng; td.int8; np.complex64; td.zeros; np.array", "eval")
    callees = [*_callees(), *[(tree, 1) for tree in others] * 10]
    atoms, expressions = _parsed(ATOMS, "eval"), _parsed(EXPRESSIONS, "eval")
    return atoms, expressions, _parsed(STATEMENTS, "exec"), callees


class Mutator:
    def __init__(self, rng, functions):
        self.rng = rng
        self.atoms, self.expressions, self.statements, self.callees = _vocabulary()
        self.function = rng.choice([functions[-1], *functions])
        self.nodes = [node for line in self.function.body for node in ast.walk(line)]
        self.go_to(self.function.body[-1])

    def go_to(self, place):
        """New code will use what is assigned above a place, so that it is not refused at once."""
        stored = (node for node in self.of(ast.Name) if isinstance(node.ctx, ast.Store))
        self.names = sorted({node.id for node in stored if node.lineno < place.lineno})
        self.names += [arg.arg for arg in self.function.args.args] or ["v"]

    def of(self, *types):
        return [node for node in self.nodes if isinstance(node, types)]

    def mutate(self):
        changes = [self.replace_expression] * 4 + [self.insert_statement] * 4
        changes += [self.change_call, self.change_operator, self.change_attribute, self.move_line]
        self.rng.choice(changes)()
        ast.fix_missing_locations(self.function)

    def expression(self, depth=1):
        """A new expression, or a copy of one that the function has."""
        rng, draw = self.rng, self.rng.random()
        if depth and draw < 0.3:
            return self.filled(rng.choice(self.expressions), depth - 1)
        if depth and draw < 0.6:
            return self.call(depth - 1)
        if depth and draw < 0.7:
            return ast.Attribute(self.expression(0), rng.choice(ATTRIBUTES), ast.Load())
        if rng.random() < 0.5:
            return rng.choice(self.atoms)
        if rng.random() < 0.6 or not (own := self.of(ast.BinOp, ast.Subscript, ast.Call)):
            return ast.Name(rng.choice(self.names), ast.Load())
        return copy.deepcopy(rng.choice(own))

    def call(self, depth):
        rng = self.rng
        callee, count = rng.choice(self.callees)
        if rng.random() < 0.2:
            callee = ast.Attribute(self.expression(0), rng.choice(METHODS), ast.Load())
            count = rng.randrange(2)
        count += rng.choice([0] * 8 + [-1, 1])
        args = [self.expression(depth) for _ in range(count)]
        return ast.Call(callee, args, [self.keyword()] * (rng.random() < 0.07))

    def keyword(self):
        return ast.keyword(self.rng.choice(KEYWORDS), self.expression(0))

    def filled(self, template, depth):
        mutator = self

        class Filler(ast.NodeTransformer):
            def visit_Name(self, node):
                if node.id == "NAME":
                    node.id = mutator.rng.choice(mutator.names)
                return mutator.expression(depth) if node.id == "_" else node

        return Filler().visit(copy.deepcopy(template))

    def places(self, kind):
        """Each list of children that are of a kind, and each field that holds one."""
        for node in (self.function, *self.nodes):
            for field, child in ast.iter_fields(node):
                if isinstance(child, kind):
                    yield vars(node), field
                elif isinstance(child, list):
                    yield from ((child, n) for n, c in enumerate(child) if isinstance(c, kind))

    def replace_expression(self):
        is_read = lambda node: not isinstance(getattr(node, "ctx", None), ast.Store)
        if places := [(h, key) for h, key in self.places(ast.expr) if is_read(h[key])]:
            holder, key = self.rng.choice(places)
            self.go_to(holder[key])
            holder[key] = self.expression()

    def insert_statement(self):
        body, at = self.rng.choice(list(self.places(ast.stmt)))
        self.go_to(body[at])
        line = self.filled(self.rng.choice(self.statements), self.rng.randrange(2))
        if self.rng.random() < 0.5:  # A result that is used reaches the emitters.
            line = ast.Expr(ast.Call(ast.Name("print", ast.Load()), [self.call(0)], []))
        body.insert(at + self.rng.randrange(2), line)

    def move_line(self):
        """Delete a statement, and perhaps put it somewhere else."""
        body, at = self.rng.choice(list(self.places(ast.stmt)))
        line, body[at] = body[at], ast.Pass()
        if self.rng.random() < 0.5:
            body, at = self.rng.choice(list(self.places(ast.stmt)))
            body.insert(at, copy.deepcopy(line))

    def change_call(self):
        for call in self.one(ast.Call):
            match self.rng.randrange(5):
                case 0:
                    call.func = self.rng.choice(self.callees)[0]
                case 1:
                    call.args = call.args[:-1]
                case 2:
                    call.args = [*call.args, self.expression(0)]
                case 3:
                    call.args = call.args[::-1]
                case 4:
                    call.keywords = [*call.keywords, self.keyword()]

    def change_operator(self):
        for node in self.one(ast.BinOp):
            node.op = self.rng.choice(ast.operator.__subclasses__())()
            if self.rng.random() < 0.5:
                node.left, node.right = node.right, node.left

    def change_attribute(self):
        for node in self.one(ast.Attribute):
            node.attr = self.rng.choice(ATTRIBUTES)

    def one(self, kind):
        """A list of one node of a kind, if there is any."""
        found = self.of(kind)
        return self.rng.sample(found, min(1, len(found)))
