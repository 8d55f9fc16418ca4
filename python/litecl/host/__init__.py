"""The delegate's life cycle: TFLite nodes in, a Graph out."""
