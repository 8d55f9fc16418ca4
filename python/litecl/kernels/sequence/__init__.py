"""These kernels compute scans, merges and segment reductions."""
