"""This package implements a TfLiteDelegate: it claims nodes, runs partitions and reports on them."""
