"""The video back ends as test parameters."""

import importlib.util

import pytest

NO_DECORD = pytest.mark.skipif(not importlib.util.find_spec("decord"), reason="no decord wheel")
BACKENDS = ["pyav", pytest.param("decord", marks=NO_DECORD)]
