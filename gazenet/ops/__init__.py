"""Reference implementations of the innermost tensor loops. Their fused kernels are in `cpu` and `cuda`."""
