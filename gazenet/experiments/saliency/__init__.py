"""The `saliency` task."""
