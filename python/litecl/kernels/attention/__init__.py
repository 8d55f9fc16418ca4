"""This kernel computes fused attention."""
