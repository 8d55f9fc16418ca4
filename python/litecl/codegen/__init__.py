"""Writes OpenCL C: accessors, store hooks, kernel bodies and the launches around them."""
