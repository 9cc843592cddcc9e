"""Turns a file of `benchmarks.kernels` into calls that can be checked and timed."""

import mmap

import numpy as np

import treadle as td
from benchmarks import kernels, peers
from benchmarks.peers import cl


class Workload:
    """One kernel's data. All contestants work in the very same memory."""

    def __init__(self, name):
        self.name = name
        self.module = kernels.load(name)
        self.case = self.module.case(np.random.default_rng(0))
        self.inputs = [page_aligned(x) if np.ndim(x) else x for x in self.case.inputs]
        self.outputs = [page_aligned(x) for x in self.case.outputs]
        self.args = (*self.inputs, *self.outputs)

    def treadle(self, **options):
        kernel = td.jit(fastmath=True, **options)(self.module.kernel)
        grid, block, args = self.case.grid, self.case.block, self.args
        return self._checked("treadle", lambda: kernel[grid, block](*args))

    def numba(self):
        if peers.numba is None:
            return None
        loop, args = peers.compile_loop(self.module.loop), self.args
        return self._checked("Numba", lambda: loop(*args))

    def intel(self):
        context = peers.intel_context()
        return context and self.opencl(context, "Intel")

    def opencl(self, context, contestant):
        queue = cl.CommandQueue(context)
        program = cl.Program(context, self.module.OPENCL).build("-cl-fast-relaxed-math")
        [kernel] = program.all_kernels()
        # A CPU runtime uses aligned host memory in place, and another keeps a copy.
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        args = [cl.Buffer(context, flags, hostbuf=x) if np.ndim(x) else x for x in self.args]
        kernel.set_args(*args, *map(np.int32, self.case.sizes))
        block = np.atleast_1d(self.case.block).tolist()
        threads = np.multiply(self.case.grid, block).tolist()

        def run(keep_alive=args):
            cl.enqueue_nd_range_kernel(queue, kernel, threads, block)
            queue.finish()

        def run_and_read():
            pairs = list(zip(args[len(self.inputs) :], self.outputs, strict=True))
            for buffer, output in pairs:
                cl.enqueue_copy(queue, buffer, output.copy())
            run()
            for buffer, output in pairs:
                cl.enqueue_copy(queue, output, buffer)

        self._checked(contestant, run_and_read)
        return run

    def _checked(self, contestant, run):
        for output, initial in zip(self.outputs, self.case.outputs, strict=True):
            output[...] = initial
        run()
        self.case.check(self.outputs, f"{self.name} by {contestant}")
        return run


def page_aligned(array):
    """A copy of `array` that starts on a page."""
    memory = np.empty(array.nbytes + mmap.PAGESIZE, np.uint8)
    start = -memory.ctypes.data % mmap.PAGESIZE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
