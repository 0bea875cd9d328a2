import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robomix import ConfigError, DataError, Mixture, RobomixWarning
from robomix.mixture import Part
from robomix.mixture.numbered_split import Claim, held_out
from tests.support.datasets import make_dataset


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return [
        make_dataset(folder / "small", lengths=[5] * 20),
        make_dataset(folder / "large", lengths=[45] * 20),
    ]


def val_episodes(entries, seed=0, **fields):
    plan = Mixture.open({"datasets": entries, **fields}, seed=seed).plan()
    return [dataset["val_episodes"] for dataset in plan["datasets"]]


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        (None, [0.1, 0.9]),
        ([1, 1], [0.5, 0.5]),
        ([6, 0], [1, 0]),
        ("uniform", [0.5, 0.5]),
        ({"power": 0.5}, [0.25, 0.75]),
    ],
)
def test_weights_are_odds_of_drawing_a_dataset(roots, weights, expected):
    mixture = Mixture.open({"datasets": [{"root": root} for root in roots], "weights": weights})
    assert list(mixture.shares.values()) == pytest.approx(expected)


def test_an_empty_entry_has_no_share(roots):
    entries = [{"root": roots[0], "episodes": []}, {"root": roots[1]}]
    with pytest.warns(RobomixWarning, match="share is 0: small"):
        assert Mixture.open({"datasets": entries, "weights": [9, 1]}).shares["large"] == 1
    with pytest.raises(ConfigError, match="nothing to train on"):
        Mixture.open({"datasets": entries, "weights": [9, 0]})


@pytest.mark.parametrize(("ratio", "count"), [(0, 0), (0.001, 1), (0.1, 2), (0.5, 10), (1, 19)])
def test_a_positive_ratio_holds_out_at_least_one_and_keeps_at_least_one(roots, ratio, count):
    entry = {"root": roots[0], "val_split_ratio": ratio}
    assert len(val_episodes([entry], val_split_ratio=0.3, split="ranked")[0]) == count


def test_a_single_episode_trains_with_a_note(roots):
    with pytest.warns(RobomixWarning, match="only episode is needed for training"):
        assert val_episodes([{"root": roots[0], "episodes": [3]}], val_split_ratio=0.5) == [[]]


def test_the_split_follows_the_seed_but_not_neighbours_names_or_place(roots, tmp_path):
    entry = {"root": roots[0], "val_split_ratio": 0.25}
    (alone,) = val_episodes([entry])
    moved = shutil.copytree(roots[0], tmp_path / "small")
    assert val_episodes([{"root": roots[1]}, entry])[1] == alone
    assert val_episodes([entry | {"root": moved, "name": "renamed"}]) == [alone]
    assert val_episodes([entry, entry]) == [alone, alone]
    assert val_episodes([entry], seed=1) != [alone]


def test_the_split_is_the_same_in_every_release():
    (mask,) = held_out([Claim(np.arange(20), 0.25)], "lab/arm", seed=0)
    assert np.flatnonzero(mask).tolist() == [1, 4, 6, 8, 15]


def test_one_folder_under_two_ids_does_not_leak(roots):
    entries = [{"repo_id": name, "root": roots[0]} for name in ("lab/a", "lab/b")]
    first, second = val_episodes(entries, val_split_ratio=0.2, split="ranked")
    assert first == second
    assert len(first) == 4


def test_an_entry_with_ratio_zero_keeps_its_episodes_where_others_can_spare_them(roots):
    entries = [
        {"root": roots[0], "episodes": list(range(15)), "val_split_ratio": 0},
        {"root": roots[0]},
    ]
    first, second = val_episodes(entries, val_split_ratio=0.2, split="ranked")
    assert first == []
    assert len(second) == 4


CLAIMS = st.lists(
    st.tuples(st.sets(st.integers(0, 7)), st.sampled_from([0, 0.1, 0.5, 1])), min_size=1, max_size=4
)


@given(CLAIMS, st.integers(0, 5))
def test_overlapping_entries_never_put_an_episode_on_both_sides(drawn, seed):
    claims = [Claim(np.array(sorted(ids), np.int64), ratio) for ids, ratio in drawn]
    masks = held_out(claims, "lab/arm", seed)
    sides = [
        (set(c.episodes[~mask]), set(c.episodes[mask]))
        for c, mask in zip(claims, masks, strict=True)
    ]
    assert all(not train & val for train, _ in sides for _, val in sides)
    assert all(train or not val for train, val in sides)


@given(st.lists(st.tuples(st.integers(1, 5), st.booleans()), max_size=6), st.data())
def test_a_part_numbers_its_frames_in_order(episodes, data):
    lengths, chosen = map(np.array, zip(*episodes, (2, True), strict=True))
    part = Part(np.arange(len(lengths)), lengths, np.cumsum(lengths) - lengths).subset(chosen)
    expected = np.flatnonzero(np.repeat(chosen, lengths))
    start = data.draw(st.integers(0, part.frames - 1))
    stop = data.draw(st.integers(start + 1, part.frames))
    assert part.rows(np.arange(part.frames)).tolist() == expected.tolist()
    assert np.r_[tuple(part.slices(start, stop))].tolist() == expected[start:stop].tolist()


def test_broken_entries_can_be_skipped_without_renaming_the_others(roots, tmp_path):
    nan = make_dataset(tmp_path / "nan", [np.array([0, np.nan])] * 2)
    roots = (tmp_path / "gone", roots[0], nan, roots[1])
    config = {"datasets": [{"name": "A", "root": root} for root in roots], "weights": [5, 1, 5, 3]}
    with pytest.raises(DataError, match="A#0: root does not exist"):
        Mixture.open(config)
    with pytest.warns(RobomixWarning, match="Skipped A#2: episode 0, frame 1"):
        mixture = Mixture.open(config, skip_broken=True)
    assert mixture.shares == {"A#1": 0.25, "A#3": 0.75}
    assert list(mixture.skipped) == ["A#0", "A#2"]


def test_the_fingerprint_follows_data_and_settings_but_not_the_place(roots, tmp_path):
    def fingerprint(root=roots[0], chunk_size=4, seed=0, **fields):
        return Mixture.open({"datasets": [{"root": root}], **fields}, chunk_size, seed).fingerprint

    assert fingerprint(shutil.copytree(roots[0], tmp_path / "moved/small")) == fingerprint()
    changed = [
        fingerprint(make_dataset(tmp_path / "small", lengths=[5] * 20, seed=1)),
        fingerprint(chunk_size=5),
        fingerprint(seed=1),
        fingerprint(action_freq=7),
        fingerprint(n_obs_history=2),
    ]
    assert len({fingerprint(), *changed}) == 6
