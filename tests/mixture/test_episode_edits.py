"""`episode_trims`, `episode_tasks` and the mixture's `edits`."""

import numpy as np
import pytest

import robomix
from robomix.base.errors import ConfigError
from robomix.integrations.opentau.mixture import plain_mixture
from robomix.mixture import text_oddities, texts_digest
from robomix.mixture.config import load_mixture
from tests.support.cameras import frame_number
from tests.support.datasets import make_dataset, smooth, write_mixture
from tests.support.sources import LENGTHS, ROOTS, episodes
from tests.support.streams import fitted, samples
from tests.support.video import read_number

TRIMS = {0: {"first": 3, "last": 8}, 2: {"last": 4}, 3: {"first": 8}}
KEPT = {0: range(3, 9), 1: range(7), 2: range(5), 3: range(8, 9), 4: range(11)}


def opened(given=None, mixture=(), **fields):
    entry = {"source": robomix.MemorySource(given or episodes(), 10), "name": "a", **fields}
    return robomix.Mixture.open({"datasets": [entry], **dict(mixture)}, 4)


def frames_of(entry):
    numbers, frames = entry.locate(entry.kept.rows(np.arange(entry.kept.frames)))
    return {e: frames[numbers == e].tolist() for e in entry.whole.episodes.tolist()}


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    """A mixture and its bundle. The trimmed frames hold NaN."""
    given = episodes()
    given[0]["action"][[2, 9]] = given[2]["observation.state"][5] = np.nan
    root = ROOTS["lerobot video"](tmp_path_factory.mktemp("edited"), given)
    entry = {"root": root, "episode_trims": TRIMS, "episode_tasks": {"2": "fold"}}
    features = {"state": {"offsets": [-2, 0]}, "goal": {"camera": "top", "offsets": ["last"]}}
    return given, *fitted([entry], chunk_size=3, features=features)


def test_no_sample_reaches_into_trimmed_frames(edited):
    given, mixture, bundle = edited
    [planned] = mixture.plan()["datasets"]
    assert planned["filters"] == [{"filter": "episode_trims", "episodes": 0, "frames": 24}]
    seen = samples(robomix.Stream(mixture, bundle, 5, image_size=(48, 64), raw=True), 30)
    places = {(int(sample["episode"]), int(sample["frame"])) for sample in seen}
    assert places == {(episode, frame) for episode, kept in KEPT.items() for frame in kept}
    for sample in seen:
        episode, frame = int(sample["episode"]), int(sample["frame"])
        first, last = KEPT[episode][0], KEPT[episode][-1]
        steps = np.minimum(frame + np.arange(3), last)
        np.testing.assert_array_equal(sample["actions"], given[episode]["action"][steps])
        history = given[episode]["observation.state"][[max(frame - 2, first), frame]]
        np.testing.assert_array_equal(sample["state"], history)
        assert read_number(sample["images"][0]) == frame_number(episode, frame)
        assert read_number(sample["goal"][0]) == frame_number(episode, last)
        assert sample["prompt"] == ("fold" if episode == 2 else f"task {episode % 2}")


def test_a_bundle_notices_another_trim_and_an_export_refuses_what_it_cannot_say(edited):
    _, mixture, bundle = edited
    entry = {"root": mixture.config.datasets[0].root, "episode_trims": TRIMS | {1: {"first": 1}}}
    other = robomix.Mixture.open({"datasets": [entry], "val_split_ratio": 0}, 3)
    with pytest.raises(ConfigError, match="the data has changed, or a filter has"):
        bundle.require_match(other)
    with pytest.raises(ConfigError, match="OpenTau has no episode_trims, episode_tasks"):
        plain_mixture(bundle)


def test_merge_writes_the_kept_frames_and_the_new_task(tmp_path):
    root = make_dataset(tmp_path / "arm", lengths=LENGTHS, tasks=["old"] * 5)
    for task, first in (("fold", 3), ("wipe", 4)):
        entry = {"root": root, "episode_trims": {0: {"first": first}}, "episode_tasks": {1: task}}
        robomix.merge({"datasets": [entry]}, tmp_path / task)
        merged = robomix.Mixture.open(tmp_path / task).robots[0]
        assert merged.whole.lengths.tolist() == [12 - first, *LENGTHS[1:]]
        assert merged.prompts(merged.whole.first_rows) == ["old", task, "old", "old", "old"]
        np.testing.assert_array_equal(merged.values("actions")[0], smooth(12, 3, [0, 0])[first])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"transforms": [{"drop_steps": {"first": 4}}]}, range(4, 9)),
        ({"transforms": [{"drop_steps": {"first": 2}}]}, range(3, 9)),
        ({"trim": {"start": 1, "end": 5}}, range(3, 7)),
        ({"keep_frames": {"late": True}, "chunks_cross_runs": True}, range(5, 9)),
        ({"mixture": {"action_freq": 25}}, range(3, 9)),
    ],
)
def test_frames_keep_their_stored_numbers_under_other_fields(fields, expected):
    given = [e | {"late": np.arange(len(e["action"])) >= 5} for e in episodes()]
    entry = opened(given, episode_trims={0: TRIMS[0]}, **fields).robots[0]
    assert frames_of(entry)[0] == list(expected)
    rows = entry.rows_at(np.array([0, 2]), np.array([6, 6]))
    assert np.array(entry.locate(rows)).tolist() == [[0, 2], [6, 6]]
    np.testing.assert_array_equal(entry.chunks(rows)[0][0, 0], given[0]["action"][6])
    assert np.isin(entry.chunks(rows[:1])[0].astype(np.float32), given[0]["action"][3:9]).all()


def test_idle_frames_are_found_within_the_kept_range():
    place = np.cumsum([1] * 6 + [0] * 8 + [1] * 6)[:, None] * [1.0, -2.0]
    given = [{"action": place, "observation.state": place}]
    fields = {"skip_idle": {"where": "start"}, "val_split_ratio": 0}
    entry = opened(given, episode_trims={0: {"first": 7}}, **fields).robots[0]
    assert frames_of(entry) == {0: list(range(11, 20))}


@pytest.mark.parametrize("split", ["stable", "ranked"])
def test_trims_and_tasks_move_no_episode_to_the_other_side(split):
    for seed in range(4):
        settings = {"split": split, "seed": seed, "val_split_ratio": 0.4}
        before = opened(mixture=settings)
        after = opened(mixture=settings, episode_trims=TRIMS, episode_tasks={1: "x"})
        assert after.robots[0].held_out.tolist() == before.robots[0].held_out.tolist()
        assert after.fingerprint != before.fingerprint


def test_a_task_replaces_the_stored_prompt_wherever_prompts_are_used():
    given = episodes()
    given[3]["task"] = ""
    fields = {"episode_tasks": {0: "task 1", 3: "fold"}, "prompt_corrections": {"task 1": "wipe"}}
    entry = opened(given, prompt_substitutions={"fold": ["crease"]}, **fields).robots[0]
    assert entry.prompts(entry.whole.first_rows) == ["task 1", "wipe", "task 0", "fold", "task 0"]
    assert not list(text_oddities(entry))
    kept = opened(given, keep={"task": "fold|0"}, **fields).robots[0]
    assert kept.whole.episodes.tolist() == [2, 3, 4]
    tasks = (None, {0: "a"}, {0: "b"}, {2: "a"})
    assert len({texts_digest(opened(episode_tasks=t).robots[0]) for t in tasks}) == 4


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"episode_trims": {9: {"first": 1}}}, r'a: there is no episode 9.*"episode_trims"'),
        ({"episode_tasks": {9: "x"}}, r'a: there is no episode 9.*"episode_tasks"'),
        ({"episode_tasks": {"demo": "x"}}, "a: episode_tasks has 'demo'.*Use numbers"),
        ({"episode_trims": {1: {"last": 7}}}, "a: episode_trims: episode 1 has frames 0 to 6"),
        ({"episode_trims": {1: {"first": 7}}}, "but first is 7. Give a frame"),
        ({"episode_trims": {1: {"first": 3, "last": 2}}}, r"\(a\).episode_trims.1: keeps no frame"),
        ({"episode_trims": {1: {"first": -1}}}, r"episode_trims.1.first"),
        ({"episode_trims": {1: {}}}, "names no frame"),
        ({"episode_trims": {1: [2, 5]}}, "takes the frames to keep"),
        ({"episode_trims": {1: {"end": 5}}}, "unknown key 'end'.*last"),
        ({"episode_trims": {1: {"last": 1}}, "trim": {"start": 2}}, "1 has no frame left"),
        ({"episode_tasks": {1: " "}}, r"\(a\).episode_tasks.1: the task is blank"),
        ({"episode_tasks": {1: None}}, "the task is blank"),
        ({"episode_tasks": {1: "x", "01": "y"}}, "one episode twice"),
        ({"mixture": {"edits": {"b": {}}}}, "edits: the mixture has no dataset 'b'"),
    ],
)
def test_a_bad_value_is_refused_with_its_place(fields, message):
    with pytest.raises(ConfigError, match=message):
        opened(**fields)


def test_an_excluded_episode_may_keep_its_trim_and_task():
    mixture = opened(excluded_episodes=[0], episode_trims=TRIMS, episode_tasks={0: "x"})
    assert frames_of(mixture.robots[0]) == {e: list(KEPT[e]) for e in (1, 2, 3, 4)}


def test_edits_are_added_to_one_match_of_a_pattern(tmp_path):
    for name in "ab":
        (tmp_path / "data" / name).mkdir(parents=True)
    entry = {"root": "data/*", "excluded_episodes": [1], "episode_tasks": {2: "x", 3: "y"}}
    edits = {"b": {"excluded_episodes": [4], "episode_tasks": {3: "z"}, "val_episodes": [0]}}
    config = load_mixture(write_mixture(tmp_path / "m.json", [entry], edits=edits))
    found = [(e.excluded_episodes, e.episode_tasks, e.val_episodes) for e in config.datasets]
    assert found == [([1], {2: "x", 3: "y"}, None), ([1, 4], {2: "x", 3: "z"}, [0])]
    assert load_mixture(config) == config
