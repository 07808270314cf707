"""Speed measurements: each step beside its peer."""
