"""Tables, figures and overlays of results. This package does not depend on any model."""
