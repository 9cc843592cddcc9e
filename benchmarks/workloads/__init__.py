"""Everyday work on arrays: the rows of CUDA.jl's benchmarks, and the array functions' targets."""
