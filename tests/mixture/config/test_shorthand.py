import json

import pytest

import robomix
from robomix import ConfigError, DataError, Mixture
from robomix.base import limits
from robomix.mixture.config import load_mixture
from tests.support.datasets import make_dataset, write_mixture

A, B = {"repo_id": "lab/a"}, {"repo_id": "lab/b"}


def written(**mixture):
    return load_mixture(mixture).model_dump(exclude_unset=True)


@pytest.fixture
def lab(tmp_path):
    """Its own name would be a pattern."""
    folder = tmp_path / "lab[1]"
    for seed, name in enumerate(["pour_2", "pour_1", "wipe"]):
        make_dataset(folder / "data" / name, seed=seed, robot_type="arm")
    (folder / "data/pour_notes.txt").write_text("no dataset")
    return folder


def test_defaults_lie_under_each_entry():
    mapping = "data_features_name_mapping"
    defaults = {"control_mode": "eef", "action_index": [0, 1], mapping: {"state": "q"}}
    own = {"control_mode": "joint", "action_index": None, mapping: {"actions": "u"}}
    both = {mapping: {"state": "q", "actions": "u"}}
    long = written(datasets=[A | defaults, B | own | both])
    assert written(defaults=defaults, datasets=[A, B | own]) == long


def test_an_entrys_own_cameras_win_in_either_form():
    listed, mapped = {"cameras": ["top"]}, {"data_features_name_mapping": {"camera1": "side"}}
    [entry] = load_mixture({"defaults": listed, "datasets": [A | mapped]}).datasets
    assert (entry.cameras, entry.mapped_cameras) == (None, {1: "side"})
    [entry] = load_mixture({"defaults": mapped, "datasets": [A | listed]}).datasets
    assert (entry.cameras, entry.mapped_cameras) == (["top"], {})


def test_vqa_entries_take_no_defaults_of_a_robot():
    defaults = {"cameras": ["top"], "episodes": [0], "weight": 2, "val_split_ratio": 0}
    long = written(datasets=[{"vqa": "dummy", "val_split_ratio": 0}], weights=[2])
    assert written(defaults=defaults, datasets=[{"vqa": "dummy"}]) == long


def test_weights_on_entries_are_the_list():
    short = written(defaults={"weight": 1}, datasets=[A | {"weight": "3"}, B, A | {"weight": 0}])
    assert short == written(datasets=[A, B, A], weights=[3, 1, 0])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"defaults": {"camras": []}}, "defaults: unknown key 'camras'. Did you mean 'cameras'"),
        ({"defaults": {"root": "x"}}, "defaults: root names one dataset"),
        ({"defaults": ["x"]}, "defaults: Input should be a valid dictionary"),
        ({"defaults": {"weight": -1}}, r"datasets\[0\] \(lab/a\).weight: .* greater than or equal"),
        ({"defaults": {"weight": 1}, "weights": "frames"}, "both weights and a weight"),
        ({"datasets": [A | {"weight": 2}, B]}, r"but not datasets\[1\]"),
        ({"defaults": {"episodes": [0] * 9999}, "datasets": [A] * 999}, "limit of 5,000,000"),
        ({"datasets": [{"root": "data/**"}]}, r"one \* per level"),
    ],
)
def test_what_is_unclear_is_refused(fields, message):
    with pytest.raises(ConfigError, match=message):
        load_mixture({"datasets": [A, B], **fields})


@pytest.mark.parametrize("pattern", ["data/pour_*", "data\\pour_?", "*/pour_[12]/", " ./data/p* "])
def test_a_pattern_is_an_entry_for_each_folder_in_the_order_of_names(lab, pattern):
    path = write_mixture(lab / "mix.json", [pattern, "data/wipe"], weights=[2, 1])
    assert Mixture.open(path).shares == {"pour_1": 0.4, "pour_2": 0.4, "wipe": 0.2}


def test_a_folder_that_exists_is_no_pattern(lab):
    make_dataset(lab / "data/pour_[12]")
    assert Mixture.open(write_mixture(lab / "mix.json", ["data/pour_[12]"])).names == ["pour_[12]"]


def test_a_pattern_needs_matches_and_has_no_name(lab, monkeypatch):
    with pytest.raises(DataError, match=r"root does not exist; tried .*fold_\*"):
        Mixture.open(write_mixture(lab / "mix.json", ["data/fold_*"]))
    with pytest.raises(ConfigError, match="Remove name and repo_id"):
        load_mixture(write_mixture(lab / "mix.json", [A | {"root": "data/*"}]))
    monkeypatch.setattr(limits, "ENTRIES", 2)
    with pytest.raises(ConfigError, match="more than the limit of 2 datasets"):
        load_mixture(write_mixture(lab / "mix.json", ["data/*"]))


def test_the_short_form_gives_the_long_forms_bundle_and_mended_file(lab, cli):
    def stored(entries, **fields):
        path = write_mixture(lab / "mix.json", entries, **fields)
        robomix.fit(Mixture.open(path, 4), 100).save(lab / "bundle")
        assert cli("check", path, "--write", lab / "ok.json").code == 0
        manifest = json.loads((lab / "bundle/manifest.json").read_text())
        return manifest, Mixture.open(lab / "ok.json", 4).fingerprint

    tag = {"control_mode": "joint"}
    long = [{"root": f"data/{name}"} | tag for name in ("pour_1", "pour_2", "wipe")]
    short = [{"root": "data/pour_*", "weight": 2}, "data/wipe"]
    assert stored(short, defaults=tag | {"weight": 1}) == stored(long, weights=[2, 2, 1])
