"""Encoding of local descriptors as one vector per item."""
