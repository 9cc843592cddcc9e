"""Turns a case into calls on the CPU that can be checked and timed."""

from benchmarks import peers
from benchmarks.algorithms.cases import CASES
from benchmarks.contestants import page_aligned

METHODS = {"treadle": "treadle", "NumPy": "numpy", "PyTorch": "torch", "Numba": "numba"}


class Workload:
    """One case's data. All contestants work in the very same memory."""

    def __init__(self, name, n):
        self.case = case = CASES[name](n)
        case.inputs = [page_aligned(x) for x in case.inputs]
        self.outputs = [page_aligned(x) for x in case.blank_outputs()]
        self.arrays = [*case.inputs, *self.outputs]
        self.input_bytes = sum(x.nbytes for x in case.inputs)

    def checked(self, contestant):
        """A contestant's call, which has given the right result. None if there is none."""
        method = getattr(self.case, METHODS[contestant])
        if method is None or not is_installed(contestant):
            return None
        for output, blank in zip(self.outputs, self.case.blank_outputs(), strict=True):
            output[:] = blank
        if contestant == "PyTorch":
            run = method(peers.torch(), *map(peers.torch().from_numpy, self.arrays))
        else:
            run = method(*self.arrays)
        self.case.check(self.case.results(run, self.outputs), contestant)
        return run


def is_installed(contestant):
    if contestant == "PyTorch":
        return peers.torch() is not None
    return contestant != "Numba" or peers.numba is not None
