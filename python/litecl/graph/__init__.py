"""The computation as immutable tensors, each holding the operation that makes it."""
