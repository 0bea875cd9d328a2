"""A bundle's mixture as a plain OpenTau mixture, with robomix's extensions resolved."""

from dataclasses import dataclass

from robomix.base.errors import ConfigError, listing, warn
from robomix.bundle import Bundle, DatasetRecord, EntryRecord, Layout
from robomix.integrations.export import Export, as_json, tokenizer_files, warn_unless_fitted_for
from robomix.mixture import entry_names
from robomix.mixture.config import INDEX_FIELDS, EntryConfig
from robomix.sources import is_foreign
from robomix.storage import Json

_PER_FRAME_FIELDS = (
    "trim",
    "episode_trims",
    "episode_tasks",
    "skip_idle",
    "join",
    "keep_frames",
    "loss_weight",
    "balance",
)
# OpenTau refuses keys that it does not know. `action_chunk` and `seed` belong in its train config.
_NOT_IN_A_MIXTURE = (
    "skip_broken",
    "action_space",
    "split",
    "stages",
    "action_chunk",
    "seed",
    "features",
    "prompt_template",
)
_NOT_IN_AN_ENTRY = (
    "weight_factor",
    "name",
    "source_options",
    "cameras",
    "camera_options",
    "val_episodes",
    "extra_columns",
    "fps",
    "transforms",
    "keep",
    *_PER_FRAME_FIELDS,
    "chunks_cross_runs",
    "accept",
    "prompt_corrections",
)
_VQA_IDS = ("clevr", "cocoqa", "vsr", "dummy")
_VQA_FIELDS = ("vqa", "val_split_ratio", "image_transforms")


class _InexpressibleError(Exception):
    """Why OpenTau has no way to state an entry."""


@dataclass(frozen=True)
class _Column:
    """The stored column of a role. `stored_dims` has the column's index of each dimension read."""

    name: str
    stored_dims: list[int]
    index: list[int] | None


def export_bundle(bundle: Bundle, *, hold_out: bool, partial: bool) -> Export:
    """The tokenizer, and `plain_mixture` as mixture.json."""
    mixture = plain_mixture(bundle, hold_out=hold_out, partial=partial)
    warn_unless_fitted_for(bundle, "opentau")
    return Export({"mixture.json": as_json(mixture)} | tokenizer_files(bundle))


def plain_mixture(bundle: Bundle, *, hold_out: bool = False, partial: bool = False) -> Json:
    """The mixture with shares as weights, absolute roots and every mapping written out.

    Args:
        hold_out: list only the training episodes, so that OpenTau never sees the others.
        partial: leave out, with a warning, the entries and features that OpenTau cannot express.
    """
    manifest = bundle.manifest
    entries, refused = [], []
    for entry in manifest.mixture.entries:
        dataset = manifest.datasets.get(entry.name)
        try:
            fields = _robot(entry, dataset, hold_out) if dataset else _vqa(entry)
            entries.append((entry, fields))
        except _InexpressibleError as reason:
            refused.append(f"{entry.name} ({reason})")
    if refused and not (partial and entries):
        raise ConfigError(
            f"OpenTau cannot express {listing(refused)}. Change those entries and fit again, or "
            "pass --partial to export the others."
        )
    left_out = refused + [f"{name} (skipped as broken)" for name in manifest.skipped]
    if left_out:
        warn(f"Left out of the OpenTau mixture: {listing(left_out)}.")
    _warn_about_differences(bundle, entries, hold_out)
    fields = manifest.mixture.fields
    if fields.get("stages"):
        warn(
            "OpenTau has no stages, so the first weights hold throughout. To train with the "
            "stages, use `robomix launch opentau`."
        )
    if features := fields.get("features"):
        if not partial:
            raise ConfigError(
                f"An OpenTau mixture cannot express the features {listing(features)}, so OpenTau "
                "would train on other samples. Remove them and fit again, or pass --partial to "
                "export the mixture without them."
            )
        warn(f"An OpenTau mixture has no features, so these are left out: {listing(features)}.")
    if fields.get("prompt_template"):
        if not partial:
            raise ConfigError(
                "An OpenTau mixture cannot express a prompt_template. Train with `robomix launch "
                "opentau`, or pass --partial to export the mixture without it."
            )
        warn("An OpenTau mixture has no prompt_template, so that is left out.")
    return {
        "datasets": [fields for _, fields in entries],
        "weights": [entry.share for entry, _ in entries],
        **{name: value for name, value in fields.items() if name not in _NOT_IN_A_MIXTURE},
    }


def _vqa(entry: EntryRecord) -> Json:
    given = entry.fields
    row_fields = {"root", "episodes", "excluded_episodes", "data_features_name_mapping"}
    if given.get("vqa") not in _VQA_IDS or given.keys() & row_fields:
        raise _InexpressibleError(f"its VQA data can only be the whole of {listing(_VQA_IDS)}")
    return {name: given[name] for name in _VQA_FIELDS if name in given}


def _robot(entry: EntryRecord, dataset: DatasetRecord, hold_out: bool) -> Json:
    if steps := dataset.pipeline.extensions.steps:
        raise _InexpressibleError(f"OpenTau has no step {listing(step.name for step in steps)}")
    if "source" in entry.fields or not entry.fields.keys() & {"root", "repo_id"}:
        raise _InexpressibleError("its source is a Python object")
    if frames := [name for name in _PER_FRAME_FIELDS if entry.fields.get(name) is not None]:
        raise _InexpressibleError(f"OpenTau has no {listing(frames)}")
    if "root" in entry.fields and is_foreign(entry.fields["root"]):
        raise _InexpressibleError("it is not a LeRobot folder; `robomix merge` converts it to one")
    if dataset.transforms:
        raise _InexpressibleError("OpenTau has no episode transforms; `robomix merge` applies them")
    if dataset.camera_options:
        raise _InexpressibleError("OpenTau has no camera_options; `robomix merge` applies them")
    if len(entry.fields.get("data_features_name_mapping", {}).get("prompt", ())) > 1:
        raise _InexpressibleError("OpenTau reads the prompt from one column")
    given = {name: value for name, value in entry.fields.items() if name not in _NOT_IN_AN_ENTRY}
    # With a root, OpenTau takes repo_id only as the entry's name.
    fields = {"repo_id": _base_name(entry)} | given
    if dataset.commit and "root" not in fields:
        fields["revision"] = dataset.commit
    columns = {role: _column(role, getattr(dataset, role)) for role in INDEX_FIELDS}
    fields["data_features_name_mapping"] = _mapping(given, dataset, columns)
    fields |= {INDEX_FIELDS[role]: c.index for role, c in columns.items() if c.index is not None}
    if pairs := given.get("delta_action_state_map"):
        fields["delta_action_state_map"] = {
            str(columns["actions"].stored_dims[int(action)]): columns["state"].stored_dims[state]
            for action, state in pairs.items()
        }
    if corrections := entry.fields.get("prompt_corrections"):
        wordings = given.get("prompt_substitutions", {})
        fields["prompt_substitutions"] = wordings | {
            stored: wordings.get(right, [right]) for stored, right in corrections.items()
        }
    if entry.fields.get("keep"):
        fields["episodes"] = sorted(dataset.train_episodes + dataset.val_episodes)
    if hold_out and dataset.val_episodes:
        fields["episodes"] = dataset.train_episodes
        fields.pop("excluded_episodes", None)
    return fields


def _base_name(entry: EntryRecord) -> str:
    name, _, counter = entry.name.rpartition("#")
    return entry.fields.get("name") or (name if name and counter.isdecimal() else entry.name)


def _column(role: str, layout: Layout) -> _Column:
    """Express a role as one column and an index into it, since OpenTau cannot join columns."""
    names = list(dict.fromkeys(layout.columns))
    if len(names) != 1:
        found = f"joins {listing(names, most=3)}" if names else "has none"
        raise _InexpressibleError(
            f"OpenTau reads the {role} from one column, and this entry {found}"
        )
    stored_dims = [
        stored_dim for start, stop, _ in layout.spans for stored_dim in range(start, stop)
    ]
    index = stored_dims if layout.index is None else [stored_dims[dim] for dim in layout.index]
    if len(set(index)) < len(index):
        raise _InexpressibleError(f"it takes a dimension of {names[0]} twice")
    return _Column(names[0], stored_dims, None if layout.is_plain else index)


def _mapping(given: Json, dataset: DatasetRecord, columns: dict[str, _Column]) -> dict[str, str]:
    """Map every role explicitly, since OpenTau infers none. It calls the task table "task"."""
    mapping = {
        role: names[0]
        for role, names in given.get("data_features_name_mapping", {}).items()
        if names and role not in dataset.features
    }
    mapping |= {f"camera{slot}": key for slot, key in dataset.cameras.items()}
    return mapping | {
        **{role: column.name for role, column in columns.items()},
        "prompt": "task" if dataset.prompt in (None, "task_index") else str(dataset.prompt),
        "response": dataset.response or "response",
    }


def _warn_about_differences(
    bundle: Bundle, entries: list[tuple[EntryRecord, Json]], hold_out: bool
) -> None:
    names = entry_names(
        [EntryConfig(name=f.get("repo_id") or f["vqa"], vqa="-") for _, f in entries]
    )
    renamed = [
        f"{e.name} becomes {n}" for (e, _), n in zip(entries, names, strict=True) if e.name != n
    ]
    if renamed:
        warn(f"OpenTau names entries by repo_id, so {listing(renamed)}.")
    corrected = [entry.name for entry, _ in entries if entry.fields.get("prompt_corrections")]
    if corrected and not bundle.manifest.mixture.fields.get("val_enable_prompt_substitution"):
        warn(
            f"The prompt_corrections of {listing(corrected)} are written as prompt_substitutions. "
            "For OpenTau's validation to apply them, set val_enable_prompt_substitution."
        )
    if len(set(bundle.manifest.head_steps.values())) > 1:
        warn("OpenTau will refuse this mixture: it needs the same delta actions in every robot.")
    held = any(dataset.val_episodes for dataset in bundle.manifest.datasets.values())
    stored = any(head.trainer_stats for head in bundle.heads.values())
    if held and bundle.manifest.settings.profile == "opentau" and hold_out == stored:
        warn(
            "OpenTau takes its statistics from the episodes that are listed, but the tokenizer "
            "was fitted with the statistics of other episodes. Use --hold-out if the bundle came "
            "from `robomix fit --exact-stats`, and leave it out otherwise."
        )
