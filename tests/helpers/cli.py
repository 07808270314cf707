"""Running commands in the test's process, and reading their results."""

import csv
import json

import pytest

from gazenet.cli import main


def run_cli(*arguments):
    main([str(argument) for argument in arguments])


def assert_cli_error(message_pattern, *arguments):
    with pytest.raises(SystemExit, match=message_pattern):
        run_cli(*arguments)


def read_metrics(output_directory):
    return json.loads((output_directory / "metrics.json").read_text())


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
