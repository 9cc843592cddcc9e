"""What the language does not allow is a CompileError at the user's line."""

import collections
import random
from functools import cache
from types import ModuleType

import numpy as np
import pytest

import treadle as td
from tests.language.support import define, kernel_of

pytestmark = pytest.mark.usefixtures("device")

# Code, in which ¶ starts a new line, and then a part of its message.
REFUSALS = """
x = [1, 2]  # a list is not supported in a kernel
x = [k for k in range(3)]  # a list comprehension is not supported
x = sum(k for k in range(3))  # a generator expression is not supported
x = {1: 2}  # a dict is not supported
x = {1}  # a set is not supported
global settings  # `global` is not supported
import os  # `import` is not supported
class C: pass  # `class` is not supported
async def f(): pass  # `async def` is not supported
del i  # `del` is not supported
with a: pass  # `with` is not supported
try: pass¶except Exception: pass  # `try` is not supported
match i:¶ case 0: pass  # `match` is not supported
yield 1  # `yield` is not supported
return; global settings  # `global` is not supported
return; yield  # `yield` is not supported
return 1  # a kernel cannot return a value
raise  # `raise` needs an exception class
raise 1  # `raise` needs an exception class
x = missing  # name `missing` is not defined
x = x + 1  # `x` is read before it is assigned
x = a.missing  # a 1-D array of float32 has no attribute `missing`
x = td.missing  # module treadle has no attribute 'missing'
x = settings["missing"]  # a dict has no item 'missing'
x = settings[i]  # this key must be known when the kernel is compiled
x = r[0].missing  # there is no field 'missing'; the fields are: f0, f1
x = a[i / 2]  # an index must be an integer, not float
x = a[i > 0]  # an index must be an integer, not bool
x = a[a]  # an index must be an integer, not a 1-D array of float32
x = a[0, 0]  # 2 indices are too many for a 1-D array
x = a[..., ...]  # only one ellipsis
x = i[0]  # int64 cannot be indexed
x = (1, 2)[2]  # index 2 is out of range for a tuple of 2
x = (1, 2.5)[i]  # an index into a tuple of mixed types must be known
x = (1, 2) * 3000  # a tuple of 6000 items is over the limit of 4096
x = (1,) * 3000; x = *x, *x  # a tuple of 6000 items is over the limit of 4096
x = ((1,) * 3000,) * 3000  # nested tuples hold over 131,072 items
for k in (0,) * 40: i = i, i  # nested tuples hold over 131,072 items
x, y = 1, 2, 3  # cannot unpack 3 values into 2
x, y = i  # cannot unpack int64
x = tuple(a)  # the length of a 1-D array of float32 must be known
for x in i: pass  # int64 is not a sequence
for x in range(0.5): pass  # an argument of range() must be an integer
x = a + 1  # + is not defined for a 1-D array of float32 and int64
x = "%d" % i  # % is not defined for a str and int64
x = a[0] & 1  # & needs integers, not float32 and int64
x = ~a[0]  # ~ needs an integer or a bool
x = 1j < 2  # < is not defined for complex128 and int64
x = i is 1  # `is` does not compare numbers
x = a is r  # `is` cannot tell
x = i in a  # `in` needs a tuple
x = 2**64  # an integer of 65 bits does not fit in 64
x = i % 2**64  # an integer of 65 bits does not fit in 64
x = -(2**63) - 1  # an integer of 65 bits does not fit in 64
x = 9**9**9  # does not fit in 64
x = a[0] * 10**400  # too large even for a float
if a: pass  # an array has no truth value
if settings: pass  # a dict has no truth value
if td.int2(0, 0): pass  # a record of (x, y) has no truth value
if range(i): pass  # a range has no truth value
x = a if i else 1  # is a 1-D array of float32 on one path and int64 on another
x = a if i else td.shared.array(1, a.dtype)  # and a 1-D shared array of float32 on another
x = min if i else max  # is a function on one path and a different one on another
if i: x = (1, 2)¶else: x = 1¶print(x)  # `x` is (int64, int64) on one path and int64 on another
if i: x = range(i + 1)¶len(x)  # `x` is a range, which cannot leave a branch
if i: f = (lambda k: lambda: k)(i + 1)¶f()  # `f` is a function, which cannot leave a branch
while a[0]: i = (i, i)  # `i` is int64 on one path and (int64, int64) on another
a[0] = 1j  # cannot convert complex128 to float32
a[0] = None  # cannot convert None to float32
a[:] = a  # cannot copy a 1-D array of float32 as a whole
r[0] = 1, 2, 3  # cannot store (int64, int64, int64) in a record of (f0, f1)
a.shape[0] = 1  # cannot assign to a part of (int64,)
cell += 1  # `cell` is a 0-D array, so this is ambiguous
td.syncthreads  # `td.syncthreads` is named but not called
a.fill  # `a.fill` is named but not called
a[td.threadIdx]  # an index must be an integer, not a group of .x, .y and .z
i()  # int64 cannot be called
sorted(a)  # sorted() is not supported in a kernel
np.zeros(3)  # zeros() is not supported in a kernel
td.zeros(3)  # zeros() runs only on the host
td.sort(a)  # sort() runs only on the host
np.std(a)  # std() is not supported in a kernel
(lambda x: x)()  # <lambda>() is missing its argument `x`
(lambda x: x)(1, 2)  # takes 1 argument, but 2 were given
(lambda x: x)(1, x=2)  # got two values for `x`
(lambda x: x)(y=2)  # has no parameter `y`
(lambda **x: 1)()  # takes **x, which kernels do not support
print(**settings)  # ** in a call is not supported
math.exp(a)  # exp() takes real numbers, not a 1-D array
math.exp(1, 2)  # exp(): too many positional arguments
td.float32(1, 2)  # float32() takes one number
td.float32x2(1, 2, 3)  # float32x2 takes 2 numbers, not 3
a[0].view(td.int64)  # cannot view float32 as int64
print(a)  # cannot print a 1-D array of float32
print(f"{a[0]:d}")  # bad format for float32
print(f"{i:{i}}")  # a format specification must be constant
print(*(i,) * 65)  # at most 64 numbers
td.grid(4)  # a grid has 1, 2 or 3 axes, not 4
td.shared.array(i, td.int8)  # the shape of a shared array must be known when the kernel is compiled
td.shared.array(-1, td.int8)  # cannot be negative
td.shared.array(1, str)  # is not supported
td.shared.array(1, td.int8, alignment=3)  # must be a power of two
td.shared.array(2**30, td.int8)[i] = 1  # bytes of shared arrays are over the limit
td.local.array(2**62, td.int64)[i] = 1  # bytes of local arrays are over the limit
td.local.array(2**63 - 1, td.int64).view(td.int8)  # can be viewed only as numbers of the same size
td.const.array_like(a)[1:][0] = 1  # a constant array cannot be written
td.atomic.xor(a, 0, 1)  # atomic xor needs an array of 32-bit or 64-bit integers, not of float32
td.atomic.add(r.f1, 0, 1)  # atomic add needs an aligned array
td.atomic.add(a[0], 0, 1)  # an array is needed, not float32
td.atomic.add(a[None], 0, 1)  # needs an integer for each axis
td.popc(a[0])  # popc() takes an integer, not float32
td.shfl_sync(0.5, i, 0)  # a mask must be an integer
td.shfl_sync(1, None, 0)  # cannot shuffle None
td.warp.reduce(i, 0)  # int64 cannot be called
"""
CASES = [line.split("  # ") for line in REFUSALS.strip().splitlines()]


def refusal(kernel, *args):
    with pytest.raises(td.CompileError) as caught:
        kernel[1, 1](*args)
    return caught.value


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("code, message", CASES, ids=[code for code, _ in CASES])
def test_refusal(code, message):
    kernel = kernel_of("a, r, cell", "i = td.grid(1)\n" + code.replace("¶", "\n"), settings={})
    error = refusal(kernel, np.zeros(4, np.float32), np.zeros(1, "u1,f8"), np.array(1))
    assert message in error.message
    assert (error.span.line, error.span.text.strip()) == (3, code.split("¶")[0])


@pytest.mark.parametrize(
    "code, hint",
    [
        ("np.zeros(3)", "use td.local.array"),
        ("np.ones_like(3)", "use td.local.array"),
        ("np.dot(1, 2)", ""),
        ("np.random.rand()", "thread_rng"),
        ("random.random()", "thread_rng"),
        ("cached(1)", "call the plain function"),
        ("td.threadidx.x", "did you mean `threadIdx`?"),
        ("(lambda: 1)[1, 1]()", "a kernel cannot launch"),
        ("cuda.grid(1)", "import treadle as cuda"),
    ],
)
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_hint(code, hint):
    names = {"random": random, "cached": cache(lambda x: x), "cuda": ModuleType("numba.cuda")}
    found = refusal(kernel_of("", code, **names)).hint
    assert hint in found if hint else found is None


@pytest.mark.parametrize(
    "code, message",
    [
        ("Ranked(1, 2)", "Ranked redefines `__lt__`"),
        ("print(ranked)", "Ranked redefines `__lt__`"),
        ("Hiding(1, 2)", "Hiding redefines `x`"),
        ("Pair(1, 2)._replace(x=3)", "only the fields of a named tuple Pair(x, y), not `_replace`"),
        ("Pair(1, 2) if td.grid(1) else Twin(1, 2)", "and a named tuple Twin(x, y) on another"),
    ],
)
def test_a_named_tuple_is_only_its_fields(code, message):
    names = {name: collections.namedtuple(name, "x y") for name in ("Pair", "Twin")}
    names["Ranked"] = type("Ranked", (names["Pair"],), {"__lt__": lambda a, b: a.y < b.y})
    names["Hiding"] = type("Hiding", (names["Pair"],), {"x": 0})
    assert message in refusal(kernel_of("", code, ranked=names["Ranked"](1, 2), **names)).message


def test_an_error_shows_the_chain_of_calls():
    names = define("""
        def inner(a, i):
            return "é" and a[i / 2]

        def outer(a):
            return td.warp.reduce(0, lambda x, y: inner(a, x))

        @td.jit
        def kernel(a):
            a[0] = outer(a)
    """)
    error = refusal(names["kernel"], np.zeros(1))
    assert str(error).replace(error.span.file, "cell").splitlines() == [
        "an index must be an integer, not float",
        '  File "cell", line 2, in inner',
        '    return "é" and a[i / 2]',
        "                   ^^^^^^^^",
        '  called from File "cell", line 5, in <lambda>',
        "    return td.warp.reduce(0, lambda x, y: inner(a, x))",
        '  called from File "cell", line 5, in outer',
        "    return td.warp.reduce(0, lambda x, y: inner(a, x))",
        '  called from File "cell", line 9, in kernel',
        "    a[0] = outer(a)",
        "hint: use // instead of /, or int()",
    ]


def test_recursion():
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    error = refusal(kernel_of("n", "f(n)", f=factorial), 3)
    assert (error.message, error.span.function) == (
        "factorial() is over 64 calls deep",
        "factorial",
    )


def test_a_kernel_that_inlining_makes_huge(monkeypatch):
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    monkeypatch.setattr("treadle.compiler.frontend.context.MAX_NODES", 2000)
    assert "over 2,000 expressions" in refusal(kernel_of("", "f(40)", f=fibonacci)).message


def test_a_named_tuple_with_a_constructor_of_its_own():
    class Doubled(collections.namedtuple("Doubled", "x")):
        def __new__(cls, x):
            return super().__new__(cls, 2 * x)

    assert "has a constructor" in refusal(kernel_of("", "Doubled(1)", Doubled=Doubled)).message


def test_a_list_that_holds_itself():
    endless = []
    endless.append(endless)
    assert "nested over 256 levels" in refusal(kernel_of("", "endless", endless=endless)).message
