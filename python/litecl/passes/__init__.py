"""These passes rewrite or analyse the IR: they match patterns, choose precisions and fuse operations."""
