"""The kinds of finding, which warnings, `robomix check` and an entry's `accept` share.

`make docs` copies this table into the manual. A warning may also have a kind that is not listed
here, which then only serves to group its repeats.
"""

from typing import Literal, NamedTuple


class Kind(NamedTuple):
    # What `robomix check` can report it as. This is empty if only other commands report it.
    severities: tuple[Literal["error", "warning", "note"], ...]
    meaning: str
    fix: str
    # Whether an entry's `accept` may name it. That silences its warning and overrules its refusal,
    # but never an error that keeps the data from being read.
    is_acceptable: bool = True
    # The warnings of all kinds with the same topic are printed as one line.
    topic: str | None = None

    @property
    def is_checked(self) -> bool:
        """Whether `robomix check` reports it."""
        return bool(self.severities)


_RESTORE_OR_EXCLUDE = "Restore the data, or exclude the episodes."
_ROWS_ARE_USED = "None is needed. The rows are used."

KINDS = {
    "unusable_entry": Kind(
        ("error",),
        "The entry cannot be opened or streamed: a wrong root or id, unreadable metadata, "
        "ambiguous columns, numbers mapped as text, invalid `image_transforms`, or over 100 "
        "cameras.",
        "Correct the entry as the message says, or remove it.",
        is_acceptable=False,
    ),
    "head_widths": Kind(
        ("error",),
        "The entry's widths or delta actions differ from those of most of its normalization head.",
        "Select the same dimensions, or give the entry a different `control_mode`.",
        is_acceptable=False,
    ),
    "unusable_mixture": Kind(
        ("error",),
        "Nothing is left to train on.",
        "Fix the other errors, or add data.",
        is_acceptable=False,
    ),
    "missing_file": Kind(
        ("error",),
        "A parquet file is missing.",
        _RESTORE_OR_EXCLUDE,
        is_acceptable=False,
    ),
    "unreadable_file": Kind(
        ("error",),
        "A data file is truncated, damaged or past a limit.",
        _RESTORE_OR_EXCLUDE,
        is_acceptable=False,
    ),
    "repeated_frames": Kind(
        ("error",),
        "A frame is stored twice.",
        _RESTORE_OR_EXCLUDE,
        is_acceptable=False,
    ),
    "malformed_rows": Kind(
        ("error",),
        "A row lacks a column, or has a different width.",
        _RESTORE_OR_EXCLUDE,
        is_acceptable=False,
    ),
    "not_finite": Kind(
        ("error",),
        "An action or a state is NaN or infinite.",
        _RESTORE_OR_EXCLUDE,
        is_acceptable=False,
    ),
    "too_large": Kind(
        ("error",),
        "An action or a state is beyond ±1e19, whose square overflows float32.",
        _RESTORE_OR_EXCLUDE,
        is_acceptable=False,
    ),
    "unmatched_rows": Kind(
        ("error",),
        "A side table lacks a row for a frame, repeats one, or has one for a frame that does not "
        "exist.",
        "Correct the table, give it a `default`, or exclude the episodes.",
        is_acceptable=False,
    ),
    "invalid_weight": Kind(
        ("error",),
        "A loss weight is negative, NaN or infinite.",
        "Correct the column, leave those frames out with `keep_frames`, or exclude the episodes.",
        is_acceptable=False,
    ),
    "unknown_task": Kind(
        ("error",),
        "A task id is not in the task table.",
        _RESTORE_OR_EXCLUDE,
        is_acceptable=False,
    ),
    "unreadable_video": Kind(
        ("error",),
        "A video is truncated, has a damaged frame, or uses a codec that cannot be decoded.",
        _RESTORE_OR_EXCLUDE,
        is_acceptable=False,
    ),
    "unreadable_image": Kind(
        ("error",),
        "An image cell is empty or damaged, or holds a path that leads to no image.",
        _RESTORE_OR_EXCLUDE,
        is_acceptable=False,
    ),
    "image_count": Kind(
        ("error",),
        "A custom source gives more or fewer images than rows.",
        "Make the source give one image per row.",
        is_acceptable=False,
    ),
    "frame_gaps": Kind(
        ("error", "warning"),
        "`frame_index` skips frames in the middle of an episode (error), or does not count up "
        "from 0 (warning). A later start is harmless.",
        "Exclude the episodes. If you accept it, the rows are treated as consecutive frames.",
    ),
    "no_videos": Kind(
        ("note", "error"),
        "All of an entry's videos are missing, or are still on the Hub or in a bucket. Missing "
        "videos are an error only if you say that you will train with images.",
        "Download the videos, or set `cameras: []`.",
    ),
    "missing_video": Kind(
        ("error", "warning"),
        "Some of a camera's videos are missing. It is an error if up to half are missing, or if "
        "you say that you will train with images. A camera without any video, beside one that has "
        "some, is a warning.",
        "Download the videos, exclude the episodes, or leave the camera out.",
    ),
    "short_video": Kind(
        ("error", "warning"),
        "An episode's video, or its span of a shared video, lacks two frames or more (error). If "
        "it lacks one frame, the last one is used twice (warning).",
        "For the error, which cannot be accepted, restore the video or exclude the episodes.",
    ),
    "long_video": Kind(
        ("error", "note"),
        "A video has more frames than rows, as after trimming, so each row gets the frame nearest "
        "to its timestamp (note). It is an error if there are over two extra frames and no usable "
        "timestamps.",
        "For the error, exclude the episodes, or accept it if the first frames match the rows.",
    ),
    "suspect_pointers": Kind(
        ("error", "warning"),
        "An episode may show another episode's images (error). Or there are stray video files or "
        "overlapping spans, but no selected episode seems affected (warning).",
        "Look at the episodes with `robomix view`, then exclude them or accept the finding.",
    ),
    "implausible_depth": Kind(
        ("error",),
        "A depth image holds distances that no camera measures, so its unit seems wrong.",
        "Set the camera's `depth_scale` under `camera_options`.",
    ),
    "videos_unchecked": Kind(
        ("error", "warning"),
        "The videos could not be looked up, as when `video_path` leads out of the dataset "
        "(error), or when the Hub could not be reached (warning).",
        "Correct `video_path`, or check again when the Hub can be reached.",
    ),
    "head_ranges": Kind(
        ("error", "warning"),
        "The values are 15 times larger or smaller than those of the head's median member, in "
        "over two thirds of the dimensions or in all three of a position or a rotation, or a "
        "gripper runs to 100 beside one that runs to 1 (error). They differ 10 times in half of "
        "the dimensions or 25 times in one, or lie far apart in half (warning).",
        "Declare the units with groups. The finding gives them if the factor is near 57.3 "
        "(degrees), 100 or 1,000 (millimetres).",
    ),
    "angle_wrap": Kind(
        ("error",),
        "Under delta actions or linear resampling, a dimension jumps by 2π or 360, lies that far "
        "from the state, or is a quaternion that flips its sign.",
        "Declare joints with `wraps`, or a pose.",
    ),
    "angle_unit": Kind(
        ("error", "warning"),
        "A pose's angles are declared as radians, but reach beyond two turns (error). Joints that "
        "wrap get a warning from two turns on, and an error from eight. Or the joints of a pose "
        "with a `urdf` can only be in the other unit (error).",
        "Set the `angle_unit` that the finding gives.",
    ),
    "joint_limits": Kind(
        ("error",),
        "The joints of a pose with a `urdf` go more than 45 degrees or 10 cm past its limits. "
        "Serving reports the same for a state that it is sent.",
        "Correct the group's `dims`, `scale` or `offset`, or use the URDF of this calibration.",
    ),
    "joint_calibration": Kind(
        ("error",),
        "The joints of a recipe, or of a pose with a `urdf`, are read as degrees, but seem to be "
        "LeRobot's positions from -100 to 100.",
        "Set the group's `scale` from the arm's calibration file, or use the recipe "
        "`so101_normalized`.",
    ),
    "out_of_reach": Kind(
        (),
        "A policy asked for a pose that the arm cannot reach from its state, or only by a jump.",
        "Check the state that is sent, or train for longer.",
        is_acceptable=False,
    ),
    "rotation_convention": Kind(
        ("error", "warning"),
        "A quaternion is declared in a different order than the dataset's names give (error). Or "
        "a pose's orientation is far from the head's or from its state's, and agrees under "
        "another convention (warning).",
        "Set the `rotation` that the finding gives, if only one fits.",
    ),
    "constant": Kind(
        ("warning",),
        "A dimension has one value throughout the dataset.",
        "Leave it out with `action_index` or `state_index`, or accept it.",
        topic="flat dimensions",
    ),
    "nearly_constant": Kind(
        ("warning",),
        "A dimension is constant except for rare values, so quantile normalization widens its "
        "range.",
        "Leave it out, or accept it.",
        topic="flat dimensions",
    ),
    "outlier": Kind(
        ("warning",),
        "A value lies more than 10 usual ranges outside the usual range. Three quarters of the "
        "episodes set that range, so one wild episode cannot hide in it. A joint that seldom "
        "moves is measured against the other joints.",
        "Look at the episodes, and exclude the bad ones.",
    ),
    "idle": Kind(
        ("warning",),
        "For 5 seconds or more, no action moves by 0.5% of its usual travel in an episode.",
        "Set `skip_idle` to leave such frames out.",
    ),
    "timestamp_gap": Kind(
        ("warning",),
        "Frames were lost: one on an exact clock, or two in a row on a clock that jitters.",
        "Exclude the episodes if the gaps matter.",
    ),
    "timestamp_order": Kind(
        ("warning",),
        "Timestamps stand still, go backwards or are missing.",
        "Look at the episodes, and exclude the bad ones.",
    ),
    "wrong_fps": Kind(
        ("warning",),
        "The timestamps differ from `fps` by over 10%.",
        "Correct the dataset's `fps`.",
    ),
    "duplicate": Kind(
        ("warning",),
        "An episode's actions equal those of an earlier episode, in this dataset or another, "
        "perhaps after rounding or trimming. Copies stay on one side of the split. One dataset in "
        "two entries is not a duplicate.",
        "Exclude the later copies. The cleaned mixture does so for exact copies only.",
    ),
    "gripper_polarity": Kind(
        ("warning", "error"),
        "The gripper seems reversed. Objects stop it short of its command at the other end than "
        "in the rest of the head, or episodes start at the other end and their course is mirrored "
        "too. It is an error if it also puts the values on a different scale.",
        "Declare a gripper group with `closed` and `open` exchanged.",
    ),
    "dimension_range": Kind(
        ("warning",),
        "In a few dimensions, both ends of the range are shifted, the actions lie beside the "
        "state, or a gripper command has other ends than in the rest of the head.",
        "Look at the fields that the finding names.",
    ),
    "dimension_order": Kind(
        ("warning", "error"),
        "Dimensions without meaningful names have the ranges of other dimensions of the head. "
        "It is an error if it also puts the values on a different scale.",
        "Set the `action_index` or `state_index` that the finding gives, if only one order fits.",
    ),
    "action_form": Kind(
        ("warning", "error"),
        "One member of a head has absolute targets as actions, and another has deltas or "
        "velocities. It is an error if it also puts the values on a different scale.",
        "Give the entry a different `control_mode`.",
    ),
    "action_lag": Kind(
        ("warning",),
        "The actions lead or lag the state by 0.08 s and about a frame more than in the head's "
        "median member.",
        "Give the entry a different `control_mode`. robomix does not shift rows.",
    ),
    "frame_rates": Kind(
        ("warning",),
        "The frame rates within a head differ by over 5%, and the mixture has no `action_freq`.",
        "Set `action_freq`. For delta actions, give the entry a different `control_mode`.",
    ),
    "joint_names": Kind(
        ("warning",),
        "An entry's joint names differ from those of most of its head. A different order is "
        "aligned when the mixture is opened, unless the entry states its order. Entries with "
        "groups are reported only if they take the same joints in different orders.",
        "Check that they are the same joints. For a different order, the finding gives the "
        "`action_index`.",
    ),
    "camera_order": Kind(
        ("warning",),
        "The entry shares two or more cameras with others, by the last part of their names, but "
        "the mixture file puts them in different slots.",
        "Use the line that the finding gives.",
    ),
    "robot_names": Kind(
        ("warning",),
        "Two robot types with equal widths and control mode may be one robot. One name is the "
        "other without its number (`so_follower`, `so101_follower`), or has more words while the "
        "joint names are equal.",
        "If they are one robot, give them the same `robot_type`.",
    ),
    "blank_prompt": Kind(
        ("warning",),
        "Some episodes have a prompt without a letter or a digit.",
        "Give them a prompt with `prompt_corrections`.",
    ),
    "placeholder_prompt": Kind(
        ("warning",),
        'Some episodes have a prompt that describes no task, such as "X", "test" or "123".',
        "Give them their task with `prompt_corrections` or `episode_tasks`.",
    ),
    "blank_response": Kind(
        ("warning",),
        "The mapped response is empty in every frame.",
        "Map `response` to another column, or remove it.",
    ),
    "unused_substitution": Kind(
        ("warning",),
        "A key of `prompt_corrections` or `prompt_substitutions` equals no task. Fitting and "
        "training refuse a correction that matches in none of the entries that have it.",
        "Correct the key. The finding gives the nearest task.",
    ),
    "unseen_prompt_value": Kind(
        ("warning",),
        "No training frame has the `at_inference` text of a column of the `prompt_template`, or no "
        "dataset has that column. So a policy would not learn what its served prompt means. "
        "Fitting and training refuse this.",
        "Correct the column's name, its thresholds or `at_inference`.",
    ),
    "other_prompt": Kind(
        ("warning",),
        "Another column, such as a GR00T annotation, has different task text.",
        "Map `prompt` to that column, or to `task`.",
    ),
    "stale_totals": Kind(
        ("warning",),
        "The totals in `meta/info.json` differ from the rows.",
        _ROWS_ARE_USED,
        topic="metadata",
    ),
    "wrong_length": Kind(
        ("warning",),
        "The listed lengths of episodes differ from the rows.",
        _ROWS_ARE_USED,
        topic="metadata",
    ),
    "wrong_path": Kind(
        ("warning",),
        "`data_path` and the episode list do not lead to the file that holds the rows.",
        _ROWS_ARE_USED,
        topic="metadata",
    ),
    "no_listing": Kind(
        ("warning",),
        "`meta/` has no list of episodes.",
        _ROWS_ARE_USED,
        topic="metadata",
    ),
    "no_tasks": Kind(
        ("warning",),
        "`meta/` has no task table.",
        "Restore the table if the policy needs prompts.",
        topic="metadata",
    ),
    "unlisted": Kind(
        ("warning",),
        "Some rows belong to no listed episode, and are not used.",
        "List the episodes if you want them.",
        topic="metadata",
    ),
    "duplicate_file": Kind(
        ("warning",),
        "An episode has a second file, which is ignored.",
        "Delete the extra file.",
        topic="metadata",
    ),
    "stray_file": Kind(
        ("warning",),
        "A file that no episode needs is unreadable, and is ignored.",
        "Delete the file.",
        topic="metadata",
    ),
    "renumbered": Kind(
        ("warning",),
        "`episode_index` differs from the file's name.",
        "None is needed. The file names are used.",
        topic="metadata",
    ),
    "no_episode_column": Kind(
        ("warning",),
        "The rows have no `episode_index`.",
        "None is needed. The file names are used.",
        topic="metadata",
    ),
    "missing_topic": Kind(
        ("error",),
        "A recording has no usable message on a topic that the entry uses, or its topics cover no "
        "common time.",
        "Exclude the episodes, or stop using the topic.",
        is_acceptable=False,
    ),
    "stale_topic": Kind(
        ("error",),
        "At some frame, a topic's latest message is older than its tolerance.",
        "Exclude the episodes, or use the source option `tolerance` or `hold`.",
        is_acceptable=False,
    ),
    "header_stamps": Kind(
        ("error", "note"),
        "A topic's header stamps are unset or frozen, jump back, or follow another clock. This is "
        "an error only if the topic is read by them.",
        "Read the topic by the log's clock, or exclude the episodes.",
    ),
    "cut_off_recording": Kind(
        ("warning",),
        "A recording's file was never closed. Its whole messages are read.",
        "Exclude the episode if it ends before its task is done.",
    ),
    "short_span": Kind(
        ("warning",),
        "One topic starts late or ends early, and so shortens an episode by more than a fifth.",
        "If that part matters, exclude the episode or stop using the topic.",
    ),
    "inferred_fps": Kind(
        ("warning",),
        "An entry of robot logs has no `fps`, so the rate of its slowest camera or topic is used.",
        "Give the entry its `fps`.",
    ),
    "topic_timing": Kind(
        ("note",),
        "A topic's rate, its gaps, and the skew between its header stamps and the log's clock.",
        "None is needed.",
    ),
    "empty_episode": Kind(
        ("warning",),
        "An episode has no frames.",
        "None is needed. It is skipped.",
        topic="metadata",
    ),
    "row_order": Kind(
        ("warning",),
        "Rows are out of order.",
        "None is needed. They are sorted by `frame_index`.",
        topic="metadata",
    ),
    "several_versions": Kind(
        ("warning",),
        "An RLDS folder holds several versions of the dataset, and one of them is read.",
        "Point `root` at the version that you want.",
        topic="metadata",
    ),
    "absent_in_mask": Kind(
        ("warning",),
        "An HDF5 mask names demonstrations that the file lacks.",
        "Correct the mask, or accept it.",
        topic="metadata",
    ),
    "inferred_columns": Kind(
        ("note",),
        "The actions, the state or the prompt are not in the usual column. The note says what is "
        "read instead.",
        "If that is wrong, set `data_features_name_mapping`.",
        topic="columns",
    ),
    "non_colour_camera": Kind(
        ("note",),
        "A depth or mask camera takes no slot, unless `cameras` names it.",
        "To read depth as metres, add a feature with `kind: depth`.",
        topic="columns",
    ),
    "unused_fps": Kind(
        ("note",),
        "The entry's `fps` differs from the dataset's, which is used.",
        "Remove `fps`.",
        topic="columns",
    ),
    "no_episodes": Kind(
        (),
        "The entry selects no episode, so its share is 0.",
        "Select some episodes, or remove the entry.",
    ),
    "episode_ids": Kind(
        (),
        "The entry lists episodes by numbers that can change. It is refused once they have "
        "changed, or if it excludes a name that the dataset lacks.",
        "List the episodes by name.",
    ),
    "small_split": Kind(
        (),
        "The entry has a single episode, so nothing is held out.",
        "Add episodes if you need to validate on it.",
    ),
    "shared_split": Kind(
        (),
        "Another entry, a copy or an earlier run decided which episodes are held out.",
        "None is needed. It keeps training data out of validation.",
    ),
    "separate_head": Kind(
        (),
        "The entry has no `robot_type` or no `control_mode`, so it shares statistics with no "
        "other.",
        "Set both fields.",
    ),
    "repeated_dataset": Kind(
        (),
        "One dataset is listed twice without those fields, and is normalized in two ways.",
        "Set `robot_type` and `control_mode` on both entries.",
    ),
    "similar_heads": Kind(
        (),
        "The names of two heads differ only in letter case, accents or punctuation.",
        "If they are one robot, spell them the same.",
    ),
    "unshared_groups": Kind(
        (),
        "No member of a head has all of the head's groups, so two groups may be the same thing.",
        "If they are, give them the same name.",
    ),
    "absent_extra_column": Kind(
        (),
        "The dataset lacks the column or the camera of a feature, which is masked there.",
        "If it has another name there, map it in `data_features_name_mapping`.",
    ),
    "was_constant": Kind(
        (),
        "A dimension was constant in the bundle that is extended, and is not constant in the new "
        "data. This is refused.",
        "Refit the head's statistics.",
    ),
    "no_groups": Kind(
        (),
        "The mixture has an `action_space`, but no entry has groups. This is refused.",
        "Add `action_groups`, or remove `action_space`.",
    ),
    "dropped_cameras": Kind(
        (),
        "OpenTau's `num_cams` has no slot for one of the entry's cameras. This is refused.",
        "Raise `num_cams`, or list the entry's `cameras`.",
    ),
    "coarse_tokens": Kind(
        (),
        "The tokens' error is a large part of the usual motion within a chunk.",
        "Fit with a higher scale.",
    ),
    "token_limit": Kind(
        (),
        "Some chunks need more tokens than the limit. A launch raises the limit, or refuses.",
        "Raise the limit, or fit with a lower scale.",
    ),
    "clipped_tokens": Kind(
        (),
        "Some coefficients lie outside the tokenizer's alphabet.",
        "Fit the tokenizer again on this data.",
    ),
}

# These are only about the tokenizer, so they do not concern a policy without tokens.
TOKEN_WARNINGS = (
    "coarse_tokens",
    "token_limit",
    "clipped_tokens",
    "cut_tokens",
    "repaired_tokens",
    "small_vocabulary",
    "wide_alphabet",
)
