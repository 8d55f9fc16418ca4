"""What is known about devices, as plain data. Nothing here calls OpenCL."""
