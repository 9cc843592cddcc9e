"""NVIDIA GPUs, through the driver and NVRTC."""
