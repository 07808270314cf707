"""Typed configs. This package does not import torch, which keeps `--help` fast."""
