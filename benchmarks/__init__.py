"""treadle beside its peers: `python -m benchmarks` on the CPU, `benchmarks.gpu` on a GPU."""
