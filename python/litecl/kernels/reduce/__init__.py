"""These kernels compute reductions, normalisations and softmax."""
