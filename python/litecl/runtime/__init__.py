"""This package runs plans: it allocates device memory, launches kernels and transfers data."""
