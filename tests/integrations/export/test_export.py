"""`robomix export`."""

import json
import time
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

import robomix
from robomix.integrations.export.output_folder import Export, folder_names, read_files, write_export
from tests.support.datasets import make_dataset, smooth
from tests.support.disks import no_room
from tests.support.hub import mock_hub


def read(path):
    return json.loads(path.read_text())


def test_openpi_gets_exact_statistics_per_head_and_the_tokenizer(saved, arm, hand, cli):
    bundle = saved([arm, hand], profile="openpi")
    done = cli("export", bundle, "--to", "openpi")
    assert (done.code, done.err) == (0, "")
    for key, stats in read(bundle / "stats.json")["heads"].items():
        names = ("mean", "std", "q01", "q99")
        expected = {role: {name: stats[role][name] for name in names} for role in stats}
        assert read(bundle / "export/openpi" / key / "norm_stats.json") == {"norm_stats": expected}
    assert read_files(bundle / "export/openpi/tokenizer") == read_files(bundle / "tokenizer")


def test_a_resting_dimension_stays_bounded_under_openpis_formula(saved, tmp_path, cli):
    actions = [smooth(200, 2, n) * [1, 0] for n in range(3)]
    for episode in actions:
        episode[100, 1] = 7
    root = make_dataset(tmp_path / "arm", actions)
    assert "huge numbers: arm actions [1]" in cli("export", saved([root]), "--to", "openpi").err
    bundle = saved([root], profile="openpi")
    assert cli("export", bundle, "--to", "openpi").code == 0
    stats = read(bundle / "export/openpi/arm/norm_stats.json")["norm_stats"]["actions"]
    theirs = (actions[0] - stats["q01"]) / (np.subtract(stats["q99"], stats["q01"]) + 1e-6) * 2 - 1
    np.testing.assert_allclose(
        robomix.Bundle.load(bundle).normalize(actions[0], "arm"), theirs, atol=1e-9
    )
    assert np.abs(theirs).max() <= 5
    assert read(bundle / "stats.json")["heads"]["arm"]["actions"]["q99"][1] == 0


def test_lerobot_gets_one_chosen_head_under_its_own_keys(saved, arm, hand, tmp_path, cli):
    bundle, out = saved([arm, hand]), tmp_path / "out"
    done = cli("export", bundle, "--to", "LeRobot", "--head", "hand", "--out", out)
    assert "--for lerobot" in done.err
    exact = read(bundle / "stats.json")["heads"]["hand"]
    assert read(out / "hand/stats.json") == {
        key: exact[role] | {"count": [exact[role]["count"]]}
        for key, role in (("action", "actions"), ("observation.state", "state"))
    }
    assert not (out / "arm").exists()


def test_only_unedited_exports_are_replaced(saved, arm, tmp_path, cli):
    out = tmp_path / "out"
    export = ["export", tmp_path / "bundle", "--to", "openpi", "--out", out]
    for ratio in (0.2, 0.6):
        saved([arm], {"val_split_ratio": ratio})
        assert cli(*export).code == 0
    (out / "arm/norm_stats.json").write_text("mine")
    before = read_files(out)
    saved([arm])
    done = cli(*export)
    assert done.code == 2
    assert "would replace arm/norm_stats.json" in done.err
    assert read_files(out) == before


def test_an_export_that_fails_halfway_changes_no_file(saved, arm, tmp_path):
    bundle, out = robomix.Bundle.load(saved([arm])), tmp_path / "out"
    write_export(out, Export({"a/small": b"old", "b/large": b"old"}), bundle)
    before, new = read_files(out), {"a/small": b"new", "b/large": bytes(5000)}
    with no_room(beyond=1000), pytest.raises(OSError) as failure:
        write_export(out, Export(new), bundle)
    assert read_files(out) == before
    assert failure.value.filename == str(out)
    assert write_export(out, Export(new), bundle) == read_files(out)


def test_an_export_that_is_stopped_among_its_renames_is_completed_by_the_next(
    saved, arm, tmp_path, monkeypatch
):
    bundle, out = robomix.Bundle.load(saved([arm])), tmp_path / "out"
    old, new, newer = (Export(dict.fromkeys("ab", text)) for text in (b"1", b"2", b"3"))
    write_export(out, old, bundle)
    rename = Path.replace

    def stopping(source, target):
        if target == out / "b":
            raise KeyboardInterrupt
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stopping)
        write_export(out, new, bundle)
    # Had the record stayed behind, `a` would now count as somebody's edit.
    assert write_export(out, newer, bundle) == read_files(out)


@pytest.mark.parametrize("inside", ["", "meta", "new/deep", "meta/info.json"])
def test_nothing_is_written_into_a_dataset(saved, arm, cli, inside):
    before = read_files(arm)
    assert cli("export", saved([arm]), "--to", "lerobot", "--out", arm / inside).code == 2
    assert read_files(arm) == before


def test_folder_names_are_distinct_and_stay_inside():
    keys = ["a::b", "A/b", "a#b", "../../x", "..", "tokenizer", "臂"]
    assert list(folder_names(keys).values()) == [
        "a_b", "A_b_2", "a_b_3", "x", "head", "tokenizer_2", "head_2",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--to", "openpy"], "Did you mean 'openpi'"),
        (["--to", "openpi", "--head", "leg"], "no robot dataset or head 'leg'"),
        (["--to", "opentau", "--head", "arm"], "--head does not go with"),
        (["--to", "hub"], "needs --repo-id"),
        (["--to", "hub", "--repo-id", 'a/b")'], "not a Hub id"),
    ],
)
def test_a_wrong_call_says_why_and_writes_nothing(saved, arm, cli, flags, advice):
    bundle = saved([arm])
    done = cli("export", bundle, *flags)
    assert done.code == 2
    assert advice in done.err
    assert not (bundle / "export").exists()


def test_the_opentau_mixture_is_plain_and_resolves_to_the_same(saved, arm, hand, cli):
    entries = [{"root": arm, "episodes": [0, 1]}, {"root": hand, "name": "H"}, {"root": arm}]
    fields = {"weights": "uniform", "seed": 3, "skip_broken": True, "val_split_ratio": 0.4}
    bundle = saved([*entries, {"vqa": "dummy"}, {"root": arm.parent / "gone"}], fields)
    assert "gone (skipped as broken)" in cli("export", bundle, "--to", "opentau").err
    plain = read(bundle / "export/opentau/mixture.json")
    assert plain.keys() == {"datasets", "weights", "val_split_ratio"}
    assert plain["weights"] == [0.25] * 4
    assert plain["datasets"][1] == {
        "repo_id": "H",
        "root": str(hand),
        "data_features_name_mapping": {
            "actions": "action",
            "state": "observation.state",
            "prompt": "task",
            "response": "response",
        },
    }
    again = robomix.Mixture.open(bundle / "export/opentau/mixture.json")
    assert again.names == ["arm#0", "H", "arm#1", "dummy"]


def test_hold_out_lists_only_the_training_episodes(saved, arm, cli):
    bundle = saved([arm], {"val_split_ratio": 0.4}, profile="opentau")
    assert "--exact-stats" in cli("export", bundle, "--to", "opentau", "--hold-out").err
    [entry] = read(bundle / "export/opentau/mixture.json")["datasets"]
    assert entry["episodes"] == read(bundle / "manifest.json")["datasets"]["arm"]["train_episodes"]


def test_parts_of_one_column_become_an_index(saved, hand, cli):
    parts = {"wrist": {"start": 3, "end": 5}, "thumb": {"start": 0, "end": 1}}
    (hand / "meta/modality.json").write_text(json.dumps({"action": parts}))
    entry = {
        "root": hand,
        "data_features_name_mapping": {"actions": ["action.wrist", "action.thumb"]},
        "action_index": [2, 1],
        "use_delta_joint_actions": True,
        "delta_action_state_map": {1: 4},
    }
    bundle = saved([entry])
    assert cli("export", bundle, "--to", "opentau").code == 0
    mixtures = {"datasets": [entry]}, bundle / "export/opentau/mixture.json"
    np.testing.assert_array_equal(*(robomix.Mixture.open(m).chunks("hand", 1)[0] for m in mixtures))


class Quiz:
    def __len__(self):
        return 4

    def __getitem__(self, row):
        return {"image": np.full((8, 8, 3), row, np.uint8), "prompt": "?", "response": "!"}


def test_what_opentau_cannot_express_is_refused_unless_left_out(saved, arm, hand, cli):
    joined = {"actions": ["action", "observation.state"]}
    bundle = saved([arm, {"root": hand, "data_features_name_mapping": joined}, {"dataset": Quiz()}])
    done = cli("export", bundle, "--to", "opentau")
    assert done.code == 2
    assert "hand (OpenTau reads the actions from one column" in done.err
    assert "Quiz (its VQA data" in done.err
    assert "Left out" in cli("export", bundle, "--to", "opentau", "--partial").err
    [entry] = read(bundle / "export/opentau/mixture.json")["datasets"]
    assert entry["repo_id"] == "arm"


def test_a_pushed_tokenizer_has_a_card_and_loads_by_its_id(saved, arm, tmp_path, cli):
    bundle = saved([{"root": arm, "name": "<b>|[x](y)"}], profile="opentau")
    with mock_hub(tmp_path / "hub", logged_in=True) as hub:
        for _ in range(2):
            assert cli("export", bundle, "--to", "hub", "--repo-id", "lab/fast").code == 0
        files, pushed = hub.files("lab/fast", kind="model"), robomix.Tokenizer.load("lab/fast")
    assert pushed.fingerprint == robomix.Bundle.load(bundle).tokenizer.fingerprint
    assert "opentau_action_norm.json" in files
    assert b'from_pretrained("lab/fast"' in files["README.md"]
    assert b"<b>" not in files["README.md"]
    assert not any(str(tmp_path).encode() in content for content in files.values())


def test_a_push_spares_other_peoples_files_and_explains_a_refusal(saved, arm, tmp_path, cli):
    push = ["export", saved([arm]), "--to", "hub", "--repo-id", "lab/policy"]
    with mock_hub(tmp_path / "hub", logged_in=True) as hub:
        hub.add("lab/policy", {"README.md": b"mine"}, kind="model")
        assert "already has README.md" in cli(*push).err
        assert hub.files("lab/policy", kind="model") == {"README.md": b"mine"}
    with mock_hub(tmp_path / "anonymous"):
        done = cli(*push)
    assert done.code == 1
    assert "hf auth login" in done.err


@pytest.fixture
def push(saved, arm, tmp_path, cli, monkeypatch):
    """The mock Hub and a call that pushes to it. Waits between tries take no time."""
    command = ["export", saved([arm]), "--to", "hub", "--repo-id", "lab/fast"]
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with mock_hub(tmp_path / "hub", logged_in=True) as hub:
        yield hub, lambda: cli(*command)


@pytest.mark.parametrize("trouble", ["busy", "dropped", "silent"])
def test_each_request_of_a_push_is_tried_again(push, monkeypatch, trouble):
    hub, run = push
    if trouble == "silent":
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.3)
    for route in ("repos/create", "/tree/", "/commit/"):
        if trouble == "busy":
            hub.fail(1, status=503, matching=route)
        else:
            hub.drop(1, matching=route, stall=trouble == "silent")
    assert run().code == 0
    assert "tokenizer.json" in hub.files("lab/fast", kind="model")


def test_a_push_gives_up_on_a_hub_that_stays_silent(push, monkeypatch):
    hub, run = push
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.02)
    hub.drop(4, stall=True)
    done = run()
    assert done.code == 1
    assert "Cannot push to lab/fast: The Hub gave no answer" in done.err


def test_features_are_left_out_of_an_opentau_mixture_only_on_request(tmp_path, cli):
    features = {"state": {"offsets": [-4, 0]}}
    config = {"datasets": [{"root": make_dataset(tmp_path / "arm")}], "features": features}
    robomix.fit(robomix.Mixture.open(config, 4), 100).save(tmp_path / "bundle")
    export = "export", tmp_path / "bundle", "--to", "opentau", "--out", tmp_path / "out"
    refused = cli(*export)
    assert refused.code == 2 and "features state" in refused.err
    assert not (tmp_path / "out").exists()
    assert cli(*export, "--partial").code == 0
    assert "features" not in read(tmp_path / "out/mixture.json")
