"""This kernel computes depthwise convolutions."""
