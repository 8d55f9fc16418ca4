"""This package writes OpenCL C: loaders, epilogues, tile functions and the kernels that call them."""
