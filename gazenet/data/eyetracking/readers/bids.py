"""BIDS eye tracking: one headerless `_physio.tsv.gz` per eye, described by JSON sidecars.

`_physioevents.tsv.gz` holds the tracker's events and messages, `_events.tsv` the stimuli, and `_events.json` the
screen.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gazenet.data.eyetracking.export_file import ExportFile, Reader, read_json_object
from gazenet.data.eyetracking.recording import (
    Message,
    Recording,
    Samples,
    locate_fixations,
    mask_blinks,
    mask_intervals,
    merge_eye_events,
    merge_eye_samples,
    sort_events,
)
from gazenet.data.eyetracking.screen import ORIGINS, CoordinateSystem, Screen
from gazenet.data.eyetracking.time_units import (
    SECONDS_PER_UNIT,
    infer_duration_unit,
    infer_sample_unit,
    parse_time_unit,
)
from gazenet.data.tables import Table, parse_table, read_table
from gazenet.errors import InputError

_FILE_NAME = re.compile(
    r"(?P<run>.+?)(?P<recording>_recording-[^_]+)?_(?P<suffix>physio|eyetrack)\.tsv(\.gz)?"
)
_MAX_DISTANCE_METERS = 10  # drafts of the standard gave centimeters


def list_eye_files(path: Path) -> list[Path]:
    """Return the eye-tracking files of the run that `path` belongs to, or only `path` if it is not one."""
    if not (match := _FILE_NAME.fullmatch(path.name)) or not path.is_file() or not _is_eye_file(path):
        return [path]
    siblings = ((sibling, _FILE_NAME.fullmatch(sibling.name)) for sibling in sorted(path.parent.iterdir()))
    return [
        sibling
        for sibling, other in siblings
        if other and other["run"] == match["run"] and _is_eye_file(sibling)
    ]


class BidsReader(Reader):
    name = "BIDS"

    @classmethod
    def matches_signature(cls, file: ExportFile) -> bool:
        return bool(_FILE_NAME.fullmatch(file.path.name))

    def read_recordings(self) -> list[Recording]:
        """Return one recording per row of `_events.tsv` that names a stimulus, or else the whole run."""
        if not _is_eye_file(self.path):
            raise InputError(f"{self.path}: no JSON sidecar with the Columns x_coordinate and y_coordinate")
        paths = {}
        for path in list_eye_files(self.path):
            eye = str(_read_metadata(path).get("RecordedEye")).lower()
            paths[eye if eye in ("left", "right") else ""] = path
        eyes = [self._read_eye(paths[eye]) for eye in self.select_eyes(list(paths))]
        events = [eye.events for eye in eyes if eye.events is not None]
        recording = replace(
            eyes[0],
            source=self.path,
            samples=merge_eye_samples([eye.samples for eye in eyes]),
            events=merge_eye_events(events) if events else None,
        )
        return self._split_trials(recording) or [recording]

    def _read_eye(self, path: Path) -> Recording:
        metadata = _read_metadata(path)
        table = _read_headerless_table(path, metadata)
        if not len(table):
            raise InputError(f"{path}: contains no samples")
        time, unit = self._read_times(table, metadata)
        presentation = _get_object(_read_metadata(path, "events"), "StimulusPresentation") | _get_object(
            metadata, "StimulusPresentation"
        )
        coordinates = self._parse_coordinates(metadata, presentation)
        xy = np.c_[table.parse_numbers("x_coordinate"), table.parse_numbers("y_coordinate")]
        samples = Samples(time, mask_blinks(xy, self.config.has_centered_origin))
        events, messages = _read_tracker_events(path, samples, unit)
        start_time = _get_start_time(metadata, time[0], unit)
        distances = _get_numbers(presentation, "ScreenDistance")[-1:]
        subject = re.match(r"sub-([^_]+)", path.name)
        return Recording(
            path,
            samples,
            events,
            time[0] - start_time if 0 <= -start_time <= time[-1] - time[0] else time[0],
            unit,
            subject=subject[1] if subject else "",
            messages=messages,
            coordinates=coordinates,
            screen=Screen.from_numbers(
                _get_numbers(presentation, "ScreenResolution"),
                _get_numbers(presentation, "ScreenSize"),
                [distance / 100 if distance > _MAX_DISTANCE_METERS else distance for distance in distances],
                unit_cm=100,
            ),
        )

    def _read_times(self, table: Table, metadata: dict[str, Any]) -> tuple[np.ndarray, str]:
        name = next((name for name in table.columns if re.fullmatch(r"(eye_)?time(stamp)?", name)), None)
        if name is None:
            rates = _get_numbers(metadata, "SamplingFrequency")
            if not rates or rates[0] <= 0:
                raise InputError(f"{table.path}: has neither a timestamp column nor a SamplingFrequency")
            return np.arange(len(table)) / rates[0], "s"
        time = table.parse_numbers(name)
        if len(rows := np.flatnonzero(~(np.diff(time, prepend=-np.inf) >= 0))):
            raise InputError(f"{table.format_location(rows[0])}: {name} must be numeric and non-decreasing")
        stated_unit = parse_time_unit(str(_get_object(metadata, name).get("Units")))
        unit = infer_sample_unit(f"{table.path}: {name}", time, stated_unit, self.config.time_unit)
        return time * SECONDS_PER_UNIT[unit], unit

    def _parse_coordinates(self, metadata: dict[str, Any], presentation: dict[str, Any]) -> CoordinateSystem:
        system = metadata.get("SampleCoordinateSystem", "gaze-on-screen")
        unit = _get_object(metadata, "x_coordinate").get("Units") or metadata.get(
            "SampleCoordinateUnits", "pixel"
        )
        if system != "gaze-on-screen" or not re.fullmatch(r"px|pix(els?)?|n/a|norm.*", str(unit).lower()):
            raise InputError(
                f"{self.path}: positions must be gaze-on-screen in pixels; got {system} in {unit}"
            )
        coordinates = CoordinateSystem(is_normalized=str(unit).lower().startswith("norm"))
        origin = str(presentation.get("ScreenOrigin") or metadata.get("EnvironmentCoordinates") or "").lower()
        if not origin:
            return replace(coordinates, origin=None)
        if re.search("top|upper|bottom|lower", origin) and "left" in origin:
            position, is_y_up = ORIGINS["top_left" if re.search("top|upper", origin) else "bottom_left"]
            return replace(coordinates, origin=position, is_y_up=is_y_up)
        if re.search("left|right|top|bottom", origin) or "center" not in origin:
            raise InputError(
                f"{self.path}: ScreenOrigin must be top left, bottom left or the center; got {origin}"
            )
        if not self.config.has_centered_origin:
            raise InputError(
                f"{self.path}: the origin is the screen's center, and BIDS does not state the direction of y. "
                "Set --origin center_y_up or --origin center_y_down."
            )
        return replace(coordinates, origin=None)

    def _split_trials(self, recording: Recording) -> list[Recording]:
        path = _get_sibling_path(self.path, "events.tsv", has_recording=False)
        if not path.is_file():
            return []
        table = read_table(path, ["onset"])
        start_time = _get_start_time(
            _read_metadata(self.path), recording.samples.time[0], recording.time_unit
        )
        onsets = table.parse_numbers("onset") + recording.samples.time[0] - start_time
        ends = onsets + table.parse_numbers("duration")
        rows = [
            row
            for row, name in enumerate(table.get_strings("stim_file"))
            if name not in ("", "n/a") and np.isfinite(onsets[row])
        ]
        if not rows:
            messages = map(Message, onsets, table.get_strings("trial_type"))
            return [
                replace(
                    recording,
                    messages=[
                        *recording.messages,
                        *(message for message in messages if np.isfinite(message.time)),
                    ],
                )
            ]
        if onsets[rows].min() > recording.samples.time[-1]:
            raise InputError(
                f"{path}: every onset follows the last sample; check StartTime and the onsets' clock"
            )
        names = table.get_strings("stim_file")
        next_onsets = [*onsets[rows[1:]], np.inf]
        return [
            replace(
                recording.crop_interval(onsets[row], ends[row] if ends[row] > onsets[row] else next_onset),
                start=onsets[row],
                trial=str(number),
                stimulus=names[row],
            )
            for number, (row, next_onset) in enumerate(zip(rows, next_onsets, strict=True), 1)
        ]


def _read_tracker_events(path: Path, samples: Samples, unit: str) -> tuple[np.ndarray | None, list[Message]]:
    """Read the fixations and messages of one eye, and invalidate its samples during blinks."""
    events_path = _get_sibling_path(path, "physioevents.tsv.gz")
    if not events_path.is_file():
        return None, []
    metadata = _read_metadata(path, "physioevents")
    table = _read_headerless_table(events_path, metadata)
    onsets = table.parse_numbers("onset")
    if metadata.get("OnsetSource", metadata.get("ForeignIndexColumn")) in (None, "n/a"):
        onsets = np.interp(onsets - 1, np.arange(len(samples.time)), samples.time)  # row numbers
    else:
        onsets = onsets * SECONDS_PER_UNIT[unit]
    messages = [
        Message(time, text)
        for time, text in zip(onsets, table.get_strings("message"), strict=True)
        if text not in ("", "n/a") and np.isfinite(time)
    ]
    types = table.get_cells("trial_type").str.to_lowercase()
    durations = table.parse_numbers("duration")
    is_timed = np.isfinite(onsets + durations)
    is_fixation = (types == "fixation").to_numpy() & is_timed
    duration_unit = (
        infer_duration_unit(f"{events_path}: duration", durations[is_fixation], None, None)
        if is_fixation.any()
        else "s"
    )
    intervals = np.c_[onsets, onsets + durations * SECONDS_PER_UNIT[duration_unit]]
    mask_intervals(samples, intervals[(types == "blink").to_numpy() & is_timed])
    return sort_events(
        locate_fixations(intervals[is_fixation], samples)
    ) if is_fixation.any() else None, messages


def _get_start_time(metadata: dict[str, Any], first_time: float, unit: str) -> float:
    """Return `StartTime` in seconds, or 0 if it is the first timestamp in `unit`, which eye2bids writes there."""
    start_time = next(iter(_get_numbers(metadata, "StartTime")), 0)
    is_timestamp = (
        unit != "s" and first_time > 1 and abs(start_time * SECONDS_PER_UNIT[unit] - first_time) < 0.1
    )
    return 0 if is_timestamp else start_time


def _get_sibling_path(path: Path, suffix: str, has_recording: bool = True) -> Path:
    stem = path.name.rpartition("_")[0]
    return path.with_name(f"{stem if has_recording else re.sub(r'_recording-[^_]+', '', stem)}_{suffix}")


def _is_eye_file(path: Path) -> bool:
    return "x_coordinate" in str(_read_metadata(path).get("Columns"))


def _read_metadata(path: Path, suffix: str | None = None) -> dict[str, Any]:
    """Merge the sidecars that apply to `path`, from the root of its dataset down to its own directory."""
    *entities, own_suffix = path.name.partition(".")[0].split("_")
    parents = list(path.absolute().parents)[:4]  # data type, session, subject and root
    root_index = next(
        (index for index, parent in enumerate(parents) if (parent / "dataset_description.json").exists()), 0
    )
    metadata: dict[str, Any] = {}
    for directory in reversed(parents[: root_index + 1]):
        for sidecar in sorted(
            directory.glob(f"*{suffix or own_suffix}.json"), key=lambda file: len(file.name)
        ):
            *sidecar_entities, sidecar_suffix = sidecar.stem.split("_")
            if sidecar_suffix == (suffix or own_suffix) and set(sidecar_entities) <= set(entities):
                metadata |= read_json_object(sidecar)
    return metadata


def _read_headerless_table(path: Path, metadata: dict[str, Any]) -> Table:
    columns = metadata.get("Columns")
    if not isinstance(columns, list) or len(columns) < 2:
        raise InputError(f"{path}: its JSON sidecar must list the Columns; got {columns!r}")
    header = "\t".join(map(str, columns))
    text = ExportFile(path).text.removeprefix(f"{header}\n")
    table = parse_table(
        path, f"{header}\n{text}", lambda names: [] if len(names) == len(columns) else ["Columns"]
    )
    return replace(table, line_numbers=table.line_numbers - 1)


def _get_object(metadata: dict[str, Any], key: str) -> dict[str, Any]:
    value = metadata.get(key)
    return value if isinstance(value, dict) else {}


def _get_numbers(metadata: dict[str, Any], key: str) -> list[float]:
    """Return the number or numbers under `key`. BIDS writes "n/a" for an unknown value."""
    value = metadata.get(key)
    return [
        number
        for number in (value if isinstance(value, list) else [value])
        if isinstance(number, int | float)
    ]
