"""This package reads a host's subgraph, and imports its TFLite operators into the IR."""
