"""Triton twins. Each has the name and the arguments of the operator that it stands in for."""
