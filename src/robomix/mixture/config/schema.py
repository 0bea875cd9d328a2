"""The fields of a mixture file.

The docstrings of the fields are published: `make docs` copies them into the manual and into the
JSON Schema. Pydantic does not read them, because parsing the source would slow down every command.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    WrapValidator,
    field_validator,
    model_validator,
)
from typing_extensions import Self, TypedDict

from robomix.base import limits
from robomix.base.conventions import CONVENTIONS
from robomix.base.errors import KINDS, nearest
from robomix.mixture.config.applied_recipe import AppliedRecipe, RecipeRecord, applied_recipe
from robomix.mixture.config.cameras import CameraOptions
from robomix.mixture.config.document import WrittenPath, written_path
from robomix.mixture.config.features import BUILT_IN_FEATURES, FeatureConfigs
from robomix.mixture.config.filters import (
    EpisodeTrim,
    FrameConditions,
    Keep,
    SkipIdle,
    Trim,
    switched,
)
from robomix.mixture.config.groups import ActionSpace, GroupConfig
from robomix.mixture.config.joins import Joins, named_after_columns
from robomix.mixture.config.prompt_template import PromptTemplate
from robomix.mixture.config.python_code import Arguments, PythonCode
from robomix.mixture.config.section import Folded, Listed, Number, Section, Stripped
from robomix.mixture.config.transforms import TransformConfig


def _distinct(indices: list[int]) -> list[int]:
    if len(set(indices)) < len(indices):
        raise ValueError("lists a dimension twice. List each dimension once.")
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
                "robomix does not support OpenTau's sequences or pairs of episodes. Remove this "
                f"field, or set it to {json.dumps(default)}."
            )
        return value

    return AfterValidator(checked)


def is_source(value: object) -> bool:
    """Whether `value` has the members that every `EpisodeSource` needs. This calls none of them."""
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


def _each_episode_once(value: Any, validate: Callable[[Any], dict[Any, Any]]) -> dict[Any, Any]:
    """Check an object whose keys are episodes."""
    checked = validate(value)
    if len(checked) < len(value):
        raise ValueError('has one episode twice, in two spellings such as 7 and "07". Remove one.')
    return checked


def _not_blank(task: Any) -> Any:
    if task is None or (isinstance(task, str) and not task.strip()):
        raise ValueError("the task is blank. Write the episode's task, or remove this item.")
    return task


def _stage_keys_only(value: Any) -> Any:
    if not isinstance(value, dict):
        raise ValueError('a stage is an object like {"from": 100000, "weights": [1, 9]}.')
    for key in value:
        if key not in _STAGE_KEYS:
            raise ValueError(f"unknown key {key!r:.80}. {nearest(str(key)[:80], _STAGE_KEYS)}")
    return value


def _id_or_tag(value: Any) -> int | str:
    text = str(value).strip()
    if type(value) in (int, str) and text.isdecimal() and len(text) < 10:
        return int(text)
    if isinstance(value, str) and text:
        return text
    raise ValueError(f"takes a number from 0 up, or a tag such as libero_sim, not {value!r:.40}.")


Index = Annotated[int, Field(ge=0, lt=2**53), Number]
Ratio = Annotated[float, Field(ge=0, le=1), Number]
Weight = Annotated[float, Field(ge=0, le=1e100), Number]
Indices = Annotated[list[Index], Field(min_length=1), AfterValidator(_distinct)]
Text = Annotated[str, Field(min_length=1), Stripped]
EpisodeId = Annotated[
    Annotated[Index, Tag("<number>")] | Annotated[Text, Tag("<name>")], Discriminator(_episode_form)
]
EpisodeTrims = Annotated[dict[EpisodeId, EpisodeTrim], WrapValidator(_each_episode_once)]
EpisodeTasks = Annotated[
    dict[EpisodeId, Annotated[Text, BeforeValidator(_not_blank)]], WrapValidator(_each_episode_once)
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
_ROBOT_ONLY_FIELDS = (
    "recipe",
    "camera_options",
    "fps",
    "join",
    "keep",
    "keep_frames",
    "chunks_cross_runs",
    "loss_weight",
    "balance",
    "trim",
    "episode_trims",
    "episode_tasks",
    "skip_idle",
    "transforms",
    "prompt_corrections",
    "extra_columns",
    "embodiment",
    "action_groups",
    "state_groups",
)


class EntryConfig(Section):
    """One item of `datasets`: a dataset, and how to read it. Two entries of one dataset never
    affect each other's columns.

    The fields that OpenTau also reads are `repo_id`, `root`, `revision`, `vqa`, `episodes`,
    `excluded_episodes`, `data_features_name_mapping`, `robot_type`, `control_mode`, `state_index`,
    `action_index`, `use_delta_joint_actions`, `delta_action_state_map`, `val_split_ratio`,
    `prompt_substitutions` and `image_transforms`. The others are robomix's additions.
    """

    guessed_keys: ClassVar = {"path": "root", "folder": "root", "dir": "root"}

    name: Text | None = None
    """What to call the entry. By default it is `repo_id`, else `vqa`, else the name of the root
    folder."""
    repo_id: Text | None = None
    """A LeRobot dataset's id on the Hugging Face Hub. It is looked up there if there is no `root`.
    """
    vqa: Text | None = None
    """The id of a set of image, question and answer rows, instead of `repo_id`."""
    dataset: Any = None
    """From Python only: an object with VQA rows, which has a length and can be indexed."""
    source: Source = None
    """A custom source, as `{python: "module:Class"}`. From Python it may also be an object, such as
    a `MemorySource`."""
    source_options: Arguments | None = None
    """Keyword arguments for the dataset's format, or for the class in `source`."""
    root: Annotated[WrittenPath, PlainValidator(written_path)] | None = None
    """The dataset's folder, file or address, in any supported format. A relative path is tried
    beside the file that contains it, then in the working directory. A pattern with `*`, `?` or
    `[...]` gives one entry per match."""
    recipe: Annotated[AppliedRecipe, PlainValidator(applied_recipe)] | None = Field(
        default=None, exclude=True
    )
    """The conventions of a published dataset: the name of a built-in recipe, or the path of a
    recipe file. The entry's other fields win over the recipe's."""
    weight: Weight | None = None
    """The entry's weight, instead of the mixture's `weights`. Either every entry has one, or none
    has."""
    weight_factor: Weight = 1
    """Multiplies the weight that `frames`, `uniform` or a power gives this entry. Weights that are
    given as numbers are used as they are."""
    balance: Annotated[Literal["task"], Folded] | None = None
    """`task` draws each of the entry's tasks equally often, instead of each of its frames. The
    entry's share stays the same."""
    revision: Text | None = None
    """A branch, tag or commit on the Hub."""
    split: Text | None = None
    """An RLDS dataset's split, or an HDF5 file's mask. It is short for the source option of that
    name."""
    fps: Annotated[float, Field(ge=1e-3, le=1e6), Number] | None = None
    """Frames per second, for a dataset that does not record its rate."""
    episodes: list[EpisodeId] | None = None
    """The episodes to use, by number or by name. By default all are used."""
    excluded_episodes: list[EpisodeId] | None = None
    """The episodes to leave out, even if `episodes` lists them."""
    join: Joins | None = None
    """Side tables whose columns are added to the dataset's, by episode and frame. They are joined
    before the transforms run."""
    transforms: list[TransformConfig] | None = None
    """Changes to each episode's columns: built-in transforms, or your functions. They may drop
    frames, and run before the filters."""
    keep: Keep | None = None
    """Conditions that an episode must meet to be used."""
    trim: Trim | None = None
    """What to cut from the start and the end of each episode."""
    episode_trims: EpisodeTrims | None = None
    """For single episodes, the frames to keep, as in `{12: {first: 30, last: 200}}`."""
    keep_frames: FrameConditions | None = None
    """A condition for each named column, as in `keep.where`. Only the frames that meet all of them
    start samples, and steps past the end of a run of such frames are padding."""
    chunks_cross_runs: bool = False
    """Let `keep_frames` choose only where samples start. Their steps then continue past the end of
    the run, as in openpi's loader for DROID."""
    skip_idle: Annotated[SkipIdle | None, BeforeValidator(switched)] = None
    """Start no sample where the robot is at rest. `true` uses the default options."""
    loss_weight: Text | None = None
    """The column with the weight of each frame's sample in the training loss. Weights must be
    finite and 0 or more, and are used as they are."""
    data_features_name_mapping: dict[str, Annotated[list[str], Listed]] | None = None
    """The column to use for each role: `actions`, `state`, `prompt`, `response`, `camera0`,
    `camera1` and so on, or a feature's name. `actions` and `state` may list several columns, which
    are joined in order, and `state: []` means no state. `prompt` may list several columns, and each
    training sample draws one that has text. Roles that you leave out are inferred."""
    cameras: Annotated[list[Text], Listed] | None = None
    """The cameras to use, in the order of their slots. `[]` means none."""
    camera_options: dict[Text, CameraOptions] | None = None
    """For each camera, how to make its images upright and RGB, or how to read its depth."""
    extra_columns: Annotated[dict[Text, Text], BeforeValidator(named_after_columns)] | None = None
    """More columns for the batch, such as a reward: a list of columns, or a map from the name in
    the batch to the column."""
    robot_type: str | None = None
    """Overrides the dataset's robot type, even with `""`. Entries with the same `robot_type` and
    `control_mode` share a normalization head."""
    control_mode: str | None = None
    """Overrides the dataset's control mode, even with `""`."""
    embodiment: Annotated[int | str, BeforeValidator(_id_or_tag)] | None = None
    """For a policy with layers for each embodiment, such as GR00T or X-VLA: the id or the tag that
    this entry's normalization head trains. By default each head gets an id of its own."""
    state_index: Indices | None = None
    """The state dimensions to keep, in this order."""
    action_index: Indices | None = None
    """The action dimensions to keep, in this order."""
    use_delta_joint_actions: bool = False
    """Make the actions relative to the state at the start of the chunk. It needs
    `delta_action_state_map`."""
    delta_action_state_map: dict[Index, Index] | None = None
    """For each action dimension, the state dimension to subtract from it, as in `{"0": 0, "1": 1}`.
    Dimensions count as stored, before any selection. It needs `use_delta_joint_actions`."""
    action_groups: Groups | None = None
    """What the stored action dimensions mean: poses, joints and grippers, with their units. The
    entry gives these groups in this order, and nothing else."""
    state_groups: Groups | None = None
    """What the stored state dimensions mean, as in `action_groups`."""
    val_split_ratio: Ratio | None = None
    """Overrides the mixture's `val_split_ratio`."""
    val_episodes: list[EpisodeId] | None = None
    """The episodes to hold out, instead of any ratio. `[]` holds out none."""
    prompt_corrections: dict[str, Text] | None = None
    """Replacements for stored prompts, as in `{"pick teh cube": "pick the cube"}`. Training,
    validation, `keep.task`, `check`, `view` and `merge` all see the corrected prompt."""
    episode_tasks: EpisodeTasks | None = None
    """For single episodes, the prompt of all their frames, as in `{12: "pick the cube"}`. It
    replaces the stored prompts and their `prompt_corrections`."""
    prompt_substitutions: dict[str, Texts] | None = None
    """For each prompt, after its correction, a list of wordings. Each training sample gets one of
    them."""
    image_transforms: dict[str, Any] | None = None
    """Image augmentation for this entry."""
    accept: Kinds | None = None
    """The kinds of finding that you have looked at, and that should no longer be reported for this
    entry."""
    conventions: Annotated[int, Field(ge=1, le=CONVENTIONS), Number] = CONVENTIONS
    """The version of robomix's defaults to follow. A bundle supplies the version that it was fitted
    with."""

    # Accepted so that OpenTau's configs load. See UNUSED.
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
    def recipe_record(self) -> RecipeRecord | None:
        return self.recipe.record if self.recipe else None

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
        """The user's functions and classes that opening this entry may import."""
        named = [self.source_class, *(self.transforms or ())]
        return [item for item in named if isinstance(item, PythonCode)]

    @property
    def has_groups(self) -> bool:
        return bool(self.action_groups or self.state_groups)

    def columns(self, role: str) -> list[str] | None:
        """The columns mapped to `role`, or None if they are to be inferred."""
        return (self.data_features_name_mapping or {}).get(role)

    def corrected(self, prompt: str) -> str:
        """Apply `prompt_corrections` to a stored prompt."""
        return self.prompt_corrections.get(prompt, prompt) if self.prompt_corrections else prompt

    @property
    def states_cameras(self) -> bool:
        """Whether the entry chooses its cameras, through `cameras` or through the mapping."""
        return self.cameras is not None or bool(self.mapped_cameras)

    @property
    def mapped_cameras(self) -> dict[int, str]:
        """The column of each camera slot that the mapping names, sorted by slot."""
        roles = (self.data_features_name_mapping or {}).items()
        found = ((CAMERA_ROLE.fullmatch(role), columns) for role, columns in roles)
        return dict(sorted((int(match[1]), columns[0]) for match, columns in found if match))

    @model_validator(mode="before")
    @classmethod
    def _not_a_bare_path(cls, data: Any) -> Any:
        if isinstance(data, str):
            raise ValueError(
                f'an entry is an object like {{"root": "data/arm"}} or {{"repo_id": "lab/arm"}}, '
                f"not {data!r:.80}."
            )
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.repo_id and self.is_vqa:
            raise ValueError("is both a robot dataset (repo_id) and VQA data. Remove one.")
        self._require_one_source()
        if not (self.repo_id or self.root or self.is_vqa or self.source is not None):
            raise ValueError("names no data. Give repo_id, root or vqa.")
        if self.is_vqa:
            self._require_only_vqa_fields()
        if self.cameras is not None and self.mapped_cameras:
            raise ValueError(
                "cameras cannot be combined with camera roles in data_features_name_mapping. "
                "Remove one."
            )
        self._require_groups_alone()
        self._require_equal_options_for_random_cameras()
        self._require_valid_delta_map()
        return self

    def _require_only_vqa_fields(self) -> None:
        given = [field for field in _ROBOT_ONLY_FIELDS if getattr(self, field)]
        if self.cameras is not None:
            given.append("cameras")
        if given:
            raise ValueError(
                f"VQA data has no {given[0]}, which is for a robot's episodes. Remove that field."
            )
        if self.root and self.root.address:
            raise ValueError("VQA data must be on this machine. Copy it here, and change root.")
        rows = [*(self.episodes or ()), *(self.excluded_episodes or ()), *(self.val_episodes or ())]
        if any(isinstance(row, str) for row in rows):
            raise ValueError("VQA rows have no names. List them by number.")

    def _require_one_source(self) -> None:
        is_object = self.source is not None and not self.source_class
        if self.source is not None and (self.repo_id or self.is_vqa or (self.root and is_object)):
            raise ValueError("has a source, and names other data too. Remove one of them.")
        if is_object and not is_source(self.source):
            raise ValueError(
                'source takes a class, as {"python": "my_lab.data:NpzSource"}, or from Python an '
                "object with info, identity and read. For a dataset's folder, write root."
            )
        if self.options and (self.is_vqa or not (self.root or self.source_class)):
            field = "split" if self.split else "source_options"
            raise ValueError(f"{field} needs a robot dataset's root or a source class. Remove it.")
        given = [
            *(self.source_class.args if self.source_class else ()),
            *(self.source_options or ()),
        ]
        if self.split:
            given.append("split")
        for name in self.options:
            if given.count(name) > 1:
                raise ValueError(f"gives the source option {name} twice. Remove one.")

    def _require_equal_options_for_random_cameras(self) -> None:
        for item in self.transforms or ():
            drawn = getattr(item, "random_camera", None)
            if drawn and len({(self.camera_options or {}).get(c) for c in drawn.cameras}) > 1:
                raise ValueError(
                    "random_camera shuffles its cameras, so they need the same camera_options."
                )

    def _require_valid_delta_map(self) -> None:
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
            if getattr(self, index):
                raise ValueError(
                    f"{groups} cannot be combined with {index}. List the dimensions under the "
                    "groups' `dims`."
                )
            if self.use_delta_joint_actions:
                raise ValueError(
                    f"{groups} cannot be combined with use_delta_joint_actions. Instead, give the "
                    'mixture "action_space": {"relative": true}.'
                )


class DatasetEdits(Section):
    """One item of the mixture's `edits`. Its fields are added to those of the dataset's entry."""

    excluded_episodes: list[EpisodeId] | None = None
    """More episodes to leave out."""
    episode_trims: EpisodeTrims | None = None
    """The frames to keep of single episodes. An episode's range here replaces the entry's."""
    episode_tasks: EpisodeTasks | None = None
    """The prompts of single episodes. An episode's prompt here replaces the entry's."""
    val_episodes: list[EpisodeId] | None = None
    """The episodes to hold out, instead of the entry's `val_episodes` or ratio."""


class PowerWeights(Section):
    """Weights that are the training frame counts raised to `power` (pi0 uses 0.43)."""

    power: Annotated[float, Field(ge=0, le=4), Number]
    """The exponent. 0 gives uniform weights, and 1 gives the frame counts."""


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
    """The top level of a mixture file.

    The format is OpenTau's. robomix adds `root`, `defaults`, `edits`, `stages`, `action_space`,
    `features`, `prompt_template`, `split`, `skip_broken`, `action_chunk`, `seed`, and the forms of
    `weights` that are not a list.
    """

    # The commands and `Mixture.open` call the first of these `chunk_size`.
    guessed_keys: ClassVar = {"chunk_size": "action_chunk", "fps": "action_freq"}

    datasets: Annotated[list[EntryConfig], Field(min_length=1, max_length=limits.ENTRIES)]
    """The entries: one for each dataset."""
    root: Annotated[WrittenPath, PlainValidator(written_path)] | None = None
    """A folder or a bucket's address, at which the relative roots of all entries start."""
    defaults: dict[str, Any] | None = None
    """Fields for every entry. They are merged under the entry's fields: objects merge, and for
    anything else the entry's value wins."""
    edits: dict[Text, DatasetEdits] | None = None
    """By a dataset's name, changes to its episodes. This is for a dataset that has no entry to
    itself in the file, such as one match of a pattern."""
    weights: Weights | None = None
    """How often each dataset is drawn: one number per entry, `frames` (by training frames),
    `uniform`, or `{power: 0.43}` (a power of the frame count). The default is `frames`."""
    stages: Stages | None = None
    """Other weights from given positions of the stream on, in rising order."""
    action_space: ActionSpace = ActionSpace()
    """What the entries' groups are converted to."""
    features: FeatureConfigs | None = None
    """More parts of a sample, by name, and the time offsets of `actions`, `state` and `images`."""
    prompt_template: PromptTemplate | None = None
    """A wording that adds each frame's values to its prompt, as for advantage conditioning."""
    action_freq: Annotated[float, Field(ge=1e-3, le=1e6), Number] | None = None
    """Steps per second in a chunk. By default each dataset keeps its recorded rate."""
    vector_resample_strategy: Strategy = "nearest"
    """How a step that lies between two frames gets its action and state."""
    val_split_ratio: Ratio = 0.05
    """The share of each entry's episodes to hold out for validation."""
    split: Annotated[Literal["ranked", "stable"], Folded] = "stable"
    """How episodes are held out. With `stable`, an episode's side does not depend on the other
    episodes. `ranked` holds out an exact count."""
    n_obs_history: Annotated[int, Field(ge=1, le=limits.HISTORY), Number] | None = None
    """How many steps of state and images a sample has, ending at its frame. By default it has only
    that frame."""
    delta_stats_max_rows: Annotated[int, Field(ge=1), Number] | None = None
    """Compute the statistics of delta actions from at most this many evenly spaced chunks per
    entry. By default all are used."""
    require_non_empty_robot_type: bool = False
    """Refuse an entry that has no `robot_type`."""
    require_non_empty_control_mode: bool = False
    """Refuse an entry that has no `control_mode`."""
    val_enable_prompt_substitution: bool = False
    """Apply `prompt_substitutions`, and draw among several prompt columns, in validation too."""
    skip_broken: bool = False
    """Leave out broken entries and list them, instead of stopping."""
    action_chunk: Annotated[int, Field(ge=1, le=limits.CHUNK_SIZE), Number] = 50
    """Steps per action chunk, unless the command or the call gives a chunk size."""
    seed: Annotated[int, Field(ge=0, le=limits.SEED), Number] = 0
    """The seed of the split and of all sampling, unless the command or the call gives one."""

    # Accepted so that OpenTau's configs load. See UNUSED and OPENTAU_LAUNCH_FIELDS.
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
                raise ValueError(f"features.{name}: that name has a meaning already. Rename it.")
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

    @model_validator(mode="after")
    def _factors_multiply_something(self) -> Self:
        if not any(entry.weight_factor != 1 for entry in self.datasets):
            return self
        has_numbers = isinstance(self.weights, list) or self.datasets[0].weight is not None
        if has_numbers and all(isinstance(s["weights"], list) for s in self.stages or ()):
            raise ValueError(
                "weight_factor would do nothing, because the weights are given as numbers. Remove "
                "it, or write weights: frames."
            )
        return self

    @field_validator("stages")
    @classmethod
    def _ascending(cls, stages: list[StageConfig] | None) -> list[StageConfig] | None:
        for earlier, later in pairwise(stage["from"] for stage in stages or ()):
            if later <= earlier:
                raise ValueError(
                    f"from {later:,} follows from {earlier:,}. Each counts samples from the start "
                    "of the stream, so list the stages in rising order."
                )
        return stages

    def for_entries(self, indices: Sequence[int]) -> Self:
        """A copy with only the entries at `indices`, each with its weight in every stage."""

        def picked(weights: Any) -> Any:
            return [weights[index] for index in indices] if isinstance(weights, list) else weights

        update = {"datasets": picked(self.datasets)}
        if self.weights is not None:
            update["weights"] = picked(self.weights)
        if self.stages:
            update["stages"] = [s | {"weights": picked(s["weights"])} for s in self.stages]
        return self.model_copy(update=update)

    def given_among(self, names: Iterable[str]) -> list[str]:
        """Which of these fields and roles are written in the mixture or in an entry, sorted."""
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
    if len(columns) > 1 and role not in ("actions", "state", "prompt"):
        return f"{role} takes one column; only actions, state and prompt take several."
    return None


# OpenTau's fields and roles that change nothing in robomix.
UNUSED = (
    "mistake",
    "skip_timestamp_check",
    "stats",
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
    "response_drop_prob",
    "subgoal_drop_prob",
    "subgoal_end_of_segment_prob",
    "val_enable_optional_key_dropout",
)
