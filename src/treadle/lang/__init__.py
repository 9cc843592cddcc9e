"""What a kernel may say, a file for each topic. Importing a file declares its builtins."""

from treadle.compiler.frontend import builtin
from treadle.lang import bits, python, views  # noqa: F401

# Many kernels need none of these, and they are a tenth of the time to a first result.
builtin.undeclared += (
    f"{__name__}.{topic}" for topic in ("compound", "math", "operators", "whole_arrays")
)
