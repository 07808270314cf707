"""Evaluation protocols, with their results and reports."""
