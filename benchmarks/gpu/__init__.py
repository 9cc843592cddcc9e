"""treadle beside CUDA C++, numba-cuda, cuda.core and CuPy. Run `python -m benchmarks.gpu`.

Everything runs on the first GPU that CUDA shows, in its default stream.
"""
