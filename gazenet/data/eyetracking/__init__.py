"""Readers of eye-tracker exports."""
