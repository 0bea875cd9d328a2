"""The keys of `Mixture.plan()`. Outside programs read them, so none is renamed or removed."""

from typing import Literal

from typing_extensions import NotRequired, TypedDict

from robomix.mixture.config import EntryConfig, RecipeRecord, extended_fields
from robomix.sources import AppliedTransform, Correction, JoinedTable
from robomix.storage import Json


class Filtered(TypedDict):
    """What one filter removed, after the filters before it were applied."""

    # Such as "keep.task", "trim", "episode_trims", "keep_frames" or "skip_idle".
    filter: str
    # The episodes that were removed entirely, and all removed frames, including those episodes'.
    episodes: int
    frames: int
    # For "skip_idle": whether the actions were treated as velocities or deltas.
    steps: NotRequired[bool]


class Aligned(TypedDict, total=False):
    """What was moved to match the names in other entries, in the form of an entry's fields."""

    action_index: list[int]
    state_index: list[int]
    delta_action_state_map: dict[str, int]
    # Each camera's slot.
    camera_slots: dict[str, int]


class PlannedRecipe(TypedDict):
    """What an entry's `recipe` expands to."""

    name: str
    # Each field that the recipe gives, with the entry's additions and changes.
    fields: Json
    # Those of the fields that the entry, or the mixture's defaults, change.
    overridden: list[str]
    # Those in which the entry's items come after the recipe's, instead of replacing them.
    extended: list[str]


def planned_recipe(recipe: RecipeRecord, entry: EntryConfig) -> PlannedRecipe:
    assert entry.recipe is not None
    given = entry.model_dump(mode="json", include=set(recipe["fields"]), exclude_unset=True)
    fields = {key: given[key] for key in recipe["fields"] if key in given}
    written = entry.recipe.written
    extended = extended_fields(recipe["fields"], written)
    changed = [key for key in recipe["fields"] if key in written or key not in given]
    overridden = [key for key in changed if key not in extended]
    return PlannedRecipe(
        name=recipe["name"], fields=fields, overridden=overridden, extended=extended
    )


class PlannedDataset(TypedDict):
    """One entry of a mixture. For VQA data, a frame is a row."""

    name: str
    head: str
    # The chance that a training sample comes from it, in the first stage.
    share: float
    # The number of epochs over its training frames, if the plan was given `samples`.
    passes: NotRequired[float]
    # With `passes` and `balance`: the epochs over its largest task, and over its smallest.
    task_passes: NotRequired[list[float]]
    train_episodes: list[int]
    val_episodes: list[int]
    train_frames: int
    val_frames: int
    kind: Literal["robot", "vqa"]
    # Only a robot has the rest.
    fps: NotRequired[float | None]
    action_dim: NotRequired[int]
    state_dim: NotRequired[int]
    action_names: NotRequired[list[str] | None]
    cameras: NotRequired[list[str]]
    join: NotRequired[list[JoinedTable]]
    # The column that weights each sample's loss.
    loss_weight: NotRequired[str]
    # Only if it draws its tasks equally often.
    balance: NotRequired[Literal["task"]]
    # The prompt template's columns that it lacks, for which it gets their `missing` text.
    missing_template_columns: NotRequired[list[str]]
    recipe: NotRequired[PlannedRecipe]
    transforms: NotRequired[list[AppliedTransform]]
    # Only for those cameras that the dataset's files or the entry correct.
    camera_options: NotRequired[dict[str, Correction]]
    # Only if it has any, in the order in which they apply.
    filters: NotRequired[list[Filtered]]
    # Only if its joints or cameras are not in their stored order, although it states none.
    aligned: NotRequired[Aligned]
    # Only if its tasks cannot be read, and so are missing from the plan's `tasks`: the reason.
    tasks_error: NotRequired[str]


class PlannedTask(TypedDict):
    """One task, over all the datasets that have it."""

    # The prompt after corrections, and before any rewording.
    task: str
    # The chance that a training sample has this task, in the first stage.
    share: float
    # Its training episodes, and its frames that start training samples. An episode counts for each
    # of its tasks.
    episodes: int
    frames: int
    # The duration of `frames`, or None if one of its datasets has no frame rate.
    hours: float | None
    val_episodes: int
    val_frames: int
    datasets: list[str]
    # Only if the shares change: its share in each stage.
    stage_shares: NotRequired[list[float]]
    # The mean number of epochs over its training frames, if the plan was given `samples`.
    passes: NotRequired[float]
    # For each dataset whose `prompt_substitutions` have this task, the texts that samples get.
    wordings: NotRequired[dict[str, list[str]]]


class SkippedDataset(TypedDict):
    """An entry that `skip_broken` left out."""

    name: str
    reason: str


class Plan(TypedDict):
    """What `Mixture.plan` returns and `robomix plan --json` prints."""

    chunk_size: int
    seed: int
    datasets: list[PlannedDataset]
    skipped: list[SkippedDataset]
    # Largest share first. The copy of the plan in a bundle does not have them.
    tasks: NotRequired[list[PlannedTask]]
    # Only if the shares change: the `start` and the `shares` of each `Stage`.
    stages: NotRequired[list[Json]]
    samples: NotRequired[int]
    # Only if the mixture has one: its fields, as in the mixture file.
    prompt_template: NotRequired[Json]
