"""Lifetimes in, places out."""
