import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robomix import ConfigError, MemorySource, Mixture, RobomixWarning
from robomix.mixture.numbered_split import Claim, below, held_out, held_out_stably
from tests.support.datasets import make_dataset, smooth
from tests.support.video import numbered_png


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("data") / "arm", lengths=[3] * 40)


def held(*entries, seed=0, **fields):
    config = {"datasets": list(entries), "split": "stable", "val_split_ratio": 0.25, **fields}
    return [dataset["val_episodes"] for dataset in Mixture.open(config, 2, seed).plan()["datasets"]]


def test_the_stable_split_is_the_same_in_every_release():
    (mask,) = held_out_stably([Claim(np.arange(20), 0.25)], "lab/arm", seed=0)
    assert np.flatnonzero(mask).tolist() == [6, 15]
    assert below(np.arange(10**5), 0.05, "lab/arm", 0).mean() == pytest.approx(0.05, abs=0.002)


def test_episodes_that_are_added_never_move_a_trained_one_into_validation():
    for seed in range(200):
        (before,), (after,) = (
            held_out_stably([Claim(np.arange(count), 0.05)], "arm", seed) for count in (20, 30)
        )
        assert before.any() and after.any() and not (after[:20] & ~before).any()


@pytest.mark.parametrize("seed", range(3))
def test_other_episodes_and_entries_move_nothing(arm, seed):
    (whole,) = held({"root": arm}, seed=seed)
    assert held({"root": arm, "episodes": list(range(25))}, seed=seed) == [
        [episode for episode in whole if episode < 25]
    ]
    assert held({"root": arm, "excluded_episodes": whole[:2]}, seed=seed) == [whole[2:]]
    assert held({"root": arm}, {"root": arm, "repo_id": "a/b"}, seed=seed) == [whole] * 2
    with pytest.warns(RobomixWarning, match="despite val_split_ratio 0: arm#0"):
        assert held({"root": arm, "val_split_ratio": 0}, {"root": arm}, seed=seed) == [whole] * 2


def test_a_source_is_split_as_a_folder_of_its_episodes(arm):
    episodes = [{"action": smooth(3, 3, [0, n]), "task": "go"} for n in range(40)]
    assert held({"source": MemorySource(episodes, fps=10), "name": "other"}) == held({"root": arm})


@pytest.mark.parametrize(("ratio", "count"), [(1e-9, 1), (1, 39)])
def test_a_dataset_without_a_side_gets_one_episode(arm, ratio, count):
    assert len(held({"root": arm}, val_split_ratio=ratio)[0]) == count


def test_the_usual_case_is_quiet(arm):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert held({"root": arm, "robot_type": "a", "control_mode": "b"})[0]


@pytest.mark.parametrize("split", ["ranked", "stable"])
def test_val_episodes_names_the_held_out_outright(arm, split):
    named = {"root": arm, "val_episodes": [7, 3], "val_split_ratio": 0.5}
    assert held(named, split=split) == [[3, 7]]
    assert held(named | {"val_episodes": []}, split=split) == [[]]
    assert held(named | {"excluded_episodes": [3]}, split=split) == [[7]]
    other, own = held({"root": arm}, named | {"episodes": list(range(10))}, split=split)
    assert own == [3, 7] == [episode for episode in other if episode < 10]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"val_episodes": [40]}, "arm: val_episodes names episode 40"),
        ({"val_episodes": [2], "episodes": [0, 1]}, 'episode 2.*extend .*"episodes"'),
        ({"val_episodes": [0, 1], "episodes": [0, 1]}, "arm: val_episodes holds out all"),
    ],
)
@pytest.mark.parametrize("split", ["ranked", "stable"])
def test_val_episodes_that_cannot_be_are_refused(arm, fields, message, split):
    with pytest.raises(ConfigError, match=message):
        held({"root": arm, **fields}, split=split)


def test_questions_on_one_image_stay_together_as_rows_are_added(tmp_path):
    for number in range(20):
        (tmp_path / f"{number}.png").write_bytes(numbered_png(number))

    def entry(rows):
        lines = [
            {"image": f"{n % 20}.png", "question": f"{n}?", "answer": "a"} for n in range(rows)
        ]
        (tmp_path / f"{rows}.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return {"vqa": "questions", "root": tmp_path / f"{rows}.jsonl"}

    (few,), (many,) = held(entry(20)), held(entry(40))
    assert many == few + [row + 20 for row in few]
    assert held(entry(40) | {"val_episodes": [25]}, val_split_ratio=0) == [[5, 25]]


@st.composite
def claims(draw, named):
    episodes = np.array(sorted(draw(st.sets(st.integers(0, 9)))), np.int64)
    if named and draw(st.booleans()):
        return Claim(episodes, 0, episodes[: draw(st.integers(0, 2))])
    return Claim(episodes, draw(st.sampled_from([0, 0.1, 0.5, 1])))


@pytest.mark.parametrize("rule", [held_out, held_out_stably])
@given(drawn=st.lists(claims(named=True), min_size=1, max_size=4), seed=st.integers(0, 5))
def test_no_episode_is_on_both_sides_and_the_named_are_held_out(rule, drawn, seed):
    pairs = list(zip(drawn, rule(drawn, "lab/arm", seed), strict=True))
    val = {episode for claim, mask in pairs for episode in claim.episodes[mask]}
    named = {episode for claim in drawn if claim.named is not None for episode in claim.named}
    assert named <= val
    for claim, mask in pairs:
        assert not val & set(claim.episodes[~mask])
        assert not mask.all() or set(claim.episodes) <= named


@given(
    st.lists(claims(named=False), min_size=1, max_size=3), claims(named=False), st.integers(0, 5)
)
def test_a_further_entry_moves_an_episode_only_to_have_one_that_trains(drawn, further, seed):
    before, after = (held_out_stably(own, "arm", seed) for own in (drawn, [*drawn, further]))
    val = {e for claim, mask in zip(drawn, before, strict=True) for e in claim.episodes[mask]}
    if set(further.episodes) - val:
        assert [mask.tolist() for mask in after[:-1]] == [mask.tolist() for mask in before]
