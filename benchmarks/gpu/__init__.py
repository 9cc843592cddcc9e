"""treadle beside CUDA C++, CUB and the libraries for Python. Run `python -m benchmarks.gpu`.

Everything runs on the first GPU that CUDA shows, in its default stream.
"""
