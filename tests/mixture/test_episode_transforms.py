"""An entry's `transforms`: their results, their cache, their errors and their code."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import robomix
from robomix import ConfigError, DataError, MemorySource, Mixture, Stream
from robomix.sources import cache_folder
from robomix.sources.transformed import blocks
from tests.support.cameras import frame_number
from tests.support.datasets import episode_file, make_dataset, set_column, write_mixture
from tests.support.formats import write_rlds
from tests.support.manual import documented_file
from tests.support.merged import annotated, filmed, merged, pictures
from tests.support.sources import LENGTHS, ROOTS, episodes
from tests.support.streams import samples
from tests.support.user_code import (
    DROP_EVERY_THIRD,
    FIX,
    take_calls,
    transformed,
    transformed_file,
    write_transform,
)
from tests.support.video import read_number

DOUBLE = 'return episode | {"action": episode["action"] * 2}'
ACTIONS = [episode["action"] for episode in episodes()]
STATES = [episode["observation.state"] for episode in episodes()]


@pytest.fixture
def lab(tmp_path):
    """A folder with a dataset in `demos`."""
    tasks = [episode["task"] for episode in episodes()]
    make_dataset(tmp_path / "demos", ACTIONS, states=STATES, tasks=tasks, version="v2.1")
    return tmp_path


def assert_values(entry, role, expected):
    np.testing.assert_array_equal(entry.values(role), np.concatenate(expected))


def kept(length):
    return [frame for frame in range(length) if frame % 3 != 1]


def in_memory(folder, given, **entry):
    fields = {"source": MemorySource(given, fps=10), "name": "demos"} | entry
    fields.setdefault("transforms", [FIX | {"folder": folder}])
    return Mixture.open({"datasets": [fields], "val_split_ratio": 0})


@pytest.mark.parametrize(
    "body",
    [
        DOUBLE,
        'episode["action"] *= 2\nreturn episode',
        'return {**episode, "action": (episode["action"] * 2).tolist()}',
        'import copy\nnew = copy.deepcopy(episode)\nnew["action"] *= 2\nreturn new',
        'new = episode.copy()\nnew["actions"] = new.pop("action") * 2\nreturn new',
        'state = episode.get("observation.state")\n'
        'return {"action": episode["action"][:, :, None] * 2, "observation.state": state}',
    ],
)
def test_every_way_to_write_a_transform_gives_the_same(body, lab):
    entry = transformed(lab, body)
    assert_values(entry, "actions", [2 * actions for actions in ACTIONS])
    assert_values(entry, "state", STATES)
    assert entry.prompts(entry.whole.first_rows) == [e["task"] for e in episodes()]


def test_statistics_and_tokens_equal_those_of_data_that_was_stored_so(tmp_path):
    write_transform(tmp_path, 'episode["action"] *= 2\n' + DROP_EVERY_THIRD)
    given = [{"action": a, "observation.state": s} for a, s in zip(ACTIONS, STATES, strict=True)]
    stored = [
        {"action": 2 * a[kept(len(a))], "observation.state": s[kept(len(s))]}
        for a, s in zip(ACTIONS, STATES, strict=True)
    ]
    ours = in_memory(tmp_path, given)
    theirs = in_memory(tmp_path, stored, transforms=None)
    bundle, expected = (robomix.fit(mixture, total_chunks=50) for mixture in (ours, theirs))
    assert bundle.member_stats == expected.member_stats
    assert bundle.tokenizer.fingerprint == expected.tokenizer.fingerprint
    # The source's own arrays were not changed in place.
    assert_values(ours.entries[0], "actions", [episode["action"] for episode in stored])
    [rows] = ours.config.datasets[0].source.read([0], ["action"])
    np.testing.assert_array_equal(rows.columns["action"], ACTIONS[0])


@pytest.mark.parametrize("name", ["lerobot video", "rlds", "hdf5 file", "zarr 2"])
def test_images_stay_with_their_frames(name, tmp_path):
    root = ROOTS[name](tmp_path, episodes())
    write_transform(tmp_path, DROP_EVERY_THIRD)
    # The second transform counts the frames that the first has left, and `trim` those after it.
    write_transform(
        tmp_path,
        'return episode | {"frame_index": np.delete(episode["frame_index"], 2)}',
        module="more",
    )
    transforms = [FIX, {"python": "more:fix"}]
    path = transformed_file(tmp_path, root=root, transforms=transforms, trim={"start": 1})
    mixture = Mixture.open(path, chunk_size=1)
    [entry] = mixture.entries
    expected = [(e, f) for e, n in enumerate(LENGTHS) for f in np.delete(kept(n), 2)[1:]]
    assert_values(entry, "actions", [ACTIONS[e][[f]] for e, f in expected])
    np.testing.assert_array_equal(entry.rows_at(*np.array(expected).T), range(len(expected)))
    bundle = robomix.fit(mixture, total_chunks=50)
    with Stream(mixture, bundle, 4, image_size=(48, 64), workers=0) as stream:
        drawn = samples(stream, len(expected))
    assert sorted((int(s["episode"]), int(s["frame"])) for s in drawn) == expected
    for sample in drawn:
        episode, frame = int(sample["episode"]), int(sample["frame"])
        assert read_number(sample["images"][0]) == frame_number(episode, frame)


def test_merge_writes_the_result_and_copies_video_only_where_no_frame_is_dropped(tmp_path, cli):
    lengths = (6, 8, 7)
    annotated(filmed(tmp_path / "demos", lengths=lengths))
    add_column = 'episode["progress"] = episode["frame_index"] / 2\n'
    for name, body, frames in (("all", DOUBLE, range), ("some", DROP_EVERY_THIRD, kept)):
        mixture = Mixture.open(transformed_file(tmp_path, add_column + body))
        record, entry = merged(mixture, tmp_path / name)
        shown = [frame_number(e, f) for e, n in enumerate(lengths) for f in frames(n)]
        assert list(map(read_number, pictures(entry))) == shown
        np.testing.assert_array_equal(entry.values("actions"), mixture.entries[0].values("actions"))
        [rows] = entry.source.read([1], ["progress"])
        np.testing.assert_array_equal(rows.columns["progress"][:, 0], np.divide(frames(8), 2))
        assert "language_events" in entry.info.columns
        assert bool(record["datasets"][0]["copied"]) == (name == "all")
    assert cli("check", tmp_path / "mixture.json", "--images").code == 0
    assert cli("view", tmp_path / "mixture.json", "--out", tmp_path / "view.html").code == 0


def test_filters_and_the_plan_see_new_columns_and_dropped_episodes(lab):
    body = """
    number = episode["episode_index"]
    return episode | {"good": number != 3, "frame_index": episode["frame_index"][number != 1]}
    """
    path = transformed_file(lab, body, keep={"where": {"good": True}}, val_episodes=[1, 2])
    [planned] = Mixture.open(path).plan()["datasets"]
    assert (planned["train_episodes"], planned["val_episodes"]) == ([0, 4], [2])
    assert planned["filters"] == [
        {"filter": "fixes:fix", "episodes": 1, "frames": LENGTHS[1]},
        {"filter": "keep.where.good", "episodes": 1, "frames": LENGTHS[3]},
    ]
    assert planned["transforms"][0]["changed_columns"] == ["good"]


def test_texts_can_change_in_some_episodes(lab):
    body = """
    if episode["episode_index"][0] == 1:
        episode["task"] = episode["task"][0].upper()
    episode["note"] = [f"é{frame}" for frame in episode["frame_index"]]
    return episode
    """
    entry = transformed(lab, body, data_features_name_mapping={"response": "note"})
    assert entry.prompts(entry.whole.first_rows[:3]) == ["task 0", "TASK 1", "task 0"]
    assert entry.responses([0, 11, 12]) == ["é0", "é11", "é0"]
    assert transformed(lab, keep={"task": "TASK"}).whole.episodes.tolist() == [1]


def test_joint_names_stay_only_with_the_width(tmp_path):
    make_dataset(tmp_path / "demos", names={"action": ["a", "b", "c"]})
    assert transformed(tmp_path, DOUBLE).dimension_names("actions") == ["a", "b", "c"]
    narrower = transformed(tmp_path, 'return episode | {"action": episode["action"][:, 1:]}')
    assert (narrower.action_dim, narrower.dimension_names("actions")) == (2, None)


def test_keep_still_sees_the_closing_step_of_rlds(tmp_path):
    given = [
        {
            "action": actions,
            "is_last": np.arange(len(actions)) == len(actions) - 1,
            "reward": np.float32(np.arange(len(actions)) == len(actions) - 1) * (number % 2),
        }
        for number, actions in enumerate(ACTIONS)
    ]
    write_rlds(tmp_path / "demos", given)
    keep = {"where": {"reward": {"above": 0}}}
    assert transformed(tmp_path, DROP_EVERY_THIRD, keep=keep).whole.episodes.tolist() == [1, 3]


def test_untouched_columns_are_neither_read_nor_stored(tmp_path):
    class Watched(MemorySource):
        def read(self, episodes, columns):
            asked.update(columns)
            return super().read(episodes, columns)

    asked = set()
    source = Watched([{"action": a, "cloud": np.ones((len(a), 5000))} for a in ACTIONS], fps=10)
    write_transform(tmp_path, DOUBLE)
    in_memory(tmp_path, episodes(), source=source).load()
    assert asked == {"action"}
    write_transform(tmp_path, DROP_EVERY_THIRD)
    [entry] = in_memory(tmp_path, episodes(), source=source).entries
    assert sum(block.path.stat().st_size for block in entry.source.blocks) < 2000


def test_a_second_open_neither_runs_nor_imports_it(lab):
    expected = transformed(lab, DOUBLE).content_digest
    assert take_calls(lab) == ["import", *["call"] * len(LENGTHS)]
    code = "import robomix; print(robomix.Mixture.open('mixture.json').entries[0].content_digest)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=lab, text=True)
    assert (printed.strip(), take_calls(lab)) == (expected, [])


def test_blocks_give_the_same_and_an_exclusion_reruns_only_its_own(lab, monkeypatch):
    monkeypatch.setattr(blocks, "_FRAMES_PER_BLOCK", 15)
    entry = transformed(lab, 'episode["action"] *= 2\n' + DROP_EVERY_THIRD)
    assert [block.episodes for block in entry.source.blocks] == [[0, 1], [2], [3, 4]]
    assert_values(entry, "actions", [2 * actions[kept(len(actions))] for actions in ACTIONS])
    take_calls(lab)
    transformed(lab, excluded_episodes=[3])
    assert take_calls(lab) == ["call"]


def test_two_entries_of_one_dataset_keep_their_own_results_and_caches(lab):
    write_transform(lab, 'return episode | {"action": episode["action"] * by}', "by=2")
    entries = [{"root": "demos", "transforms": t} for t in ([], [FIX], [FIX | {"args": {"by": 4}}])]
    mixture = Mixture.open(write_mixture(lab / "mixture.json", entries, val_split_ratio=0.4))
    for entry, factor in zip(mixture.entries, (1, 2, 4), strict=True):
        assert_values(entry, "actions", [factor * actions for actions in ACTIONS])
        assert entry.val.episodes.tolist() == mixture.entries[0].val.episodes.tolist()
    assert all(entry.columns.path.exists() for entry in mixture.entries)


def test_the_split_follows_the_recording(tmp_path):
    make_dataset(tmp_path / "demos", lengths=[20] * 24)
    shutil.copytree(tmp_path / "demos", tmp_path / "copy")
    settings = {"val_split_ratio": 0.4}
    expected = Mixture.open({"datasets": [{"root": tmp_path / "demos"}], **settings}).entries[0]
    for body in (DOUBLE, DROP_EVERY_THIRD, 'return episode | {"action": episode["action"] * 0}'):
        write_transform(tmp_path, body)
        entries = [{"root": "demos", "transforms": [FIX]}, {"root": "copy"}]
        for entry in Mixture.open(write_mixture(tmp_path / "m.json", entries, **settings)).entries:
            np.testing.assert_array_equal(entry.held_out, expected.held_out)


def test_an_edit_of_a_helper_reaches_the_results_the_fingerprint_and_the_bundle(lab):
    package = lab / "my_lab"
    package.mkdir()
    (package / "fixes.py").write_text(
        "def fix(episode):\n"
        "    from . import helpers\n"
        "    return episode | {'action': episode['action'] * helpers.FACTOR}\n"
    )
    path = transformed_file(lab, transforms=[{"python": "my_lab.fixes:fix"}])
    mixtures = []
    for text, factor in (("FACTOR = 2", 2), ("FACTOR = 4", 4), ("FACTOR = 2 * 2", 4)):
        (package / "helpers.py").write_text(text)
        mixtures.append(Mixture.open(path))
        assert_values(mixtures[-1].entries[0], "actions", [factor * a for a in ACTIONS])
    assert len({mixture.fingerprint for mixture in mixtures}) == 3
    bundle = robomix.fit(mixtures[1], total_chunks=50)
    with pytest.raises(ConfigError, match=r"episode transforms is my_lab.fixes:fix \(version"):
        bundle.require_match(mixtures[2])
    robomix.fit(mixtures[2], extend=bundle).require_match(mixtures[2])
    (package / "helpers.py").write_text("FACTOR = 2")
    undone = transformed(lab, transforms=[{"python": "my_lab.fixes:fix"}], episodes=[0])
    assert_values(undone, "actions", [2 * ACTIONS[0]])
    (package / "helpers.py").write_text("FACTOR = 2 * 2")
    path = transformed_file(lab, transforms=[{"python": "my_lab.fixes:fix"}])
    moved = shutil.copytree(lab, lab.with_name(f"{lab.name}-moved"))
    assert Mixture.open(moved / path.name).fingerprint == mixtures[2].fingerprint


def test_a_module_that_was_imported_before_its_edit_is_not_used(lab, monkeypatch):
    write_transform(lab, "return episode", module="imported_early")
    monkeypatch.syspath_prepend(lab)
    early = __import__("imported_early")
    write_transform(lab, DOUBLE, module="imported_early")
    entry = transformed(lab, transforms=[{"python": "imported_early:fix"}])
    assert_values(entry, "actions", [2 * actions for actions in ACTIONS])
    assert sys.modules.pop("imported_early") is early


def test_the_module_is_found_beside_the_file_before_the_working_folder(lab, monkeypatch):
    (working := lab / "working").mkdir()
    monkeypatch.chdir(working)
    write_transform(working, DOUBLE)
    assert_values(transformed(lab), "actions", [2 * actions for actions in ACTIONS])
    assert_values(transformed(lab, "return episode"), "actions", ACTIONS)


def test_a_fixed_mixture_keeps_its_transform_in_any_folder(lab, cli, tmp_path_factory):
    write_transform(lab, DOUBLE, "root")
    path = transformed_file(lab, transforms=[FIX | {"args": {"root": "text"}}])
    fixed = tmp_path_factory.mktemp("elsewhere") / "fixed.yaml"
    assert cli("check", path, "--write", fixed).code == 0
    assert Mixture.open(fixed).fingerprint == Mixture.open(path).fingerprint


def test_a_new_process_writes_a_lost_cache_again_from_the_code_that_was_opened(lab):
    entry = transformed(lab, DOUBLE)
    pickled = pickle.dumps(entry)
    (lab / "fixes.py").unlink()
    shutil.rmtree(cache_folder(entry.info.location))
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).values('actions').tolist())"
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickled)
    np.testing.assert_array_equal(json.loads(printed), 2 * np.concatenate(ACTIONS))


def test_a_damaged_cache_is_written_again(lab):
    [block] = transformed(lab, DOUBLE).source.blocks
    data = block.path.read_bytes()
    flipped = data[:300] + bytes([data[300] ^ 1]) + data[301:]
    for damaged in (flipped, data[: len(data) // 2], b""):
        block.path.write_bytes(damaged)
        [rows] = transformed(lab).source.read([0], ["action"])
        np.testing.assert_array_equal(rows.columns["action"], 2 * ACTIONS[0])


def test_other_results_under_an_open_mixture_are_refused(lab):
    entry = transformed(lab, 'return episode | {"action": np.random.rand(len(episode["task"]))}')
    shutil.rmtree(cache_folder(entry.info.location))
    with pytest.raises(DataError, match="Seed its random numbers"):
        entry.values("actions")


def test_changed_data_is_transformed_again_and_its_old_results_are_removed(lab):
    transformed(lab, DOUBLE)
    set_column(episode_file(lab / "demos", 0), "action", [[1.0] * 3] * LENGTHS[0])
    entry = transformed(lab)
    assert (entry.values("actions")[: LENGTHS[0]] == 2).all()
    assert len(list(Path(cache_folder(entry.info.location)).glob("*.transformed"))) == 1


def test_an_error_names_the_dataset_the_episode_and_the_line(lab, cli):
    body = 'if episode["episode_index"][0] == 2:\n    speed = episode["actoin"]\nreturn episode'
    with pytest.raises(DataError) as caught:
        transformed(lab, body)
    error = caught.value
    assert (error.kind, error.dataset, error.episode) == ("unusable_entry", "demos", 2)
    for part in ("demos: episode 2", 'fixes.py", line 9', "speed = episode[", "you mean"):
        assert part in str(error)
    checked = cli("check", lab / "mixture.json")
    assert checked.code == 1
    assert "speed = episode[" in checked.out
    assert transformed(lab, excluded_episodes=[2]).whole.episodes.tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("None", "returned NoneType"),
        ('episode | {"action": action[1:]}', "14 frames of action, but frame_index has 15"),
        ('{"action": action[1:]}', "filter frame_index along"),
        ('episode | {"frame_index": frames[::-1]}', "in increasing order"),
        ('episode | {"frame_index": frames + 1}', "numbers 0 to 14"),
        ('episode | {"frame_index": frames > 3}', "numbers 0 to 14"),
        ('episode | {"frame_index": frames[:8], "action": action[::2]}', "Do not renumber"),
        ('episode | {"action": 1.0}', "one value for each"),
        ('episode | {"action": [[1]] * 14 + [[1, 2]]}', "not an array"),
        ('episode | {"action": action * 1j}', "complex"),
        ('episode | {"action": [None] * 15}', "type object"),
        ('episode | {"task": ["a"] * 14 + [1]}', "one string per frame"),
        ('episode | {"task": frames}', "must keep task"),
        ('episode | {"action": np.where(frames == 4, np.nan, 0)}', "nan in action, at frame 4"),
        ('episode | {"action": action[:, :2]}', "action 2 wide .* but 3 wide"),
        ('episode | {"action": "text"}', r"\(text\)"),
        ('episode | {"extra": frames}', "extra for only one of episodes 0 and 2"),
        ("episode | {3: frames}", "not a string"),
    ],
)
def test_a_wrong_result_is_refused(returned, message, lab):
    body = f"""
    action, frames = episode["action"], episode["frame_index"]
    return ({returned}) if episode["episode_index"][0] == 2 else episode
    """
    with pytest.raises(DataError, match=message) as caught:
        transformed(lab, body)
    assert (caught.value.dataset, caught.value.episode) == ("demos", 2)


def test_shifting_every_column_against_the_images_is_no_renumbering(lab):
    body = """
    shifted = {name: episode[name][2:] for name in ("action", "observation.state")}
    return shifted | {"frame_index": episode["frame_index"][:-2]}
    """
    assert_values(transformed(lab, body), "actions", [actions[2:] for actions in ACTIONS])


def test_faults_of_the_data_are_not_blamed_on_the_transform(lab, cli):
    set_column(episode_file(lab / "demos", 1), "action", [[1.0] * 3] * 6 + [[1.0]])
    set_column(episode_file(lab / "demos", 3), "action", [[1.0] * 3] * 8 + [[np.nan] * 3])
    body = f"try:\n    {DOUBLE}\nexcept Exception:\n    return episode"
    checked = cli("check", transformed_file(lab, body), "--write", lab / "fixed.json")
    assert "transform" not in checked.out.replace(str(lab), "")
    assert Mixture.open(lab / "fixed.json").entries[0].whole.episodes.tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("fixes:fix", "a transform is an object like"),
        ({"shfit": {"by": 1}}, "Did you mean 'shift'"),
        ({"python": "fixes.fix"}, 'takes "module:name"'),
        ({"python": "__main__:fix"}, "module of its own"),
        (FIX | {"arg": {}}, "Did you mean 'args'"),
        (FIX | {"args": {"factr": 1}}, "no option 'factr'. Did you mean 'factor'"),
        (FIX, "missing a required argument: 'factor'"),
        ({"python": "absent:fix"}, "demos: cannot find the module"),
        ({"python": "fixes:np"}, "is a module"),
        ({"python": "broken:fix"}, r"SyntaxError.*broken.py, line 8"),
        (FIX | {"args": {"factor": 0}}, "drops every frame of all 5 episodes"),
    ],
)
def test_a_wrong_item_is_refused(item, message, lab):
    write_transform(lab, 'return episode | {"frame_index": range(factor)}', "factor")
    write_transform(lab, "return (", module="broken")
    with pytest.raises(ConfigError, match=message):
        transformed(lab, transforms=[item])


def test_the_documented_example(tmp_path):
    (tmp_path / "fixes.py").write_text(documented_file("guides/write-a-transform.md", "fixes.py"))
    given = [
        {"action": s, "observation.state": s, "paused": np.arange(len(s)) == 3} for s in STATES
    ]
    items = [{"python": "fixes:relabel", "args": {"steps": 2}}, {"python": "fixes:drop_pauses"}]
    mixture = in_memory(tmp_path, given, transforms=[i | {"folder": tmp_path} for i in items])
    expected = [np.delete(state[2:], 3, axis=0) for state in STATES]
    assert_values(mixture.entries[0], "actions", expected)


def test_a_feature_takes_a_new_column_across_the_dropped_frames(lab):
    settings = {"features": {"clock": {"column": "clock", "offsets": [0, 1]}}, "val_split_ratio": 0}
    body = 'episode["clock"] = episode["frame_index"]\n' + DROP_EVERY_THIRD
    mixture = Mixture.open(transformed_file(lab, body, settings), chunk_size=1)
    batch = next(Stream(mixture, robomix.fit(mixture, total_chunks=50), 32, workers=0))
    frames, is_inside = batch["frame"], ~batch["clock_is_pad"][:, 1]
    np.testing.assert_array_equal(batch["clock"][:, 0, 0], frames)
    following = frames + np.where(frames % 3 == 0, 2, 1)
    np.testing.assert_array_equal(batch["clock"][is_inside, 1, 0], following[is_inside])


def test_init_adds_a_dataset_under_the_default_transforms(lab, cli):
    write_transform(lab, DOUBLE)
    path = lab / "mixture.yaml"
    path.write_text(
        'defaults:\n  transforms: [{python: "fixes:fix"}]\ndatasets:\n  - root: demos\n'
    )
    added = make_dataset(lab / "more", seed=5)
    assert cli("init", added, "--out", path).code == 0
    assert [len(entry.transforms) for entry in Mixture.open(path).entries] == [1, 1]


def test_exports_never_pass_the_stored_data_off_as_transformed(lab, cli):
    robomix.fit(Mixture.open(transformed_file(lab, DOUBLE)), total_chunks=50).save(lab / "bundle")
    refused = cli("export", lab / "bundle", "--to", "opentau", "--out", lab / "opentau")
    assert refused.code == 2
    assert "episode transforms" in refused.err
    assert (
        "episode transforms"
        in cli("export", lab / "bundle", "--to", "lerobot", "--out", lab / "stats").err
    )


def test_real_datasets_pass_through_unchanged(shared, tmp_path):
    write_transform(tmp_path, "return {name: values[1:] for name, values in episode.items()}")
    for name in ("datasets/so101_allen", "datasets/gr1_picknplace", "other-formats/bridge_rlds"):
        ours = transformed(tmp_path, root=shared / name)
        trimmed = transformed(tmp_path, root=shared / name, transforms=[], trim={"start": 1})
        rows = np.arange(trimmed.whole.frames)
        assert ours.transforms[0]["changed_columns"] == []
        assert ours.content_digest == trimmed.content_digest
        assert ours.prompts(rows) == trimmed.prompts(rows)
        np.testing.assert_array_equal(ours.locate(rows), trimmed.locate(rows))


def test_an_entry_without_episodes_says_why_a_transforms_column_is_missing(tmp_path):
    write_transform(tmp_path, 'return episode | {"target": episode["action"]}')
    fields = {"data_features_name_mapping": {"actions": "target"}}
    assert in_memory(tmp_path, episodes(), **fields).entries
    with pytest.raises(ConfigError, match="demos: it uses no episode"):
        in_memory(tmp_path, episodes(), excluded_episodes=list(range(len(LENGTHS))), **fields)
