import contextlib
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robomix import ConfigError, Mixture, RobomixError, RobomixWarning
from robomix.base import limits
from robomix.mixture.config import EntryConfig, MixtureConfig, load_mixture, read_document
from tests.support.datasets import make_dataset, write_mixture

ENTRY = {"repo_id": "lab/arm"}
PLAIN = {"datasets": [ENTRY | {"episodes": [1, 10]}], "val_split_ratio": 0.2}


def test_every_shared_mixture_parses(shared):
    substitutions = shared / "mixtures/opentau/prompt_substitutions_example.json"
    files = set((shared / "mixtures").rglob("*.json")) - {substitutions}
    sizes = {path.name: len(load_mixture(path).datasets) for path in files}
    assert sizes["so101_community_mixture.json"] == 3230
    assert sizes["train_with_ref.json"] == 1
    entry = EntryConfig(**ENTRY, prompt_substitutions=read_document(substitutions))
    assert len(entry.prompt_substitutions) == 6


def test_a_train_config_gives_its_mixture_chunk_and_seed():
    config = load_mixture({"dataset_mixture": PLAIN, "action_chunk": 10, "seed": 7, "policy": {}})
    assert (config.val_split_ratio, config.action_chunk, config.seed) == (0.2, 10, 7)


def test_unused_fields_are_listed_once():
    entry = ENTRY | {"video_backend": "pyav"}
    with pytest.warns(RobomixWarning) as caught:
        load_mixture({"datasets": [entry, entry], "emit_fps": True})
    (warning,) = caught
    assert "only under `robomix launch opentau`: emit_fps. " in str(warning.message)
    assert str(warning.message).endswith("accepted but unused: video_backend.")


def test_opentau_sequence_fields_are_accepted_at_their_defaults_only():
    defaults = {"sequence_length": 1, "sequence_stride": None, "pair_episodes": False}
    saved = {"datasets": [ENTRY | {"ambiguous_prompt": None}], **defaults}
    assert len(load_mixture({"dataset_mixture": saved}).datasets) == 1
    others = {"sequence_length": 4, "sequence_stride": 50, "pair_episodes": True}
    for field, value in others.items():
        with pytest.raises(ConfigError, match=f"{field}: robomix does not support"):
            load_mixture(saved | {field: value})
    with pytest.raises(ConfigError, match=r"ambiguous_prompt: .* set it to null"):
        load_mixture({"datasets": [ENTRY | {"ambiguous_prompt": "Open the drawer."}]})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"wieghts": [1]}, "unknown key 'wieghts'. Did you mean 'weights'"),
        ({"Weights": [1]}, "Did you mean 'weights'"),
        ({"weights": [1, 2]}, "2 weights for 1 datasets"),
        ({"weights": [-1]}, r"weights\[0\]: .*greater than or equal to 0"),
        ({"weights": [float("nan")]}, r"weights\[0\]"),
        ({"weights": "even"}, "'frames' or 'uniform'"),
        ({"val_split_ratio": 20}, "val_split_ratio"),
        ({"val_split_ratio": True}, "needs a number"),
        ({"action_freq": 0}, "action_freq"),
        ({"datasets": []}, "at least 1"),
        ({"datasets": ["lab/arm"]}, r'datasets\[0\]: an entry is an object like {"root"'),
        ({"datasets": [3]}, r"datasets\[0\]: Input should be an object"),
        ({"datasets": [{"path": "arm"}]}, "unknown key 'path'. Did you mean 'root'"),
        ({"chunk_size": 10}, "unknown key 'chunk_size'. Did you mean 'action_chunk'"),
        ({"datasets": [ENTRY] * (limits.ENTRIES + 1)}, "limit of 100,000"),
    ],
)
def test_a_wrong_mixture_field_is_named(fields, message):
    with pytest.raises(ConfigError, match=message):
        load_mixture(PLAIN | fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"episode": [1]}, "Did you mean 'episodes'"),
        ({"episodes": [1.5]}, r"episodes\[0\]"),
        ({"vqa": "dummy"}, "Remove one"),
        ({"action_index": [0, 0]}, "twice"),
        ({"state_index": []}, "at least 1"),
        ({"data_features_name_mapping": {"action": "a"}}, "Did you mean 'actions'"),
        ({"use_delta_joint_actions": True}, "both or neither"),
        (
            {
                "use_delta_joint_actions": True,
                "delta_action_state_map": {"2": 0},
                "action_index": [0],
            },
            "dimension 2, which action_index drops",
        ),
    ],
)
def test_a_wrong_entry_field_names_the_entry(fields, message):
    with pytest.raises(ConfigError, match=rf"datasets\[1\] \(lab/arm\).*{message}"):
        load_mixture({"datasets": [{"vqa": "dummy"}, ENTRY | fields]})


YAML = "datasets:\n  - repo_id: lab/arm\n    episodes: [1, 10]\nval_split_ratio: 0.2\n"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("m.json", json.dumps(PLAIN).encode("utf-8-sig")),
        ("m.JSON", json.dumps(PLAIN, indent=1).replace("\n", "\r\n").encode("utf-16")),
        ("m.json", json.dumps(PLAIN).replace("0.2", '"0.2"').replace("10", '"10"').encode()),
        ("m.yaml", YAML.encode()),
        ("m.YML", YAML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("m.yaml", YAML.replace("10", "010").replace("0.2", "2e-1").encode()),
        ("mixture", json.dumps(PLAIN).encode()),
    ],
    ids=["bom", "utf16-crlf", "quoted", "yaml", "yaml-bom-crlf", "yaml-not-octal", "no-suffix"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert load_mixture(tmp_path / name) == load_mixture(PLAIN)


def test_words_match_in_any_letter_case():
    config = load_mixture(PLAIN | {"weights": "Uniform", "vector_resample_strategy": "LINEAR"})
    assert (config.weights, config.vector_resample_strategy) == ("uniform", "linear")


@pytest.mark.parametrize(
    "root",
    [
        "mes données/bras",
        "mes données\\bras",
        "~/bras",
        unicodedata.normalize("NFD", "mes données/bras"),
    ],
)
def test_a_root_is_found_as_people_type_it(tmp_path, monkeypatch, root):
    make_dataset(tmp_path / "mes données/bras")
    monkeypatch.setenv("HOME", str(tmp_path / "mes données"))
    assert Mixture.open(write_mixture(tmp_path / "m.json", [root])).names == ["bras"]


def test_a_root_is_tried_beside_the_file_that_wrote_it_then_in_the_working_directory(
    tmp_path, monkeypatch
):
    for folder, dims in (("included/arm", 2), ("arm", 3), ("cwd/arm", 4), ("cwd/other", 5)):
        make_dataset(tmp_path / folder, dims=dims)
    write_mixture(tmp_path / "included/part.json", ["arm", "other"])
    (tmp_path / "top.json").write_text('{"$ref": "included/part.json"}')
    monkeypatch.chdir(tmp_path / "cwd")
    assert [e.action_dim for e in Mixture.open(tmp_path / "top.json").robots] == [2, 5]


def test_a_missing_file_is_not_taken_for_a_hub_id():
    assert load_mixture("lab/arm").datasets[0].repo_id == "lab/arm"
    with pytest.raises(ConfigError, match="does not exist"):
        load_mixture("configs/mixture.json")


KEYS = st.sampled_from(
    [*MixtureConfig.model_fields, *EntryConfig.model_fields, "$ref", "dataset_mixture", "power"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(
    top=st.dictionaries(KEYS, VALUES, max_size=2), entry=st.dictionaries(KEYS, VALUES, max_size=2)
)
def test_any_values_give_a_config_or_our_error(tmp_path_factory, top, entry):
    path = tmp_path_factory.getbasetemp() / "values.json"
    path.write_text(json.dumps({"datasets": [ENTRY | entry]} | top))
    with contextlib.suppress(RobomixError):
        assert isinstance(load_mixture(path), MixtureConfig)


@given(
    st.sampled_from(["json", "yaml"]), st.integers(0, 70), st.integers(0, 5), st.binary(max_size=4)
)
def test_damaged_bytes_give_a_config_or_our_error(tmp_path_factory, suffix, at, cut, noise):
    data = (json.dumps(PLAIN) if suffix == "json" else YAML).encode()
    path = tmp_path_factory.getbasetemp() / f"damaged.{suffix}"
    path.write_bytes(data[:at] + noise + data[at + cut :])
    with contextlib.suppress(RobomixError):
        assert isinstance(load_mixture(path), MixtureConfig)


def test_a_mistyped_path_that_looks_like_a_hub_id_names_the_folder(tmp_path, monkeypatch, issued):
    (tmp_path / "data" / "pour").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    for hub_id in ("data/stack", "lab/puor", "data/puor"):
        assert load_mixture(hub_id).datasets[0].repo_id == hub_id
    [warning] = issued
    assert str(warning.message).endswith("read as a Hub id. Did you mean data/pour?")
