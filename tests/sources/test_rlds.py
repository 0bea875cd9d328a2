import contextlib
import io
import json
import os
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import robomix
from robomix.sources import Fault, cache_folder, open_root
from robomix.sources.rlds import records, shards
from tests.support import formats
from tests.support.formats import example, record, tensor, write_rlds, write_shards
from tests.support.sources import CAMERA, LENGTHS, episodes

SHARD = "demos-train.tfrecord-00001-of-00003"


def opened(root, **fields):
    config = {"datasets": [{"root": root, **fields}], "val_split_ratio": 0}
    return robomix.Mixture.open(config).robots[0]


def test_a_split_is_named_and_numbers_its_own_episodes(tmp_path):
    root = write_rlds(tmp_path / "a", episodes(), val=episodes(5)[:2])
    train, val = opened(root), opened(root, split="val")
    assert (len(train.whole.episodes), val.whole.episodes.tolist()) == (5, [0, 1])
    np.testing.assert_array_equal(val.values("actions")[:12], episodes(5)[0]["action"])
    assert train.origin != val.origin
    with pytest.raises(robomix.ConfigError, match=r"no split 'vall'.*Did you mean 'val'"):
        opened(root, split="vall")


def test_the_parent_folder_gives_its_newest_version(tmp_path):
    for version, count in (("1.9.0", 2), ("1.10.0", 3)):
        write_rlds(tmp_path / "a" / version, episodes()[:count])
    with pytest.warns(robomix.RobomixWarning, match=r"Using 1\.10\.0, and ignoring 1\.9\.0"):
        assert len(opened(tmp_path / "a").whole.episodes) == 3


@pytest.mark.parametrize("version", ["", "1.0.0"])
@pytest.mark.parametrize(
    "absent", [["dataset_info.json"], ["features.json"], ["features.json", "dataset_info.json"]]
)
def test_an_incomplete_download_is_told_what_it_lacks(tmp_path, version, absent):
    folder = write_rlds(tmp_path / "a" / version, episodes())
    for name in absent:
        (folder / name).unlink()
    with pytest.raises(robomix.DataError, match=rf"{folder} .* lacks {' and '.join(absent)}\. "):
        opened(tmp_path / "a")


def test_init_says_what_an_incomplete_download_lacks(tmp_path):
    write_rlds(tmp_path / "data/a", episodes())
    (write_rlds(tmp_path / "data/b/1.0.0", episodes(1)) / "dataset_info.json").unlink()
    [skipped] = robomix.init(tmp_path / "data", tmp_path / "m.yaml")["skipped"]
    assert "lacks dataset_info.json" in skipped["reason"]


def test_parts_of_an_action_are_joined_in_the_usual_order(tmp_path):
    parts = {"terminate_episode": 1, "gripper_closedness_action": 1, "world_vector": 3}
    steps = {f"action.{n}": np.full((4, w), len(n), np.float32) for n, w in parts.items()}
    steps["observation.natural_language_instruction"] = ["a", "a", "b", "é"]
    entry = opened(write_rlds(tmp_path, [steps]))
    assert entry.values("actions")[0].tolist() == [12, 12, 12, 25, 17]
    assert entry.prompts(range(4)) == ["a", "a", "b", "é"]


def test_other_parts_are_listed_and_asked_about(tmp_path):
    steps = {f"action.{name}": np.ones((4, 7), np.float32) for name in ("actions", "rel_world")}
    with pytest.raises(robomix.ConfigError, match=r"action\.actions, action\.rel_world\. Choose"):
        opened(write_rlds(tmp_path, [steps]))


def test_without_an_obvious_state_the_candidates_are_listed(tmp_path):
    names = ("action", "observation.joint_pos", "observation.gripper", "reward")
    root = write_rlds(tmp_path, [dict.fromkeys(names, np.ones((4, 2), np.float32))])
    with pytest.warns(match=r"taken from observation\.gripper, observation\.joint_pos\. "):
        assert opened(root).state_dim == 0


@pytest.mark.parametrize("encoding", ["none", "bytes", "zlib"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64", "uint64", "bool"])
def test_tensors_of_every_type_and_encoding(tmp_path, dtype, encoding):
    values = np.array([[0, 1, -3], [200, -(2**15), 1]]).astype(dtype).reshape(2, 3, 1)
    root = write_rlds(
        tmp_path, [{"action": values}], {"action": tensor(dtype, 3, 1, encoding=encoding)}
    )
    np.testing.assert_array_equal(opened(root).values("actions"), values[..., 0])


def test_pictures_as_compressed_tensors(tmp_path):
    leaves = {CAMERA: tensor("uint8", 48, 64, 3, encoding="zlib")}
    clip = open_root(write_rlds(tmp_path, episodes(), leaves)).clip(2, CAMERA)
    np.testing.assert_array_equal([*clip.read([1, 5], (48, 64))], episodes()[2][CAMERA][[1, 5]])


def test_shards_are_scanned_once_and_a_picture_is_read_alone(tmp_path, monkeypatch):
    root = write_rlds(tmp_path, episodes())
    open_root(root)
    shards._index.cache_clear()
    monkeypatch.setattr(shards, "_scan", None)
    [cell] = open_root(root).clip(3, CAMERA).cells([4])
    assert cell == formats.encoded(episodes()[3][CAMERA][4])


def test_indexing_lists_no_folder_for_each_shard_and_keeps_one_index_of_it(tmp_path, monkeypatch):
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    for value in (1, 2):
        root = write_rlds(tmp_path, [{"action": np.full((value, 2), 1.0)}] * 20, per_shard=1)
        assert set(open_root(root).info.lengths.values()) == {value}
    assert len(listed) < 20
    assert len(list(Path(cache_folder(str(root))).glob("*.npz"))) == 20


@pytest.mark.parametrize(
    ("damage", "lost", "said"),
    [
        (lambda data: data[:-9], [3], "is cut short in the record at byte"),
        (lambda data: data[:5], [2, 3], "is cut short at byte 0"),
        (
            lambda data: data[:99] + b"?" + data[100:],
            [2],
            "record at byte 12 that fails its checksum",
        ),
        (lambda data: b"?" + data[1:], [2, 3], "no valid record at byte 0"),
        (lambda data: record(b"\x0a\xff") * 2, [2, 3], "is not a valid tf.Example"),
        (lambda data: b"", [2, 3], "ends after 0 records"),
        (lambda data: None, [2, 3], "is missing"),
    ],
)
def test_damage_is_located_and_spares_the_other_episodes(tmp_path, damage, lost, said):
    path = write_rlds(tmp_path, episodes()) / SHARD
    data = damage(path.read_bytes())
    path.unlink() if data is None else path.write_bytes(data)
    with pytest.raises(robomix.DataError, match=rf"episode {lost[0]}.*{SHARD}.* {said}"):
        opened(tmp_path)
    frames = sum(LENGTHS) - sum(LENGTHS[episode] for episode in lost)
    assert len(opened(tmp_path, excluded_episodes=lost).values("actions")) == frames


def test_a_picture_that_is_damaged_later_is_not_shown(tmp_path):
    source, path = open_root(write_rlds(tmp_path, episodes())), tmp_path / SHARD
    data = bytearray(path.read_bytes())
    data[data.index(b"\x89PNG") + 60] ^= 1
    path.write_bytes(data)
    with pytest.raises(robomix.DataError, match=f"{SHARD} (changed|is damaged)"):
        next(source.clip(2, CAMERA).read([0], (8, 8)))


def test_a_column_of_another_length_faults_its_episode(tmp_path):
    given = [episode | {"reward": np.zeros(len(episode["action"]))} for episode in episodes()]
    given[1]["action"] = given[1]["action"][:-1]
    blocks = open_root(write_rlds(tmp_path, given)).read([0, 1], ["action"])
    [fault] = [block for block in blocks if isinstance(block, Fault)]
    assert fault.message.startswith("episode 1: action has 6 frames, but the episode has 7.")


def test_lengths_and_zlib_buffers_allocate_nothing(tmp_path):
    length = struct.pack("<Q", 2**30)
    bomb = zlib.compress(bytes(2**26))
    tracemalloc.start()
    with pytest.raises(ValueError, match="cut short"):
        next(records.read_records(io.BytesIO(length + formats.checksum(length)), 12))
    with pytest.raises(ValueError, match="does not decompress to the 28 bytes"):
        records.inflated(bomb, 28)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"filepathTemplate": "../{SHARD_INDEX}"}, "a file in this folder"),
        ({"shardLengths": ["99999999999"]}, "10,000,000 at most"),
        ({"shardLengths": ["9999996", "2", "1"]}, "claims 9,999,999 episodes, but the shards lack"),
        ({"shardLengths": ["1"] * 100_001}, "100,000 shards at most"),
        (
            {"shardLengths": ["1", "1", "1"]},
            "has 2 records, but dataset_info.json says that it has 1",
        ),
        ({"shardLengths": None}, "dataset_info.json is unreadable"),
    ],
)
def test_wrong_metadata_is_refused(tmp_path, change, said):
    path = write_rlds(tmp_path, episodes()) / "dataset_info.json"
    info = json.loads(path.read_text())
    info["splits"][0] |= change
    path.write_text(json.dumps(info))
    with pytest.raises(robomix.DataError, match=said):
        open_root(tmp_path)


@given(st.lists(st.integers(-(2**63), 2**63 - 1)), st.booleans())
def test_integers_come_back_packed_or_not(values, is_packed):
    stored = formats.field(3, b"".join(b"\x08" + formats.varint(value) for value in values))
    stored = formats.feature(np.array(values, np.int64)) if is_packed else stored
    assert records.numbers(stored, records.INTEGERS).tolist() == values
    assert records.count(stored, (0, len(stored)), records.INTEGERS) == len(values)


_LEAVES = {
    "action": tensor("float32", 2),
    "flags": tensor("int64", 2),
    "packed": tensor("float64", 2, encoding="zlib"),
    "task": {"text": {}},
    "image": tensor("uint8", 8, 8, 3, kind="image"),
}
_STEPS = {
    "action": np.ones((2, 2), np.float32),
    "flags": np.array([[1, -1], [300, 0]]),
    "packed": np.ones((2, 2)),
    "task": ["a", "b"],
    "image": np.zeros((2, 8, 8, 3), np.uint8),
}
_EXAMPLE = example({f"steps/{n}": formats.stored(v, _LEAVES[n]) for n, v in _STEPS.items()})
_EDITS = st.tuples(st.integers(0, len(_EXAMPLE)), st.integers(0, 3), st.binary(max_size=11))


@settings(max_examples=300)
@given(st.lists(_EDITS, min_size=1, max_size=3), st.booleans())
def test_fuzzed_records_give_rows_or_located_faults(tmp_path_factory, edits, has_checksums):
    root = write_rlds(tmp_path_factory.mktemp("fuzz"), [_STEPS], _LEAVES)
    data = _EXAMPLE if has_checksums else record(_EXAMPLE)
    for place, cut, added in edits:
        data = data[:place] + added + data[place + cut :]
    [path] = root.glob("*tfrecord*")
    path.write_bytes(record(data) if has_checksums else data)
    source = open_root(root)
    blocks = [
        *source.info.faults,
        *source.read(list(source.info.lengths), list(source.info.columns)),
    ]
    for block in blocks:
        if isinstance(block, Fault):
            assert path.name in block.message
        else:
            assert {len(cells) for cells in block.columns.values()} == {source.info.lengths[0]}
    with contextlib.suppress(robomix.DataError):
        for episode in source.info.lengths:
            if hasattr(clip := source.clip(episode, "image"), "read"):
                assert next(clip.read([0], (8, 8))).dtype == np.uint8


def _schema_leaves(feature, key=""):
    if "featuresDict" in feature:
        for name, inner in feature["featuresDict"].get("features", {}).items():
            yield from _schema_leaves(inner, f"{key}/{name}".lstrip("/"))
    elif key == "steps":
        yield from _schema_leaves(feature["sequence"]["feature"], key)
    elif "sequence" not in feature:
        yield key, feature


def _generated(leaf, steps, random):
    described = leaf.get("tensor") or leaf.get("image") or {"dtype": "string"}
    shape = [steps, *(abs(int(side)) for side in described.get("shape", {}).get("dimensions", ()))]
    if described["dtype"] == "string":
        return random.choice(["open", "close"], shape)
    if "image" in leaf and described["dtype"] == "float32":
        return np.zeros((*shape[:3], 4), np.uint8)
    # Only the first values differ, so that large arrays are quick to write.
    values = np.zeros(shape, described["dtype"])
    values.reshape(steps, -1)[:, :30] = random.integers(
        0, 99, values.reshape(steps, -1)[:, :30].shape
    )
    return values


def test_generated_episodes_of_every_open_x_schema(shared, tmp_path):
    paths, unclear = sorted(shared.glob("other-formats/oxe_schemas/**/features.json")), []
    assert len(paths) == 62
    for number, path in enumerate(paths):
        schema, random = json.loads(path.read_text()), np.random.default_rng(number)
        leaves = dict(_schema_leaves(schema))
        values = {
            k: _generated(own, 1 + k.startswith("steps/"), random) for k, own in leaves.items()
        }
        if "steps/is_last" in values:
            values["steps/is_last"][:] = 0
        stored = example({key: formats.stored(values[key], leaves[key]) for key in leaves})
        root = write_shards(tmp_path / f"{number}", schema, {"train": [[stored]]})
        info = json.loads(path.with_name("dataset_info.json").read_text())
        info["splits"] = [own | {"shardLengths": ["1"]} for own in info["splits"]]
        (root / "dataset_info.json").write_text(json.dumps(info | {"name": "demos"}))

        source = open_root(root)
        named = {key.removeprefix("steps/").replace("/", "."): key for key in sorted(leaves)}
        tensors = [name for name, key in named.items() if "image" not in leaves[key]]
        [rows] = source.read([0], tensors)
        for name in tensors:
            expected = values[named[name]].reshape(len(values[named[name]]), -1)
            assert (np.reshape(rows.columns[name], (2, -1)) == expected).all(), (path, name)
        for name in source.info.cameras.keys() - source.info.non_colour:
            [_, cell] = source.clip(0, name).cells([0, 1])
            assert np.shape(Image.open(io.BytesIO(cell))) == values[named[name]].shape[1:]
        try:
            entry = opened(root)
        except robomix.RobomixError as error:
            assert "data_features_name_mapping" in str(error)
            unclear.append(path.relative_to(shared).parts[2])
        else:
            assert entry.cameras and set(entry.prompts([0, 1])) <= {"open", "close"}
    assert unclear == ["bc_z", "mt_opt", "taco_play", "tidybot"]
