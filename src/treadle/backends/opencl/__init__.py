"""The OpenCL back end, over PyOpenCL."""
