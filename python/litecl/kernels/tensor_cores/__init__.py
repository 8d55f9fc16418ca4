"""The kernels for NVIDIA's tensor cores share this code."""
