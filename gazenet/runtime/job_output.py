"""A job's output: the resolved config, TensorBoard events, `metrics.json` and `report.html`."""

import copy
import json
import logging
import platform
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import yaml

from gazenet.data.dataset import Dataset
from gazenet.files import FORMAT_VERSION, compute_digest, write_text
from gazenet.report.page import Report, format_text_table
from gazenet.report.training import add_training_histories, tabulate_candidates
from gazenet.runtime.device import describe_device
from gazenet.runtime.manifest import METRICS_NAME
from gazenet.runtime.output_directory import OutputDirectory
from gazenet.runtime.row_settings import EXECUTION_KEYS, get_config_row_name, get_row_settings
from gazenet.runtime.summary_writer import LOG_DIRECTORY_NAME, JobSummaryWriter, create_run_name

log = logging.getLogger("gazenet")
_MAX_SKIP_WARNINGS = 20


def serialize_config(config: Any) -> dict[str, Any]:
    """Convert a config dataclass to JSON types."""
    return json.loads(json.dumps(asdict(config), default=str))


class JobOutput:
    """Collects a job's results, which replace those in the output directory when the job finishes.

    `title`, `config` and `input_digest` identify the job.

    Args:
        output_directory: The value of `--out`. It is locked until the job ends.
        title: The title of the report, and `job` in `metrics.json`.
        config: The job's config dataclass.
        device: The device that the report names.
        input_digest: A digest of the input data.
        artifact_names: Names or glob patterns of the files that the job may write, besides the standard ones.
        quiet: Whether to omit the table of results from standard output.

    Attributes:
        metadata: Entries of `metrics.json` that describe the run.
        report: The page that becomes `report.html`.
        summary_writer: The job's own TensorBoard run, which also receives the report's images.

    Raises:
        InputError: If the directory is locked, or the job would replace files that it may not.
    """

    def __init__(
        self,
        output_directory: Path,
        title: str,
        config: Any,
        device: torch.device,
        input_digest: str = "",
        artifact_names: Sequence[str] = (),
        quiet: bool = False,
    ) -> None:
        self.config = serialize_config(config)
        self.quiet = quiet
        self._row_writers: dict[str, JobSummaryWriter] = {}
        self._run_names: dict[str, str] = {}
        self._start_time = time.perf_counter()
        self.metadata: dict[str, Any] = {
            "format": FORMAT_VERSION,
            "job": title,
            "inputs": input_digest,
            "device": describe_device(device),
            "versions": {"python": platform.python_version()}
            | {name: version(name) for name in ("gazenet", "torch", "av")},
        }
        self.directory = OutputDirectory(output_directory)
        try:
            self._begin_job(artifact_names)
            self.summary_writer = JobSummaryWriter(self.directory)
        except BaseException:
            self.directory.close()
            raise
        self.report = Report(title, self.summary_writer)

    @property
    def staging_path(self) -> Path:
        """The staging directory: `commit_results` moves what is written here into the output directory."""
        return self.directory.staging_path

    def stage_file(self, name: str) -> Path:
        """Return the path to write, so that `commit_results` installs it as `name`."""
        return self.directory.stage_file(name)

    def get_row_writer(self, row_name: str, is_baseline: bool = False) -> JobSummaryWriter:
        """Return the TensorBoard run of a result row, which gets its settings and its final metrics.

        The report and `metrics.json` show the writer's `history`.

        Args:
            row_name: The row's name.
            is_baseline: Whether the row is a reference that the config does not describe.

        Returns:
            A run in its own subdirectory for a row of `rows` and for a baseline, and else `summary_writer`.
        """
        if row_name not in self._row_writers:
            if is_baseline or self.config.get("rows"):
                writer = JobSummaryWriter(self.directory, self._get_run_name(row_name))
            else:
                writer = self.summary_writer
            settings = {} if is_baseline else get_row_settings(self.config, row_name)
            writer.add_settings({"row": row_name} | settings)
            self._row_writers[row_name] = writer
        return self._row_writers[row_name]

    def _get_run_name(self, row_name: str) -> str:
        if row_name not in self._run_names:
            self._run_names[row_name] = create_run_name(row_name, self._run_names.values())
        return self._run_names[row_name]

    def _format_config(self) -> str:
        return yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True)

    def _begin_job(self, artifact_names: Sequence[str]) -> None:
        """Register the job with the output directory, and check each file name before any computation."""
        directory = self.directory
        title = self.metadata["job"]
        result_config = {
            key: copy.deepcopy(value) for key, value in self.config.items() if key not in EXECUTION_KEYS
        }
        epochs = result_config.get("network", {}).pop("epochs", 0)
        epochs = result_config.get("trainer", {}).pop("max_epochs", epochs)
        digest = compute_digest(title, self.metadata["inputs"], result_config)
        directory.begin_job(digest, epochs, self.config["overwrite"])
        names = ["config.yaml", "report.html", METRICS_NAME, *artifact_names]
        for pattern in artifact_names:
            names += [path.relative_to(directory.path).as_posix() for path in directory.path.glob(pattern)]
        for row_name in self.config.get("rows", {}):
            names.append(f"{LOG_DIRECTORY_NAME}/{self._get_run_name(row_name)}/events")
        directory.check_names(names)
        if not directory.has_results():  # so that an interrupted job can be resumed with --config
            write_text(directory.add_work_file("config.yaml"), self._format_config())

    def add_warning(self, text: str) -> None:
        """Log `text`, and include it in the report and in `metrics.json`."""
        log.warning("%s", text)
        self.metadata.setdefault("warnings", []).append(text)

    def record_skipped_inputs(self, dataset: Dataset) -> None:
        """Report the files and fixations that were skipped when `dataset` was read."""
        self.metadata["skipped"] = dataset.skipped
        for problem in dataset.skipped[:_MAX_SKIP_WARNINGS]:
            self.add_warning(f"Skipped {problem}")
        if len(dataset.skipped) > _MAX_SKIP_WARNINGS:
            self.add_warning(f"Skipped {len(dataset.skipped)} files in all; metrics.json lists them.")
        if dataset.dropped_gaze:
            self.metadata["dropped_fixations"] = dataset.dropped_gaze
            reasons = ", ".join(f"{count} {reason}" for reason, count in dataset.dropped_gaze.items())
            self.add_warning(f"Fixations dropped: {reasons}.")

    def commit_results(self, rows: Sequence[Mapping[str, Any]], **details: Any) -> None:
        """Write the standard files, install all staged files and release the output directory.

        Args:
            rows: The table of results. Each row has a "name", and its floats are also logged to TensorBoard.
            **details: Further JSON-serializable entries of `metrics.json`.
        """
        self._log_final_metrics(rows)
        histories = {
            name: summary
            for name, writer in self._row_writers.items()
            if (summary := writer.history.summarize_curves())
        }
        add_training_histories(self.report, histories)
        if histories:
            details["training"] = [{"row": name, **summary} for name, summary in histories.items()]
        self.metadata["seconds"] = round(time.perf_counter() - self._start_time, 1)
        self.report.add_heading("About this run")
        for text in self.metadata.get("warnings", []):
            self.report.add_warning(text)
        versions = ", ".join(f"{name} {number}" for name, number in self.metadata["versions"].items())
        self.report.add_text(f"{self.metadata['seconds']} s on {self.metadata['device']}; {versions}.")
        self.report.add_listing("Resolved config", self._format_config())
        for writer in {self.summary_writer, *self._row_writers.values()}:
            writer.close()
        write_text(self.stage_file("config.yaml"), self._format_config())
        write_text(self.stage_file("report.html"), self.report.render_html())
        results = {"rows": rows, **details, **self.metadata}
        write_text(self.stage_file(METRICS_NAME), json.dumps(results, indent=1, allow_nan=False))
        self.directory.commit_files()
        if not self.quiet:
            for name, summary in histories.items():
                if "tune" in summary:
                    print(f"tune of {name}:\n{format_text_table(tabulate_candidates(summary['tune']))}\n")
            print(f"{format_text_table(rows)}\nReport: {self.directory.path / 'report.html'}")

    def _log_final_metrics(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Log each float as `final/[<dataset>/]<metric>` in its row's run, or else as `<metric>/<row>`."""
        for row in rows:
            writer = self._row_writers.get(get_config_row_name(row))
            prefix = f"final/{row['dataset']}" if "dataset" in row else "final"
            for metric, value in row.items():
                if not isinstance(value, float):
                    continue
                if writer:
                    writer.add_scalar(f"{prefix}/{metric}", value)
                else:
                    self.summary_writer.add_scalar(f"{metric}/{row['name']}", value)
