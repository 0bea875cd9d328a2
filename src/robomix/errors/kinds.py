"""The one table of kinds, which warnings, `robomix check` and an entry's `accept` share.

docs/check.md says what each kind means.
"""

from typing import NamedTuple


class Kind(NamedTuple):
    # Whether `robomix check` reports it.
    is_checked: bool
    # Whether an entry's `accept` may name it. That never silences an error of the same kind.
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

# The other warnings and notes of `robomix check`. Those about videos can be errors too.
_FINDINGS = (
    "constant",
    "nearly_constant",
    "outlier",
    "idle",
    "frame_gaps",
    "timestamp_gap",
    "timestamp_order",
    "wrong_fps",
    "unused_fps",
    "duplicate",
    "gripper_polarity",
    "head_ranges",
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
    "inferred_columns",
    "non_colour_camera",
    "no_videos",
    "missing_video",
    "short_video",
    "long_video",
    "suspect_pointers",
    "videos_unchecked",
)

# Only about the tokenizer, so they do not concern a policy without tokens.
TOKEN_WARNINGS = (
    "coarse_tokens",
    "token_limit",
    "cut_tokens",
    "clipped_tokens",
    "repaired_tokens",
    "small_vocabulary",
    "wide_alphabet",
)

KINDS = {
    **dict.fromkeys(_ERRORS, Kind(is_checked=True, is_acceptable=False)),
    **dict.fromkeys(_METADATA, Kind(is_checked=True, is_acceptable=True, topic="metadata")),
    **dict.fromkeys(_FINDINGS, Kind(is_checked=True, is_acceptable=True)),
    **dict.fromkeys(TOKEN_WARNINGS, Kind(is_checked=False, is_acceptable=False)),
}
