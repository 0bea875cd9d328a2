"""Opening a mixture: names, heads, shares, the split, and each entry's samples in robot units."""

from robomix.mixture.action_form import (
    Form,
    judged_fps,
    measured_form,
    paired_dimensions,
    sample_pairs,
)
from robomix.mixture.alignment import align_joints
from robomix.mixture.annotations import EntryAnnotations, language_columns
from robomix.mixture.balance import TaskFrames, balanced_tasks
from robomix.mixture.camera_mounts import Mount, mount_of
from robomix.mixture.camera_slots import CameraSlots, camera_names, last_word
from robomix.mixture.clip_keys import ClipKeys, cached_video
from robomix.mixture.column_mapping import Vector, body_part, candidate_columns
from robomix.mixture.config import base_name, entry_names
from robomix.mixture.copies import find_copies, signatures_of
from robomix.mixture.depth import depth_feature_line, depth_streams
from robomix.mixture.entries import Entry, Part, RobotEntry, VqaEntry
from robomix.mixture.episode_names import (
    EPISODE_FIELDS,
    lasting_field,
    lasting_ids,
    names_of_listed_numbers,
)
from robomix.mixture.features import Feature, Features, single_frame_padding
from robomix.mixture.grippers import column_names, named_grippers, names_a_gripper, switches
from robomix.mixture.heads import all_accept, members_by_head, warn_about_separate_heads
from robomix.mixture.idle_frames import idle_shares
from robomix.mixture.joint_order import joint_fields
from robomix.mixture.mixture import Mixture
from robomix.mixture.names import head_key, is_blank
from robomix.mixture.numbered_split import scores
from robomix.mixture.opening import Opening, open_entries
from robomix.mixture.plan import Plan, PlannedDataset, PlannedTask, SkippedDataset
from robomix.mixture.portable import portable_entry
from robomix.mixture.prompt_choices import is_blank_text
from robomix.mixture.prompts import text_oddities, texts_digest
from robomix.mixture.recorded import Recorded, RecordedOrder, SplitRecord
from robomix.mixture.robot_state import customary_state, is_simulated, robot_positions
from robomix.mixture.side_tables import dataset_files
from robomix.mixture.source_lookup import find_root
from robomix.mixture.split import split_entries
from robomix.mixture.split_history import History, NumberedSplit, marks_of, written_ids
from robomix.mixture.tasks import TaskRuns, episode_tasks, task_runs
from robomix.mixture.templated_prompts import longest_prompts, templated, unseen_values
from robomix.mixture.user_code import portable_fields

__all__ = [
    "EPISODE_FIELDS",
    "CameraSlots",
    "ClipKeys",
    "Entry",
    "EntryAnnotations",
    "Feature",
    "Features",
    "Form",
    "History",
    "Mixture",
    "Mount",
    "NumberedSplit",
    "Opening",
    "Part",
    "Plan",
    "PlannedDataset",
    "PlannedTask",
    "Recorded",
    "RecordedOrder",
    "RobotEntry",
    "SkippedDataset",
    "SplitRecord",
    "TaskFrames",
    "TaskRuns",
    "Vector",
    "VqaEntry",
    "align_joints",
    "all_accept",
    "balanced_tasks",
    "base_name",
    "body_part",
    "cached_video",
    "camera_names",
    "candidate_columns",
    "column_names",
    "customary_state",
    "dataset_files",
    "depth_feature_line",
    "depth_streams",
    "entry_names",
    "episode_tasks",
    "find_copies",
    "find_root",
    "head_key",
    "idle_shares",
    "is_blank",
    "is_blank_text",
    "is_simulated",
    "joint_fields",
    "judged_fps",
    "language_columns",
    "last_word",
    "lasting_field",
    "lasting_ids",
    "longest_prompts",
    "marks_of",
    "measured_form",
    "members_by_head",
    "mount_of",
    "named_grippers",
    "names_a_gripper",
    "names_of_listed_numbers",
    "open_entries",
    "paired_dimensions",
    "portable_entry",
    "portable_fields",
    "robot_positions",
    "sample_pairs",
    "scores",
    "signatures_of",
    "single_frame_padding",
    "split_entries",
    "switches",
    "task_runs",
    "templated",
    "text_oddities",
    "texts_digest",
    "unseen_values",
    "warn_about_separate_heads",
    "written_ids",
]
