"""Fused Numba kernels. Each entry point has the name and the parameters of its reference implementation."""
