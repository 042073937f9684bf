"""Executors: eager NumPy or CuPy, and generated kernels for the CPU and for CUDA."""
