"""This kernel computes a fused inverted bottleneck."""
