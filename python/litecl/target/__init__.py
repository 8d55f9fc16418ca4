"""This package describes devices as plain data: their facts, preferences and quirks. It calls no OpenCL."""
