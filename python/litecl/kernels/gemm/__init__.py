"""These kernels compute convolutions and matrix products."""
