"""Interrupt a job at twenty random times, and check that its results equal those of an uninterrupted run.

The signal is SIGKILL, SIGTERM and SIGINT in turn.
Usage: python scripts/kill_and_resume.py DIRECTORY COMMAND [OPTION...]
"""

import json
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

SIGNAL_COUNT = 20
EXIT_STATUSES = {signal.SIGKILL: -9, signal.SIGTERM: 143, signal.SIGINT: 130}


def build_command(directory: Path) -> list[str]:
    options = [f"--out={directory}/out", f"--cache.folder={directory}/cache"]
    return [sys.executable, "-m", "gazenet", *sys.argv[2:], *options]


def run_to_completion(directory: Path) -> float:
    """Run the job, and return its duration in seconds."""
    start_time = time.perf_counter()
    subprocess.run(build_command(directory), check=True, capture_output=True)
    return time.perf_counter() - start_time


def run_and_signal(directory: Path, signal_number: signal.Signals, delay_seconds: float) -> None:
    command = build_command(directory)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        next(line for line in process.stderr if line.startswith(b"Data:"))  # the imports have finished
        with suppress(subprocess.TimeoutExpired):
            process.wait(delay_seconds)
        process.send_signal(signal_number)
    # While the interpreter shuts down after a finished job, the signal has its default action.
    assert process.returncode in (0, -signal_number, EXIT_STATUSES[signal_number]), process.returncode


def read_rows(directory: Path) -> object:
    return json.loads((directory / "out" / "metrics.json").read_text(encoding="utf-8"))["rows"]


def get_feature_inodes(directory: Path) -> dict[Path, int]:
    return {path: path.stat().st_ino for path in directory.glob("cache/features/[!.]*")}


if __name__ == "__main__":
    reference_directory, interrupted_directory = (
        Path(sys.argv[1], name) for name in ("reference", "interrupted")
    )
    # So that the signals spread over the whole job on a machine of any speed.
    max_delay_seconds = 3 * run_to_completion(reference_directory) / SIGNAL_COUNT
    generator = random.Random(0)
    inodes: dict[Path, int] = {}
    for signal_number in islice(cycle(EXIT_STATUSES), SIGNAL_COUNT):
        run_and_signal(interrupted_directory, signal_number, generator.uniform(0, max_delay_seconds))
        inodes = get_feature_inodes(interrupted_directory) | inodes
    seconds = run_to_completion(interrupted_directory)
    assert read_rows(interrupted_directory) == read_rows(reference_directory), "the results differ"
    assert inodes.items() <= get_feature_inodes(interrupted_directory).items(), "finished work was repeated"
    print(f"Same result; {len(inodes)} finished items reused; the last run took {seconds:.0f} s.")
