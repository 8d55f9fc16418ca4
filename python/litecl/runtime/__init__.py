"""Finds devices, and builds, caches and runs plans. The only package that uses PyOpenCL."""
