"""Each folder holds a family of kernels: their variants, and the templates of their OpenCL C."""
