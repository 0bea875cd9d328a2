"""The fields of a mixture file: OpenTau's, and a few of our own, marked as such."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    field_validator,
    model_validator,
)
from typing_extensions import Self, TypedDict

from robomix.base import limits
from robomix.base.conventions import CONVENTIONS
from robomix.base.errors import KINDS, nearest
from robomix.mixture.config.cameras import CameraOptions
from robomix.mixture.config.document import WrittenPath
from robomix.mixture.config.features import BUILT_IN_FEATURES, FeatureConfigs
from robomix.mixture.config.filters import Keep, SkipIdle, Trim, switched
from robomix.mixture.config.groups import ActionSpace, GroupConfig
from robomix.mixture.config.python_code import Arguments, PythonCode, TransformConfig
from robomix.mixture.config.section import Folded, Listed, Number, Section, Stripped
from robomix.storage import parse_address


def _distinct(indices: list[int]) -> list[int]:
    if len(set(indices)) < len(indices):
        raise ValueError("names a column twice. List each once.")
    return indices


def _acceptable(kind: str) -> str:
    if kind not in KINDS:
        choices = [name for name, known in KINDS.items() if known.is_acceptable]
        raise ValueError(f"unknown kind {kind!r:.80}. {nearest(kind[:80], choices)}")
    if not KINDS[kind].is_acceptable:
        raise ValueError(
            f"{kind} is an error, and errors cannot be accepted. Remove it, and fix the data or "
            "exclude the episodes, as `robomix check --write` does."
        )
    return kind


def _only_default(default: object) -> AfterValidator:
    """For a field that OpenTau writes into every config, and whose feature robomix lacks."""

    def checked(value: object) -> object:
        if value != default:
            raise ValueError(
                "robomix cannot make OpenTau's sequences or pairs of episodes. Remove this field, "
                f"or set it to {json.dumps(default)}."
            )
        return value

    return AfterValidator(checked)


def _under_own_names(value: Any) -> Any:
    columns = [value] if isinstance(value, str) else value
    if isinstance(columns, list | tuple) and all(isinstance(column, str) for column in columns):
        return dict(zip(columns, columns, strict=True))
    if not isinstance(value, dict):
        raise ValueError('takes columns, as ["next.reward"], or {"reward": "next.reward"}.')
    return value


def _written_path(value: Any) -> WrittenPath:
    if isinstance(value, str | os.PathLike):
        value = WrittenPath(os.fspath(value))
    if not isinstance(value, WrittenPath) or not value.text.strip():
        raise ValueError("must be a path, in quotes.")
    parse_address(value.text)
    return value


def is_source(value: object) -> bool:
    """Whether `value` has the members that every `EpisodeSource` needs. None of them is run."""
    return {"info", "identity", "read"} <= set(dir(value))


def _source_form(value: Any) -> str:
    return "<class>" if isinstance(value, dict | PythonCode) else "<object>"


def _weights_form(value: Any) -> str:
    if isinstance(value, str):
        return "<word>"
    return "<power>" if isinstance(value, dict | PowerWeights) else "<list>"


def _episode_form(value: Any) -> str:
    is_name = isinstance(value, str) and not re.fullmatch(r"[\s\d.+_-]*", value)
    return "<name>" if is_name else "<number>"


def _stage_keys_only(value: Any) -> Any:
    if not isinstance(value, dict):
        raise ValueError('a stage is an object like {"from": 100000, "weights": [1, 9]}.')
    for key in value:
        if key not in _STAGE_KEYS:
            raise ValueError(f"unknown key {key!r:.80}. {nearest(str(key)[:80], _STAGE_KEYS)}")
    return value


Index = Annotated[int, Field(ge=0, lt=2**53), Number]
Ratio = Annotated[float, Field(ge=0, le=1), Number]
Weight = Annotated[float, Field(ge=0, le=1e100), Number]
Indices = Annotated[list[Index], Field(min_length=1), AfterValidator(_distinct)]
Text = Annotated[str, Field(min_length=1), Stripped]
EpisodeId = Annotated[
    Annotated[Index, Tag("<number>")] | Annotated[Text, Tag("<name>")], Discriminator(_episode_form)
]
Source = Annotated[
    Annotated[PythonCode, Tag("<class>")] | Annotated[Any, Tag("<object>")],
    Discriminator(_source_form),
]
Texts = Annotated[list[str], Field(min_length=1), Listed]
Strategy = Annotated[Literal["nearest", "linear"], Folded]
Kinds = Annotated[list[Annotated[str, AfterValidator(_acceptable), Folded]], Listed]
Groups = Annotated[dict[Text, GroupConfig], Field(min_length=1)]

INDEX_FIELDS = {"actions": "action_index", "state": "state_index"}
CAMERA_ROLE = re.compile(r"camera(0|[1-9][0-9]?)")
_STAGE_KEYS = ["from", "weights"]
_ROLES = ["actions", "state", "prompt", "response", "camera0", "mistake", "success"]


class EntryConfig(Section):
    """One item of `datasets`."""

    # Ours: what to call the entry.
    name: Text | None = None
    # A LeRobot dataset's Hub id.
    repo_id: Text | None = None
    # The id of a set of image, question and answer rows.
    vqa: Text | None = None
    # Ours, from Python only: an object with such rows, which has a length and an index.
    dataset: Any = None
    # Ours: the name of a source's class; or from Python, an object such as a `MemorySource`.
    source: Source = None
    # Ours: keyword arguments for the dataset's format, or for that class.
    source_options: Arguments | None = None
    # The dataset's folder. Ours: a file, or an address. Without it, `repo_id` is looked up.
    root: Annotated[WrittenPath, PlainValidator(_written_path)] | None = None
    # Ours: its odds, in place of the mixture's `weights`, to which loading moves it.
    weight: Weight | None = None
    # A branch, tag or commit on the Hub.
    revision: Text | None = None
    # Ours: short for that source option, which is an RLDS dataset's split or an HDF5 file's mask.
    split: Text | None = None
    # Ours: frames per second, for a dataset that does not say.
    fps: Annotated[float, Field(ge=1e-3, le=1e6), Number] | None = None
    # The episodes to use, by number or by name; all by default. An exclusion wins.
    episodes: list[EpisodeId] | None = None
    excluded_episodes: list[EpisodeId] | None = None
    # Ours: functions from one episode's columns to new columns. They run before the filters.
    transforms: list[TransformConfig] | None = None
    # Ours: conditions on those episodes, what to cut from their ends, and whether frames at rest
    # start no sample.
    keep: Keep | None = None
    trim: Trim | None = None
    skip_idle: Annotated[SkipIdle | None, BeforeValidator(switched)] = None
    # Role to column. Ours: a feature's name is a role too. Numbers may list several columns,
    # which are joined in order.
    data_features_name_mapping: dict[str, Annotated[list[str], Listed]] | None = None
    # Ours: the cameras to use, by name and in the order of their slots; [] for none.
    cameras: Annotated[list[Text], Listed] | None = None
    # Ours: by camera, how to make its images upright and RGB, in place of what the files say.
    camera_options: dict[Text, CameraOptions] | None = None
    # Ours: further columns for the batch, as a list or from their name there to the column.
    extra_columns: Annotated[dict[Text, Text], BeforeValidator(_under_own_names)] | None = None
    # These override meta/info.json, even with "". Together they make the head.
    robot_type: str | None = None
    control_mode: str | None = None
    # The dimensions to keep, in this order.
    state_index: Indices | None = None
    action_index: Indices | None = None
    # Make actions relative to the state at the chunk's start. The map pairs dimensions as stored.
    use_delta_joint_actions: bool = False
    delta_action_state_map: dict[Index, Index] | None = None
    # Ours: what the stored dimensions mean. The entry gives these groups, in order, and no other.
    action_groups: Groups | None = None
    state_groups: Groups | None = None
    # Overrides the mixture's ratio.
    val_split_ratio: Ratio | None = None
    # Ours: the episodes to hold out, in place of any ratio.
    val_episodes: list[EpisodeId] | None = None
    # Ours: a stored prompt to the right one, which replaces it wherever prompts are read.
    prompt_corrections: dict[str, Text] | None = None
    # A prompt, as corrected, to the wordings of which each training sample gets one.
    prompt_substitutions: dict[str, Texts] | None = None
    # Augmentation of this entry's images, which the stream checks and applies.
    image_transforms: dict[str, Any] | None = None
    # Ours: the kinds of warning and note that the user has looked at, and wants no more of.
    accept: Kinds | None = None
    # Ours: the version of the defaults to follow. A bundle supplies the one that it recorded.
    conventions: Annotated[int, Field(ge=1, le=CONVENTIONS), Number] = CONVENTIONS

    # Accepted for OpenTau's sake; see UNUSED.
    tolerance_s: float | None = None
    skip_timestamp_check: bool | None = None
    stats: dict[str, Any] | None = None
    use_imagenet_stats: bool = True
    video_backend: str | None = None
    ambiguous_prompt: Annotated[str | None, _only_default(None)] = None

    @property
    def is_vqa(self) -> bool:
        return self.vqa is not None or self.dataset is not None

    @property
    def source_class(self) -> PythonCode | None:
        return self.source if isinstance(self.source, PythonCode) else None

    @property
    def options(self) -> dict[str, Any]:
        """All keyword arguments for its source."""
        arguments = self.source_class.args if self.source_class else {}
        split = {"split": self.split} if self.split else {}
        return arguments | split | (self.source_options or {})

    @property
    def python_code(self) -> list[PythonCode]:
        """What opening this entry may import."""
        named = [self.source_class, *(self.transforms or ())]
        return [item for item in named if isinstance(item, PythonCode)]

    @property
    def has_groups(self) -> bool:
        return bool(self.action_groups or self.state_groups)

    def columns(self, role: str) -> list[str] | None:
        """The columns mapped to `role`, or None if they are to be inferred."""
        return (self.data_features_name_mapping or {}).get(role)

    def corrected(self, prompt: str) -> str:
        """A stored prompt after `prompt_corrections`."""
        return self.prompt_corrections.get(prompt, prompt) if self.prompt_corrections else prompt

    @property
    def states_cameras(self) -> bool:
        return self.cameras is not None or bool(self.mapped_cameras)

    @property
    def mapped_cameras(self) -> dict[int, str]:
        """Slot to column, in the order of the slots, for the cameras that the mapping names."""
        roles = (self.data_features_name_mapping or {}).items()
        found = ((CAMERA_ROLE.fullmatch(role), columns) for role, columns in roles)
        return dict(sorted((int(match[1]), columns[0]) for match, columns in found if match))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.repo_id and self.is_vqa:
            raise ValueError("is both a robot dataset (repo_id) and VQA data. Remove one.")
        self._require_one_source()
        if not (self.repo_id or self.root or self.is_vqa or self.source is not None):
            raise ValueError("has no name and names no data. Give repo_id, root or vqa.")
        if self.cameras is not None and (self.mapped_cameras or self.is_vqa):
            raise ValueError("cameras goes with neither mapped cameras nor VQA data. Remove one.")
        if self.is_vqa and self.camera_options:
            raise ValueError("camera_options is for a robot's cameras, not VQA data. Remove it.")
        if self.is_vqa and (self.fps or (self.root and self.root.address)):
            raise ValueError("VQA data has no fps, and its root is on this machine.")
        if self.is_vqa and (self.keep or self.trim or self.skip_idle):
            raise ValueError("keep, trim and skip_idle are for a robot's episodes. Remove them.")
        if self.is_vqa and self.transforms:
            raise ValueError("transforms are for a robot's episodes, not VQA data. Remove them.")
        if self.is_vqa and self.prompt_corrections:
            raise ValueError("prompt_corrections is for a robot's tasks. Remove it.")
        self._require_fitting_columns()
        return self

    def _require_one_source(self) -> None:
        is_object = self.source is not None and not self.source_class
        if self.source is not None and (self.repo_id or self.is_vqa or (self.root and is_object)):
            raise ValueError("has a source, and names other data too. Keep one, with a name.")
        if is_object and not is_source(self.source):
            raise ValueError(
                'source takes a class, as {"python": "my_lab.data:NpzSource"}, or from Python an '
                "object with info, identity and read. For a dataset's folder, write root."
            )
        if self.options and (self.is_vqa or not (self.root or self.source_class)):
            field = "split" if self.split else "source_options"
            raise ValueError(
                f"{field} goes with a robot dataset's root or source class. Remove it."
            )
        given = [
            *(self.source_class.args if self.source_class else ()),
            *(self.source_options or ()),
        ]
        given += ["split"] if self.split else []
        if repeated := [name for name in self.options if given.count(name) > 1]:
            raise ValueError(f"gives the source option {repeated[0]} twice. Remove one.")

    def _require_fitting_columns(self) -> None:
        if self.extra_columns and self.is_vqa:
            raise ValueError("VQA data has no extra_columns. Remove them; its rows are masked.")
        ids = [*(self.episodes or ()), *(self.excluded_episodes or ()), *(self.val_episodes or ())]
        if self.is_vqa and any(isinstance(row, str) for row in ids):
            raise ValueError("VQA rows have no names. List them by number.")
        self._require_groups_alone()
        if self.use_delta_joint_actions != bool(self.delta_action_state_map):
            raise ValueError(
                "use_delta_joint_actions and delta_action_state_map go together. "
                "Give both or neither."
            )
        for action, state in (self.delta_action_state_map or {}).items():
            for field, dim in (("action_index", action), ("state_index", state)):
                if dim not in (getattr(self, field) or [dim]):
                    raise ValueError(
                        f"delta_action_state_map uses dimension {dim}, which {field} drops. "
                        "The map counts dimensions as stored, before selection."
                    )

    def _require_groups_alone(self) -> None:
        for groups, index in (("action_groups", "action_index"), ("state_groups", "state_index")):
            if not getattr(self, groups):
                continue
            if self.is_vqa or getattr(self, index):
                raise ValueError(f"{groups} goes with neither {index} nor VQA data. Remove one.")
            if self.use_delta_joint_actions:
                raise ValueError(
                    f"{groups} goes without use_delta_joint_actions. In its place, give the "
                    'mixture "action_space": {"relative": true}.'
                )


class PowerWeights(Section):
    """Weights that are the training frame counts raised to `power` (pi0 uses 0.43)."""

    power: Annotated[float, Field(ge=0, le=4), Number]


Weights = Annotated[
    Annotated[list[Weight], Tag("<list>")]
    | Annotated[Literal["frames", "uniform"], Folded, Tag("<word>")]
    | Annotated[PowerWeights, Tag("<power>")],
    Discriminator(_weights_form),
]
Position = Annotated[int, Field(ge=0, le=limits.POSITION), Number]
# Not a `Section`, because no attribute can be called `from`.
StageConfig = TypedDict("StageConfig", {"from": Position, "weights": Weights})
Stages = Annotated[
    list[Annotated[StageConfig, BeforeValidator(_stage_keys_only)]], Field(max_length=limits.STAGES)
]


class MixtureConfig(Section):
    """A whole mixture file."""

    datasets: Annotated[list[EntryConfig], Field(min_length=1, max_length=limits.ENTRIES)]
    # Ours: fields for every entry, under which loading merges them.
    defaults: dict[str, Any] | None = None
    # Odds of drawing each dataset; training frame counts by default. Ours: all but the list.
    weights: Weights | None = None
    # Ours: other weights from some positions of the stream on.
    stages: Stages | None = None
    # Ours: what the entries' groups become.
    action_space: ActionSpace = ActionSpace()
    # Ours: further parts of a sample, and the time offsets of the actions, state and images.
    features: FeatureConfigs | None = None
    # Steps per second in a chunk; each dataset's own rate by default.
    action_freq: Annotated[float, Field(ge=1e-3, le=1e6), Number] | None = None
    # How a step between two frames gets its action and state.
    vector_resample_strategy: Strategy = "nearest"
    # The share of each entry's episodes to hold out.
    val_split_ratio: Ratio = 0.05
    # Ours: how they are chosen. With "stable", no episode's side depends on the others.
    split: Annotated[Literal["ranked", "stable"], Folded] = "stable"
    # Steps of state and images in a sample, ending at its frame.
    n_obs_history: Annotated[int, Field(ge=1, le=limits.HISTORY), Number] | None = None
    # Take delta statistics from at most this many evenly spaced chunks of each dataset.
    delta_stats_max_rows: Annotated[int, Field(ge=1), Number] | None = None
    # Refuse an entry that lacks the tag.
    require_non_empty_robot_type: bool = False
    require_non_empty_control_mode: bool = False
    # Reword prompts in validation too.
    val_enable_prompt_substitution: bool = False
    # Ours: leave out entries with faults, and list them, where otherwise they stop the work.
    skip_broken: bool = False
    # Defaults for the chunk size and the seed. A train config holds them beside the mixture.
    action_chunk: Annotated[int, Field(ge=1, le=limits.CHUNK_SIZE), Number] = 50
    seed: Annotated[int, Field(ge=0, le=limits.SEED), Number] = 0

    # Accepted for OpenTau's sake; see UNUSED and OPENTAU_LAUNCH_FIELDS.
    image_resample_strategy: Strategy = "nearest"
    tolerance_s: float = 1e-4
    skip_timestamp_check: bool = False
    history_state_drop_prob: Ratio = 0.3
    subgoal_drop_prob: Ratio = 0.75
    subgoal_end_of_segment_prob: Ratio = 0.25
    response_drop_prob: Ratio = 0.3
    metadata_drop_all_prob: Ratio = 0.15
    metadata_drop_each_prob: Ratio = 0.05
    val_enable_optional_key_dropout: bool = False
    emit_fps: bool = False
    sequence_length: Annotated[int, Number, _only_default(1)] = 1
    sequence_stride: Annotated[int | None, Number, _only_default(None)] = None
    pair_episodes: Annotated[bool, _only_default(False)] = False

    @model_validator(mode="after")
    def _one_weight_each(self) -> Self:
        staged = {f"stages[{n}]: ": stage["weights"] for n, stage in enumerate(self.stages or ())}
        for place, weights in {"": self.weights, **staged}.items():
            if isinstance(weights, list) and len(weights) != len(self.datasets):
                raise ValueError(
                    f"{place}there are {len(weights)} weights for {len(self.datasets)} datasets. "
                    "Give one weight for each."
                )
        return self

    @model_validator(mode="after")
    def _known_roles(self) -> Self:
        features = {n: f for n, f in (self.features or {}).items() if n not in BUILT_IN_FEATURES}
        for name in features:
            if name in _ROLES or CAMERA_ROLE.fullmatch(name):
                raise ValueError(f"features.{name}: that name has a meaning already. Use another.")
        for number, entry in enumerate(self.datasets):
            label = entry.name or entry.repo_id
            place = f"datasets[{number}]" + (f" ({label:.80})" if label else "")
            for role, columns in (entry.data_features_name_mapping or {}).items():
                if problem := _role_problem(role, columns, features):
                    raise ValueError(f"{place}.data_features_name_mapping: {problem}")
            for name in features.keys() & (entry.extra_columns or {}).keys():
                raise ValueError(
                    f"{place}.extra_columns: {name} is among the mixture's features already. "
                    "To read it from another column, use data_features_name_mapping."
                )
        return self

    @field_validator("stages")
    @classmethod
    def _ascending(cls, stages: list[StageConfig] | None) -> list[StageConfig] | None:
        for earlier, later in pairwise(stage["from"] for stage in stages or ()):
            if later <= earlier:
                raise ValueError(
                    f"from {later:,} follows from {earlier:,}. Each counts samples from the start "
                    "of the stream, so list them in rising order."
                )
        return stages

    def for_entries(self, places: Sequence[int]) -> Self:
        """With the entries at these `places` of `datasets`, each keeping its weights throughout."""

        def picked(weights: Any) -> Any:
            return [weights[place] for place in places] if isinstance(weights, list) else weights

        update = {"datasets": picked(self.datasets)}
        if self.weights is not None:
            update["weights"] = picked(self.weights)
        if self.stages:
            update["stages"] = [s | {"weights": picked(s["weights"])} for s in self.stages]
        return self.model_copy(update=update)

    def given_among(self, names: Iterable[str]) -> list[str]:
        """Those of these fields and roles that the mixture or an entry gives, sorted."""
        given = set(self.model_fields_set)
        for entry in self.datasets:
            given.update(entry.model_fields_set, entry.data_features_name_mapping or ())
        return sorted(given.intersection(names))


def _role_problem(role: str, columns: list[str], features: FeatureConfigs) -> str | None:
    """What is wrong with one item of a `data_features_name_mapping`, if anything."""
    if role in features:
        has_too_many = features[role].camera and len(columns) > 1
        return f"{role} takes one camera." if has_too_many else None
    if role not in _ROLES and not CAMERA_ROLE.fullmatch(role):
        return f"unknown role {role!r}. {nearest(role, [*_ROLES, *features])}"
    if not columns and role != "state":
        return f"{role} needs a column; only the state can be empty."
    if len(columns) > 1 and role not in ("actions", "state"):
        return f"{role} takes one column; only actions and state join several."
    return None


# OpenTau's fields and roles that change nothing in robomix.
UNUSED = (
    "mistake",
    "response_drop_prob",
    "skip_timestamp_check",
    "stats",
    "subgoal_drop_prob",
    "subgoal_end_of_segment_prob",
    "success",
    "tolerance_s",
    "use_imagenet_stats",
    "video_backend",
)
# The fields that only `robomix launch opentau` reads. Its train config may set them too.
OPENTAU_LAUNCH_FIELDS = (
    "emit_fps",
    "history_state_drop_prob",
    "image_resample_strategy",
    "metadata_drop_all_prob",
    "metadata_drop_each_prob",
    "val_enable_optional_key_dropout",
)
