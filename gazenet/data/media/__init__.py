"""Decoding and encoding of videos and images."""
