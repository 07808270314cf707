"""Identification of the clips, the subject and the clip onsets of a recording."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gazenet.config.study import ImportGazeConfig
from gazenet.data.eyetracking.clip_finder import ClipFinder
from gazenet.data.eyetracking.messages import (
    END_WORD_PATTERN,
    STIMULUS_END_PATTERN,
    TRIAL_START_PATTERN,
    DisplayCommand,
    is_trial_metadata,
    parse_display_command,
)
from gazenet.data.eyetracking.recording import Recording
from gazenet.data.item import Item
from gazenet.errors import InputError

_SAME_DISPLAY_SECONDS = 0.1  # messages this close describe one screen


class Viewing(NamedTuple):
    """One subject's viewing of one clip."""

    recording: Recording  # cropped where another stimulus follows
    item: Item
    subject: str
    onset: float  # seconds; time of the clip's first frame on the tracker's clock
    onset_source: str
    is_named: bool  # whether the file's content names the clip


class _Mention(NamedTuple):
    """A message that names a stimulus, which may not be in the dataset."""

    time: float
    text: str
    item: Item | None
    command: DisplayCommand | None


def identify_viewings(
    recordings: list[Recording], clips: ClipFinder, config: ImportGazeConfig
) -> list[Viewing]:
    """Identify the viewings in one export from the options, then the file's content, then its name.

    Args:
        recordings: The export's trials. One trial may show several clips in turn.
        clips: Index of the dataset's clips.
        config: Import options.

    Returns:
        The viewings of the dataset's clips that have the `config.onset` message. If the content names the clip
        of some trials, the other trials are omitted.

    Raises:
        InputError: If the clip is ambiguous, an option names an unknown clip, or the file name does not match
            `config.pattern`.
    """
    viewings = [viewing for recording in recordings for viewing in _identify_trial(recording, clips, config)]
    return [viewing for viewing in viewings if viewing.is_named] or viewings


def _identify_trial(recording: Recording, clips: ClipFinder, config: ImportGazeConfig) -> list[Viewing]:
    parts = _parse_file_name(recording.source, config.pattern) if config.pattern else {}
    mentions = _list_mentions(recording, clips)
    displays = _select_displays(mentions, config.onset)
    named_items = list(dict.fromkeys(mention.item for mention in mentions if mention.item))
    if recording.stimulus:
        named_items = list(filter(None, [clips.find_by_name(recording.stimulus)]))
    subject = recording.default_subject or recording.source.stem
    if clip_name := config.clip or parts.get("clip"):
        if not (item := clips.find_by_name(clip_name)):
            raise InputError(f"{recording}: {clip_name!r} is not a clip of {config.data}")
        items = [item]
    elif len(named_items) > 1 and not {display.item for display in displays} >= set(named_items):
        trials = recording.split_at_messages(TRIAL_START_PATTERN)
        if len(trials) == 1:
            raise InputError(
                f"{recording}: one trial names several clips, {sorted(item.name for item in named_items)}. "
                "Select one with --clip and --onset."
            )
        return [viewing for trial in trials for viewing in _identify_trial(trial, clips, config)]
    elif recording.stimulus or mentions:
        items = named_items
    elif file_name_match := clips.find_in_file_name(recording.source):
        items, subject = [file_name_match[0]], file_name_match[1]
    else:
        item = clips.find_by_name(recording.source.absolute().parent.name)
        items = [item] if item else list(clips.items) if len(clips.items) == 1 else []
    subject = config.subject or parts.get("subject") or recording.subject or subject

    presentations = _list_presentations(items, named_items, displays)[: 1 if recording.stimulus else None]
    viewings = []
    for index, (item, display) in enumerate(presentations):
        if timing := _find_onset(recording, item, display, config.onset, is_shared=len(presentations) > 1):
            onset = timing[0] + config.delay_ms / 1000
            stop = _find_stop(recording, item, onset, mentions, displays, config.duration_ms)
            part = recording.crop_interval(onset if index else -np.inf, stop)
            if display and display.command and display.command.rectangle:
                part = replace(part, media=display.command.rectangle)
            viewings.append(Viewing(part, item, subject, onset, timing[1], item in named_items))
    return viewings


def _list_mentions(recording: Recording, clips: ClipFinder) -> list[_Mention]:
    find_by_name = cache(clips.find_by_name)  # a video has a message for each frame
    mentions = []
    for time, text in sorted(recording.messages):
        if clips.extension.search(text):
            command = parse_display_command(text, recording.screen)
            item = find_by_name(command.file_name) if command else clips.find_in_message(text)
            mentions.append(_Mention(time, text, item, command))
    return mentions


def _select_displays(mentions: list[_Mention], onset_text: str | None) -> list[_Mention]:
    """Return the mentions that mark a stimulus on the screen. Others may record its loading."""
    displays = [
        mention
        for mention in mentions
        if not (is_trial_metadata(mention.text) or END_WORD_PATTERN.match(mention.text))
    ]
    commanded_items = {display.item for display in displays if display.command and display.item}
    marked_items = {display.item for display in displays if onset_text and onset_text in display.text}
    return [
        display
        for display in displays
        if display.command
        or (display.item not in commanded_items and (not marked_items or str(onset_text) in display.text))
    ]


def _select_first_displays(displays: list[_Mention]) -> list[_Mention]:
    """Return the first message of each presentation of a stimulus."""
    first_displays = []
    previous = None
    for display in displays:
        if previous and previous.item and not display.item and not previous.item.is_still_image:
            continue  # an overlay on the video
        is_restart = bool(
            previous
            and previous.command
            and display.command
            and display.command.frame_index < previous.command.frame_index
        )
        if previous is None or display.item != previous.item or is_restart:
            first_displays.append(display)
        previous = display
    return first_displays


def _list_presentations(
    items: list[Item], named_items: list[Item], displays: list[_Mention]
) -> list[tuple[Item, _Mention | None]]:
    """Return each presentation of `items`, with its first display message if it has one."""
    first_displays = [display for display in _select_first_displays(displays) if display.item in items]
    if first_displays or not items:
        return [(display.item, display) for display in first_displays if display.item]
    # A clip that was renamed after the experiment still has the trial's only display command.
    commands = _select_first_displays([display for display in displays if display.command])
    is_renamed = len(commands) == 1 and items[0] not in named_items
    return [(items[0], commands[0] if is_renamed else None)]


def _find_onset(
    recording: Recording, item: Item, display: _Mention | None, onset_text: str | None, is_shared: bool
) -> tuple[float, str] | None:
    """Return the time of the clip's first frame and its source, or None if the `onset_text` message is missing."""
    if onset_text:
        times = [time for time, text in recording.messages if onset_text in text]
        if not times:
            return None
        onset = min(times, key=lambda time: abs(time - display.time)) if display and is_shared else min(times)
        return onset, f"message {onset_text!r}"
    if recording.displayed_frames and not item.is_still_image:
        # Each pair is an upper bound, because the frame appeared up to one frame interval earlier.
        get_frame_time = item.video_info.get_frame_time
        onset = min(time - get_frame_time(index) for time, index in recording.displayed_frames)
        return onset, "video frame indices"
    if display is None:
        return recording.start, "start of the trial"
    if item.is_still_image:  # scripts often announce an image before they start to record
        return max(display.time, recording.start), "message that names the image"
    frame_index = display.command.frame_index if display.command else 0
    return display.time - item.video_info.get_frame_time(frame_index), "message that names the clip"


def _find_stop(
    recording: Recording,
    item: Item,
    onset: float,
    mentions: list[_Mention],
    displays: list[_Mention],
    duration_ms: float | None,
) -> float:
    """Return when another stimulus replaced the clip, or infinity."""
    times = [
        display.time for display in displays if display.item != item and (display.item or item.is_still_image)
    ]
    if item.is_still_image:
        times += [time for time, text in recording.messages if STIMULUS_END_PATTERN.match(text)]
        times += [
            mention.time
            for mention in mentions
            if mention.item == item and END_WORD_PATTERN.match(mention.text)
        ]
    stop = min((time for time in times if time > onset + _SAME_DISPLAY_SECONDS), default=np.inf)
    return min(stop, onset + duration_ms / 1000) if duration_ms else stop


def _parse_file_name(file: Path, pattern: str) -> dict[str, str]:
    """Return the `{subject}` and `{clip}` fields of `pattern` in the path of `file`."""
    expression = re.escape(pattern).replace(r"\*", "[^/]*?")
    for part in ("subject", "clip"):
        expression = expression.replace(rf"\{{{part}\}}", f"(?P<{part}>[^/]+?)", 1)
    match = re.search(rf"/{expression}(\.\w+)?$", file.absolute().as_posix())
    if not match:
        raise InputError(f"{file}: the file name does not match --pattern {pattern}")
    return match.groupdict()
