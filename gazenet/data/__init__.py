"""Readers and writers of videos, images, tables, datasets and gaze data."""
