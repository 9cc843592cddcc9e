"""`treadle.compute` beside its peers on the CPU. `benchmarks.gpu` runs the same cases."""
