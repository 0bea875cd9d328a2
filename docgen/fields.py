"""The pages of mixture fields and of training settings: one table for each config model."""

import inspect
import json
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel

from docgen.docstrings import field_docstrings
from docgen.json_schema import Schema, opentau_description, plain_schema
from docgen.markdown import names, prose, table
from robomix.media.augment import ImageTransform, ImageTransforms
from robomix.mixture import config
from robomix.mixture.config.cameras import CameraOptions
from robomix.mixture.config.groups import ActionSpace
from robomix.policy import config as policies
from robomix.training import settings

_MIXTURE_INTRODUCTION = """\
# Mixture fields

This page lists every field of a mixture file. [Mixtures](../concepts/mixtures.md) explains how the
file works. Any other key is an error that suggests the nearest valid one. Where a field takes a list
of names or of values, a single one may usually be written without brackets.

## Completion in your editor

[The JSON Schema](../../src/robomix/mixture/config/mixture.schema.json)
lets an editor complete these fields, show their descriptions, and flag unknown keys. `robomix init`
saves a copy beside each new mixture file, and names it in the file's first line:

```yaml
# yaml-language-server: $schema=mixture.schema.json
```

Editors that use the YAML language server, such as VS Code with its YAML extension, read that line. In
a JSON file, add the key `"$schema": "mixture.schema.json"` instead. robomix ignores both. The schema
checks each field alone, so run `robomix plan` to check the whole file."""

_SETTINGS_INTRODUCTION = """\
# Training settings

These are the keys of the YAML or JSON file that you give to `robomix train --config`. They are also
keyword arguments of `robomix.train`. Options on the command line override the file.
[The built-in trainer](../trainers/built-in.md) explains how a run works."""

_TRANSFORMS_INTRODUCTION = """\
# Built-in transforms

An entry's `transforms` is a list of changes to each episode. An item is one of the transforms on this
page, with its options, or [a Python function of yours](../guides/write-a-transform.md).

```yaml
datasets:
  - root: data/fractal
    transforms:
      - gripper_from_commands: {column: action.gripper_closedness_action}
      - concatenate:
          parts: [action.world_vector, action.rotation_delta, action.gripper_closedness_action]
          into: action
      - drop_steps: {first: 1}
```

The transforms run in order, before the filters, and their results are cached. The dataset's files do not
change. Dimensions are numbered from 0. A transform is not undone, so a served policy takes the state and
returns actions as the transformed columns hold them."""

_STAGE = """\
## A stage

One item of `stages`, such as `{from: 200000, weights: uniform}`. From the sample `from` on, counted
over all ranks, the stream draws by the stage's `weights`, which take the same forms as the mixture's."""

# Each model's heading, and the page that explains it.
MIXTURE_SECTIONS = {
    config.MixtureConfig: ("The mixture", "mixtures"),
    config.EntryConfig: ("An entry", None),
    config.PowerWeights: ("Weights by a power", None),
    config.FeatureConfig: ("A feature", "features"),
    ActionSpace: ("The action space", "action-spaces"),
    config.PromptTemplate: ("A prompt template", "language"),
    config.TemplateColumn: ("A column of a template", None),
    config.GroupConfig: ("A group", "action-spaces"),
    config.JoinConfig: ("A side table", "signals"),
    config.Keep: ("Keeping episodes", "filters"),
    config.Condition: ("A condition", "filters"),
    config.Trim: ("Trimming", "filters"),
    config.EpisodeTrim: ("A range of frames", "filters"),
    config.DatasetEdits: ("The edits of a dataset", "filters"),
    config.SkipIdle: ("Skipping idle frames", "filters"),
    CameraOptions: ("Camera options", None),
    config.About: ("About a recipe", "recipes"),
    config.Recognize: ("Recognizing a dataset", "recipes"),
    config.PythonCode: ("Python code", None),
    ImageTransforms: ("Image augmentation", "images"),
    ImageTransform: ("An image transform", None),
}
TRANSFORMS = {
    name: get_args(field.annotation)[0] for name, field in config.BuiltIn.model_fields.items()
}
SETTINGS_SECTIONS = {
    settings.TrainSettings: "The run",
    settings.OptimizerSettings: "The optimizer",
    settings.RolloutSettings: "Rollouts",
    settings.PolicySettings: "The policy",
}
POLICIES = {
    "baseline": policies.BaselineOptions,
    "precise": policies.PreciseOptions,
    "small": policies.SmallOptions,
    "pretrained": policies.PretrainedOptions,
}
_HEADINGS = {
    **{model.__name__: heading for model, (heading, _) in MIXTURE_SECTIONS.items()},
    **{model.__name__: heading for model, heading in SETTINGS_SECTIONS.items()},
    "StageConfig": "A stage",
}
_TRANSFORMS_PAGE = "[built-in transform](transforms.md)"
# The models of fields that are declared as plain objects, and checked later.
_CHECKED_LATER = {"defaults": config.EntryConfig, "image_transforms": ImageTransforms}
_TYPES = {"string": "text", "boolean": "boolean"}


def mixture_page() -> Iterator[str]:
    yield _MIXTURE_INTRODUCTION
    for model, (heading, concept) in MIXTURE_SECTIONS.items():
        yield f"## {heading}"
        yield prose(inspect.cleandoc(model.__doc__ or ""))
        if concept:
            yield f"See [{concept.replace('-', ' ')}](../concepts/{concept}.md)."
        yield _table(model)
        if model is config.PowerWeights:
            yield _STAGE
    yield "## OpenTau's other fields"
    yield "These are accepted so that OpenTau's configs load unchanged."
    by_description: dict[str, dict[str, None]] = {}
    for model in (config.MixtureConfig, config.EntryConfig):
        for name in model.model_fields:
            if name not in field_docstrings(model):
                by_description.setdefault(opentau_description(name), {})[name] = None
    yield table(["Fields", "In robomix"], [[names(f), text] for text, f in by_description.items()])


def transforms_page() -> Iterator[str]:
    yield _TRANSFORMS_INTRODUCTION
    summaries = [
        [
            f"[`{name}`](#{name})",
            prose(" ".join(str(model.__doc__).split()).split(". ")[0].rstrip(".") + "."),
        ]
        for name, model in TRANSFORMS.items()
    ]
    yield table(["Transform", "What it does"], summaries)
    for name, model in TRANSFORMS.items():
        yield f"## {name}"
        yield prose(inspect.cleandoc(model.__doc__ or ""))
        yield _table(model)


def settings_page() -> Iterator[str]:
    yield _SETTINGS_INTRODUCTION
    for model, heading in SETTINGS_SECTIONS.items():
        yield f"## {heading}"
        yield prose(inspect.cleandoc(model.__doc__ or ""))
        yield _table(model)
    yield "## Options of the built-in policies"
    yield "These go under `policy.options`. A policy's column has its default, if it has the option."
    descriptions: dict[str, str] = {}
    for model in POLICIES.values():
        descriptions |= field_docstrings(model)
    yield table(
        ["Option", *(f"`{name}`" for name in POLICIES), "Meaning"],
        [
            [f"`{name}`", *(_policy_default(m, name) for m in POLICIES.values()), prose(text)]
            for name, text in descriptions.items()
        ],
    )
    yield "## Changing settings when you resume"
    free = [name for name in settings.TrainSettings.model_fields if name in settings.FREE_ON_RESUME]
    yield f"A resumed run may change {names(free)} and `rollouts.processes`. Other changes are refused."


def _table(model: type[BaseModel]) -> str:
    schemas = plain_schema(model)["properties"]
    rows = []
    for name, text in field_docstrings(model).items():
        field = model.model_fields[name]
        later = _CHECKED_LATER.get(name)
        kind = _link(later.__name__) if later else _type(schemas[name])
        default = "required" if field.is_required() else _default(field.default)
        rows.append([f"`{name}`", kind, default, prose(text)])
    return table(["Field", "Type", "Default", "Meaning"], rows)


def _type(schema: Schema) -> str:
    """A JSON Schema's type in words. It is empty for a value of any type."""
    if "anyOf" in schema:
        options = [_type(option) for option in schema["anyOf"] if option.get("type") != "null"]
        return " or ".join(dict.fromkeys(filter(None, options)))
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return "" if name == "JsonValue" else _link(name)
    if "enum" in schema or "const" in schema:
        return names(schema.get("enum") or [schema["const"]])
    kind = schema.get("type", "")
    if kind in ("array", "object"):
        inner = schema.get("items" if kind == "array" else "additionalProperties")
        container = "list" if kind == "array" else "map"
        contents = _type(inner) if isinstance(inner, dict) else ""
        return f"{container} ({contents})" if contents else container
    return _TYPES.get(kind, kind)


def _link(model_name: str) -> str:
    if model_name == config.BuiltIn.__name__:
        return _TRANSFORMS_PAGE
    if model_name == config.transform_options.Part.__name__:
        return "object"
    heading = _HEADINGS[model_name].lower()
    return f"[{heading.replace('python', 'Python')}](#{heading.replace(' ', '-')})"


def _default(value: Any) -> str:
    is_shown = isinstance(value, str | int | float | list)
    return f"`{value if isinstance(value, str) else json.dumps(value)}`" if is_shown else ""


def _policy_default(model: type[BaseModel], name: str) -> str:
    if name not in model.model_fields:
        return ""
    return _default(model.model_fields[name].default) or "none"
