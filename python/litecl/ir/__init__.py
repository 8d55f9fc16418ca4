"""This package defines the IR: immutable tensors, each of which holds the operation that makes it."""
