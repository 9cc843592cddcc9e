"""treadle on OpenCL, beside PyOpenCL on the same runtime."""
