"""What a kernel may say, a file for each topic. Importing a file declares its builtins."""

from treadle.lang import bits, compound, math, operators, python, views, whole_arrays  # noqa: F401
