from tests.kernel.conftest import load, python, write  # noqa: F401
