"""This package finds OpenCL drivers and devices, probes them and builds programs."""
