"""Locations that tests read."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
FORMAT_1 = REPOSITORY_ROOT / "tests" / "fixtures" / "format1"
