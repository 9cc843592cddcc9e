"""The IR of a kernel, for tests that look inside the compiler."""

from treadle import Device
from treadle.compiler import ir
from treadle.compiler.frontend.functions import Options
from treadle.compiler.passes import specialize
from treadle.kernel.variants import find_variant


def program_of(function, *args, block=(256, 1, 1), **options):
    variant, _ = find_variant(
        function, Options(**options), args, Device("cpu")._backend.default_queue
    )
    return specialize(variant.program, block, is_small=True)


def operations(program, op):
    return [value for value in ir.operations([program.root]) if value.op == op]


def constructs(program, kind):
    return [statement for statement in ir.walk([program.root]) if isinstance(statement, kind)]
