"""The JSON Schema accepts the mixture files that loading accepts, and flags mistakes in them."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from robomix import ConfigError
from robomix.mixture.config import load_mixture, read_values, schema_text

ROOT = Path(__file__).parents[3]
SCHEMA = json.loads(schema_text())
ENTRY = {"root": "data/arm"}


def problems(document):
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(document)]


def with_entry(**fields):
    return {"datasets": [ENTRY | fields]}


def test_the_schema_is_valid():
    Draft7Validator.check_schema(SCHEMA)


@pytest.mark.parametrize(
    "document",
    [
        with_entry() | {"$schema": "mixture.schema.json", "weights": "Uniform"},
        with_entry() | {"weights": {"power": "0.43"}, "stages": [{"from": 9, "weights": [1]}]},
        with_entry() | {"defaults": {"cameras": "top", "weight": 1, "accept": "idle"}},
        with_entry() | {"features": {"actions": {"offsets": {"from": 0, "to": 9}}}},
        with_entry() | {"features": {"goal": {"camera": "top", "offsets": "last"}}},
        with_entry() | {"features": {"force": {"offsets": [-1, 0], "normalize": False}}},
        with_entry(name=2024, fps="1e2", episodes=[1, "010", "demo_3"], extra_columns=["reward"]),
        with_entry(skip_idle=True, keep={"where": {"ok": True, "by": ["li"], "x": {"above": 1}}}),
        with_entry(skip_idle={"where": "start"}, data_features_name_mapping={"state": ["a", "b"]}),
        with_entry(use_delta_joint_actions=True, delta_action_state_map={"0": 0}),
        with_entry(transforms=[{"python": "lab:fix", "args": {"factor": [1, {"a": None}]}}]),
        with_entry(source={"python": "lab:Source"}, camera_options={"top": {"rotate": 180}}),
        with_entry(image_transforms={"enable": True, "tfs": {"a": {"kwargs": {"hue": [0, 0.1]}}}}),
        with_entry(action_groups={"arm": {"dims": [0, "elbow"]}})
        | {"defaults": {"action_groups": {"arm": {"kind": "joints", "scale": 2}}}},
        {"dataset_mixture": with_entry(), "batch_size": 8},
    ],
)
def test_a_shorthand_that_loads_is_accepted(document):
    load_mixture(document)
    assert problems(document) == []


@pytest.mark.parametrize(
    "document",
    [
        {},
        with_entry() | {"wieghts": [1]},
        with_entry() | {"weights": "even"},
        with_entry() | {"val_split_ratio": 20},
        with_entry() | {"defaults": {"root": "data"}},
        with_entry() | {"defaults": {"camera": "top"}},
        with_entry() | {"stages": [{"at": 9, "weights": [1]}]},
        with_entry() | {"features": {"force": {"offset": [0]}}},
        with_entry(episode=[1]),
        with_entry(accept=["not_finite"]),
        with_entry(keep={"where": {"x": {"over": 1}}}),
        with_entry(source={"pyton": "lab:Source"}),
        with_entry(action_groups={"arm": {"kind": "joint", "dims": [0]}}),
        {"dataset_mixture": with_entry(episode=[1])},
    ],
)
def test_a_mistake_that_loading_refuses_is_flagged(document):
    with pytest.raises(ConfigError):
        load_mixture(document)
    assert problems(document)


def test_a_mistake_in_image_transforms_is_flagged():
    assert problems(with_entry(image_transforms={"enabled": True}))


def test_includes_and_the_schema_key_load_and_are_accepted(tmp_path):
    files = {
        "mixture.json": {"$schema": "s.json", "$ref": "base.json", "seed": 3},
        "base.json": {"$schema": "s.json", "datasets": [{"$ref": "arm.json", "name": "left"}]},
        "arm.json": ENTRY | {"episodes": {"$ref": "episodes.json"}},
        "episodes.json": [1, 2],
    }
    for name, document in files.items():
        (tmp_path / name).write_text(json.dumps(document))
    config = load_mixture(tmp_path / "mixture.json")
    assert (config.seed, config.datasets[0].name, config.datasets[0].episodes) == (
        3,
        "left",
        [1, 2],
    )
    for document in (files["mixture.json"], files["base.json"], {"datasets": [files["arm.json"]]}):
        assert problems(document) == []


def mixtures_among(paths):
    documents = {path: read_values(path) for path in paths if path.suffix in (".json", ".yaml")}
    return {
        path: document
        for path, document in documents.items()
        if isinstance(document, dict) and document.keys() & {"datasets", "dataset_mixture"}
    }


def assert_all_accepted(mixtures, at_least):
    assert len(mixtures) >= at_least
    assert {str(path): problems(m) for path, m in mixtures.items() if problems(m)} == {}


def test_the_examples_are_accepted():
    assert_all_accepted(mixtures_among((ROOT / "examples").glob("*/*")), at_least=4)


def test_real_mixtures_are_accepted(shared):
    assert_all_accepted(mixtures_among((shared / "mixtures").rglob("*")), at_least=5)


def test_the_manuals_mixtures_are_accepted(tmp_path):
    for page in (ROOT / "docs").rglob("*.md"):
        blocks = re.findall(r"^```(yaml|json)\n(.*?)^```", page.read_text(), re.M | re.S)
        for number, (language, text) in enumerate(blocks):
            # Other blocks are excerpts, or the output of a command.
            if re.search(r'^datasets:|^  "datasets": \[', text, re.MULTILINE):
                (tmp_path / f"{page.parent.name}-{page.stem}-{number}.{language}").write_text(text)
    assert_all_accepted(mixtures_among(tmp_path.iterdir()), at_least=10)
