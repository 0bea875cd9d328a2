"""The one table of kinds, which warnings, `robomix check` and an entry's `accept` share.

docs/check.md says what each kind means. A warning may also have a kind that is not listed here,
which then only groups its repeats.
"""

from typing import NamedTuple


class Kind(NamedTuple):
    # Whether `robomix check` reports it.
    is_checked: bool
    # Whether an entry's `accept` may name it. That silences its warning and overrules its refusal,
    # but never an error that keeps the data from being read.
    is_acceptable: bool
    # The warnings of all kinds with one topic share a line.
    topic: str | None = None


# What stops or spoils training.
_ERRORS = (
    "unusable_entry",
    "head_widths",
    "unusable_mixture",
    "missing_file",
    "unreadable_file",
    "repeated_frames",
    "malformed_rows",
    "not_finite",
    "too_large",
    "unknown_task",
    "unreadable_video",
    "unreadable_image",
    "image_count",
)

# The metadata disagrees with the rows, and reading works around that.
_METADATA = (
    "no_listing",
    "no_tasks",
    "unlisted",
    "duplicate_file",
    "stray_file",
    "renumbered",
    "no_episode_column",
    "empty_episode",
    "wrong_path",
    "wrong_length",
    "stale_totals",
    "row_order",
    "several_versions",
    "absent_in_mask",
)

# Notes on how an entry is read.
_COLUMNS = ("inferred_columns", "non_colour_camera", "unused_fps")

_FLAT_DIMENSIONS = ("constant", "nearly_constant")

# The other warnings and notes of `robomix check`. Those about videos can be errors too, and so
# can the mismatches within a head.
_FINDINGS = (
    "outlier",
    "idle",
    "frame_gaps",
    "timestamp_gap",
    "timestamp_order",
    "wrong_fps",
    "duplicate",
    "gripper_polarity",
    "head_ranges",
    "dimension_range",
    "dimension_order",
    "rotation_convention",
    "frame_rates",
    "action_form",
    "action_lag",
    "angle_wrap",
    "angle_unit",
    "joint_names",
    "camera_order",
    "robot_names",
    "blank_prompt",
    "blank_response",
    "unused_substitution",
    "other_prompt",
    "no_videos",
    "missing_video",
    "short_video",
    "long_video",
    "suspect_pointers",
    "videos_unchecked",
    "implausible_depth",
)

# Warnings and refusals about entries that are not findings of `robomix check`.
_MIXTURE = (
    "no_episodes",
    "episode_ids",
    "small_split",
    "shared_split",
    "separate_head",
    "repeated_dataset",
    "similar_heads",
    "unshared_groups",
    "absent_extra_column",
    "was_constant",
    "dropped_cameras",
    "no_groups",
)

_TOKENS_OF_AN_ENTRY = ("coarse_tokens", "token_limit", "clipped_tokens")

# Only about the tokenizer, so they do not concern a policy without tokens.
TOKEN_WARNINGS = (
    *_TOKENS_OF_AN_ENTRY,
    "cut_tokens",
    "repaired_tokens",
    "small_vocabulary",
    "wide_alphabet",
)

_FINDING = Kind(is_checked=True, is_acceptable=True)

KINDS = {
    **dict.fromkeys(_ERRORS, Kind(is_checked=True, is_acceptable=False)),
    **dict.fromkeys(_METADATA, _FINDING._replace(topic="metadata")),
    **dict.fromkeys(_COLUMNS, _FINDING._replace(topic="columns")),
    **dict.fromkeys(_FLAT_DIMENSIONS, _FINDING._replace(topic="flat dimensions")),
    **dict.fromkeys(_FINDINGS, _FINDING),
    **dict.fromkeys([*_MIXTURE, *_TOKENS_OF_AN_ENTRY], Kind(is_checked=False, is_acceptable=True)),
}
