"""This kernel writes a tensor that is made of views and element-wise operations alone."""
