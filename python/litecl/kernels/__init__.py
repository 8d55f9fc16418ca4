"""A module for each family of kernels, with its template beside it."""
