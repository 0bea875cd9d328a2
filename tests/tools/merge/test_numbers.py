"""What is merged, in which order and form, and what one dataset cannot carry."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.spatial.transform import Rotation

import robomix
from robomix import ConfigError, DataError, MemorySource, Mixture, RobomixWarning
from robomix.sources.lerobot import writer
from robomix.storage import cache_dir
from tests.support import motions
from tests.support.datasets import make_dataset, smooth, write_mixture
from tests.support.errors import raises_fault
from tests.support.merged import TAGS, contents, filmed, merged, meta, opened, pictures, prompts


def notes(record):
    return " ".join(record["notes"])


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
def test_episodes_come_in_entry_order_with_their_source_and_exact_statistics(tmp_path, version):
    a = make_dataset(tmp_path / "a", version="v2.0", tasks=["lift", "drop", "lift", "x", "y"])
    b = make_dataset(tmp_path / "b", dims=4, seed=1, tasks=["wipe", "drop", "é", "z", "wipe"])
    chosen = {"action_index": [3, 0, 1], "state_index": [2, 1, 0], "excluded_episodes": [3]}
    mixture = opened({"root": b} | chosen, {"root": a, "episodes": [2, 1]}, val_split_ratio=0.3)
    record, entry = merged(mixture, out := tmp_path / "out", format=version)
    for role, column in (("actions", "action"), ("state", "observation.state")):
        values = np.concatenate([member.values(role) for member in mixture.entries])
        np.testing.assert_array_equal(entry.values(role), values)
        assert entry.values(role).dtype == np.float32
        stats, values = meta(out, "stats.json")[column], values.astype(np.float64)
        assert [stats["q01"], stats["q90"]] == np.quantile(values, [0.01, 0.9], axis=0).tolist()
        np.testing.assert_allclose([stats["mean"], stats["std"]], [values.mean(0), values.std(0)])
        assert stats["count"] == [len(values)] == [record["frames"]]
        own = entry.source.stored_statistics().of(column, [0])
        np.testing.assert_allclose(own["max"], values[:30].max(axis=0))
    assert prompts(entry) == [text for member in mixture.entries for text in prompts(member)]
    assert list(entry.info.columns["task_index"].labels.values()) == ["wipe", "drop", "é", "lift"]
    rows = pq.read_table(out / "data").to_pydict()
    origins = [("b", 0), ("b", 1), ("b", 2), ("b", 4), ("a", 1), ("a", 2)]
    assert list(dict.fromkeys(zip(rows["source"], rows["source_episode"], strict=True))) == origins
    assert rows["index"] == list(range(record["frames"]))
    held_out = [(e.name, episode) for e in mixture.entries for episode in e.val.episodes.tolist()]
    assert [origins[number] for number in record["val_episodes"]] == held_out != []
    assert sorted(record["train_episodes"] + record["val_episodes"]) == list(range(6))
    assert "held-out episodes" in notes(record)
    assert meta(out, "robomix-merge.json") == record
    assert (entry.head, meta(out, "info.json")["codebase_version"]) == ("arm::joint", version)


def test_many_files_keep_their_order_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_FILES_PER_CHUNK", 2)
    monkeypatch.setattr(writer, "_EPISODES_PER_ROW_GROUP", 2)
    mixture = opened(make_dataset(tmp_path / "a"), make_dataset(tmp_path / "b", seed=1))
    monkeypatch.setattr(writer, "DATA_FILE_MB", 3500 / 2**20)
    _, entry = merged(mixture, tmp_path / "out")
    assert len(list(tmp_path.glob("out/data/chunk-00[012]/*"))) == 6
    expected = np.concatenate([member.values("actions") for member in mixture.entries])
    np.testing.assert_array_equal(entry.values("actions"), expected)


@pytest.mark.parametrize("strategy", ["nearest", "linear"])
def test_other_rates_are_refused_or_resampled_as_a_chunk_is(tmp_path, strategy):
    roots = [make_dataset(tmp_path / f"at{fps}", fps=fps, seed=fps) for fps in (30, 20, 15)]
    with pytest.raises(ConfigError, match=r'at30 has 30, at20 has 20.*"action_freq": 15'):
        robomix.merge(opened(*roots), tmp_path / "out")
    mixture = opened(*roots, action_freq=20, vector_resample_strategy=strategy, action_chunk=60)
    _, entry = merged(mixture, tmp_path / "out")
    chunks = [mixture.chunks(name, episode) for name in mixture.names for episode in range(5)]
    expected = [actions[0][~is_pad[0]] for actions, is_pad in chunks]
    assert (entry.fps, entry.whole.lengths.tolist()) == (20, list(map(len, expected)))
    np.testing.assert_array_equal(entry.values("actions"), np.concatenate(expected))
    np.testing.assert_array_equal(entry.values("state"), entry.values("actions") / 2)


@pytest.mark.parametrize("form", ["rot6d", "quat_wxyz"])
def test_groups_are_converted_and_stay_absolute(tmp_path, form):
    entries = [motions.stored("ZYX", 1)[0], motions.stored("quat_xyzw", 2)[0]]
    mixture = motions.opened(*entries, action_space={"relative": True, "rotation": form})
    record, entry = merged(mixture, tmp_path, format="v2.1")
    for role, seed in (("actions", 0), ("state", 1000)):
        position, rotation, grip = motions.motion(seed)
        for values in np.split(entry.values(role), 2):
            np.testing.assert_allclose(values[:, [0, 1, 2, -1]], np.c_[position, grip], atol=1e-12)
            turns = motions.read(values[:, 3:-1], form)
            np.testing.assert_allclose(turns, rotation.as_matrix(), atol=1e-6)
    assert "written absolute" in notes(record)
    assert entry.dimension_names("actions") == mixture.entries[0].dimension_names("actions")
    kind, end = {"rot6d": ("rotation_6d", 9), "quat_wxyz": ("quaternion", 7)}[form]
    assert meta(tmp_path, "modality.json")["action"] == {
        "hand_position": {"start": 0, "end": 3},
        "hand_rotation": {"start": 3, "end": end, "rotation_type": kind},
        "gripper": {"start": end, "end": end + 1},
    }


def test_quaternions_keep_one_sign_through_an_episode_and_in_both_roles(tmp_path):
    turn = Rotation.from_rotvec(np.outer(np.linspace(0, 6, 30), [0, 0, 1])).as_rotvec()
    pose = np.c_[np.zeros((30, 3)), turn]
    groups = {"hand": {"kind": "pose", "dims": list(range(6)), "rotation": "rotvec"}}
    entry = motions.entry(pose, pose, groups)
    fields = {"action_freq": 25, "vector_resample_strategy": "linear"}
    mixture = motions.opened(entry, action_space={"rotation": "quat_xyzw"}, **fields)
    _, entry = merged(mixture, tmp_path)
    np.testing.assert_array_equal(entry.values("actions"), entry.values("state"))
    halves = np.minimum(np.arange(75) * 0.4, 29) * 3 / 29
    np.testing.assert_allclose(entry.values("state")[:, 5:], np.c_[np.sin(halves), np.cos(halves)])


@pytest.mark.parametrize("names", [("both", "left"), ("left", "right")])
def test_a_group_that_a_member_lacks_is_never_filled(tmp_path, names):
    mixture = motions.opened(*(motions.arms(name, seed) for seed, name in enumerate(names)))
    with pytest.raises(
        ConfigError, match=r"cannot mask.*left has left, left_grip.*Keep only the groups"
    ):
        robomix.merge(mixture, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_several_heads_are_refused_unless_one_is_picked_or_only_tags_are_lacking(tmp_path):
    a, b = (make_dataset(tmp_path / name, seed=seed) for seed, name in enumerate("ab"))
    wide = {"root": make_dataset(tmp_path / "wide", dims=5), "robot_type": "big"}
    out = tmp_path / "out"
    with pytest.raises(ConfigError, match=r"arm::joint \(actions 3 wide.*big::joint.*--head\.$"):
        robomix.merge(opened(a, wide), out)
    with pytest.raises(ConfigError, match="If they are one robot"):
        robomix.merge(opened(a, {"root": b, "control_mode": "velocity"}), out)
    with pytest.raises(ConfigError, match="Did you mean 'big::joint'"):
        robomix.merge(opened(a, wide), out, head="big:joint")
    for head in ("arm::joint", "b"):
        record = robomix.merge(opened(a, wide, b), out, head=head)
        assert [dataset["name"] for dataset in record["datasets"]] == ["a", "b"]
        assert record["notes"] == []
    with pytest.warns(RobomixWarning, match="the heads a, b are pooled"):
        robomix.merge({"datasets": [{"root": a}, {"root": b}]}, out)


def test_it_says_what_is_lost(tmp_path):
    a = make_dataset(tmp_path / "a", names={"action": ["x", "y", "z"]})
    b = make_dataset(tmp_path / "b", seed=1, names={"action": ["u", "v", "z"]})
    delta = TAGS | {"use_delta_joint_actions": True, "delta_action_state_map": {"0": 0}}
    image = np.zeros((8, 8, 3), np.uint8)
    entries = [
        delta | {"root": a, "episodes": [0, 1]},
        delta | {"root": a, "episodes": [1], "prompt_substitutions": {"move the block": ["go"]}},
        {"dataset": [{"image": image, "question": "q", "answer": "a"}] * 3, "name": "quiz"},
        delta | {"root": b, "episodes": [0]},
    ]
    mixture = Mixture.open({"datasets": entries, "weights": [1, 1, 1, 8], "val_split_ratio": 0})
    record, entry = merged(mixture, tmp_path / "out")
    assert entry.whole.lengths.tolist() == [30, 40, 40, 30]
    np.testing.assert_array_equal(entry.values("actions")[:30], smooth(30, 3, [0, 0]))
    for words in (
        "is left out: quiz",
        "b has 21.4% of the frames for a share of 80.0%",
        "written absolute",
        "prompt_substitutions apply as samples are drawn",
        "more than once: episode 1 of a#1",
        "named x, y, z, but have other names in b",
    ):
        assert words in notes(record)


def test_prompts_and_responses_follow_their_frames_and_one_number_is_a_plain_column(tmp_path):
    texts = {"task": ["reach"] * 3 + ["grasp"] * 3, "answer": list("abcdef")}
    source = MemorySource([{"action": np.arange(6.0) + 0.1} | texts], fps=10)
    answering = {"source": source, "data_features_name_mapping": {"response": "answer"}}
    silent = {"source": MemorySource([{"action": np.ones(2, "f4"), "task": "grasp"}], 5)}
    mixture = opened(answering | {"name": "a"}, silent | {"name": "b"}, action_freq=5)
    _, entry = merged(mixture, tmp_path)
    assert prompts(entry) == ["reach", "reach", "grasp", "grasp", "grasp"]
    rows = pq.read_table(tmp_path / "data").to_pydict()
    assert (rows["action"], rows["response"]) == ([0.1, 2.1, 4.1, 1, 1], [*"ace", "", ""])
    assert "observation.state" not in rows
    episodes = pq.read_table(tmp_path / "meta/episodes")["tasks"].to_pylist()
    assert episodes == [["reach", "grasp"], ["grasp"]]


def test_modality_keeps_the_parts_that_the_sources_name(tmp_path):
    root = make_dataset(tmp_path / "a", dims=4)
    parts = {"arm": {"start": 0, "end": 3}, "hand": {"start": 3, "end": 4}}
    (root / "meta/modality.json").write_text(json.dumps({"action": parts}))
    merged(opened({"root": root, "action_index": [3, 0, 1]}), tmp_path / "out", format="2.1")
    written = meta(tmp_path / "out", "modality.json")
    assert written["action"] == {"hand": {"start": 0, "end": 1}, "arm": {"start": 1, "end": 3}}
    assert written["state"] == {"state": {"start": 0, "end": 4}}


def test_a_fault_in_the_numbers_is_named_and_no_cache_is_left(tmp_path):
    root = make_dataset(tmp_path / "a", [np.arange(4.0), np.array([0, np.nan, 2])])
    with raises_fault(DataError, "not_finite", "a", 1):
        robomix.merge(root, tmp_path / "out")
    assert not contents(tmp_path / "out")
    mixture = opened({"root": root, "episodes": [0]})
    mixture.load()
    before = set(cache_dir().rglob("*.frames"))
    robomix.merge(mixture, tmp_path / "out")
    assert set(cache_dir().rglob("*.frames")) == before


def test_the_command_prints_the_cost_first_and_json_alone(tmp_path, cli):
    path = write_mixture(tmp_path / "m.json", [make_dataset(tmp_path / "a")])
    dry = cli("merge", path, "--out", tmp_path / "out", "--dry-run")
    assert "Disk cost: about" in dry.out
    assert (dry.code, (tmp_path / "out").exists()) == (0, False)
    done = cli("merge", path, "--out", tmp_path / "out", "--json")
    assert json.loads(done.out) == meta(tmp_path / "out", "robomix-merge.json")
    assert done.err.index("Disk cost") < done.err.index("Writing rows")
    wrong = cli("merge", path, "--out", tmp_path / "out", "--format", "v2")
    assert (wrong.code, "Did you mean 'v2.1'" in wrong.err) == (2, True)


def test_real_arms_merge_with_equal_frames(shared, tmp_path):
    mixture = Mixture.open(shared / "mixtures/real.json")
    with pytest.raises(DataError, match=r"so101_robby_v1.*no videos.*--no-images"):
        robomix.merge(mixture, tmp_path, head="local/so101_robby_v1")
    record, entry = merged(mixture, tmp_path, head="local/so101_robby_v1", images=False)
    members = [mixture.entry(dataset["name"]) for dataset in record["datasets"]]
    assert len(members) > 1
    expected = np.concatenate([member.values("actions") for member in members])
    np.testing.assert_array_equal(entry.values("actions"), expected)


def test_an_entry_that_never_trains_is_left_out(tmp_path):
    a, b = (make_dataset(tmp_path / name, seed=seed) for seed, name in enumerate("ab"))
    wide = {"root": make_dataset(tmp_path / "wide", dims=4), "robot_type": "wide"}
    mixture = opened(a, b, wide, weights=[1, 0, 0])
    record, _ = merged(mixture, tmp_path / "out")
    assert [dataset["name"] for dataset in record["datasets"]] == ["a"]
    assert "left out: b, wide" in notes(record)
    asked_for = robomix.merge(mixture, tmp_path / "other", head="wide", dry_run=True)
    assert [dataset["name"] for dataset in asked_for["datasets"]] == ["wide"]


def test_the_held_out_episodes_can_be_left_out(tmp_path):
    mixture = opened({"root": filmed(tmp_path / "a"), "val_episodes": [1]})
    _, whole = merged(mixture, tmp_path / "all")
    record, entry = merged(mixture, tmp_path / "train", train_only=True)
    assert (record["datasets"][0]["source_episodes"], record["val_episodes"]) == ([0, 2], [])
    rows = np.r_[:6, 14:18]
    np.testing.assert_array_equal(entry.values("actions"), whole.values("actions")[rows])
    np.testing.assert_array_equal(pictures(entry), np.array(pictures(whole))[rows])
    with pytest.raises(ConfigError, match="--force"):
        robomix.merge(mixture, tmp_path / "all", train_only=True)
