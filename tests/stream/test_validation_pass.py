import numpy as np
import pytest

from robomix import ConfigError, Stream
from tests.support.datasets import make_dataset
from tests.support.streams import fitted, places, samples


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Held-out sets of 1, 3, no and 50 frames."""
    folder = tmp_path_factory.mktemp("uneven")
    lengths = {"one": (1, 1), "three": (3, 3), "none": (9,), "fifty": (50, 50)}
    roots = [make_dataset(folder / name, lengths=own) for name, own in lengths.items()]
    return fitted(roots, val_split_ratio=0.5)


def held_out(mixture):
    return [
        (entry.name, episode, frame)
        for entry in mixture.entries
        for episode, length in zip(entry.val.episodes, entry.val.lengths, strict=True)
        for frame in range(length)
    ]


@pytest.mark.parametrize("world_size", [1, 4, 60])
def test_ranks_share_the_samples_evenly_and_count_each_once(uneven, world_size):
    passes = [
        Stream.validation(*uneven, batch_size=4, rank=rank, world_size=world_size, image_size=None)
        for rank in range(world_size)
    ]
    seen = [places(samples(own)) for own in passes]
    assert [place for own in seen for place in own] == held_out(uneven[0])
    assert max(map(len, seen)) - min(map(len, seen)) <= 1
    assert [len(own) for own in passes] == [len(list(own)) for own in passes]


def test_a_cap_takes_evenly_spaced_frames(uneven):
    capped = Stream.validation(*uneven, max_per_dataset=5, image_size=None)
    assert capped.samples == {"one": 1, "three": 3, "fifty": 5}
    assert [frame for _, _, frame in places(samples(capped))] == [0, 0, 1, 2, 5, 15, 25, 35, 45]


def test_passes_per_dataset_skip_the_empty_one(uneven):
    passes = Stream.validation(*uneven, image_size=None).per_dataset()
    assert {name: len(samples(own)) for name, own in passes.items()} == {
        "one": 1,
        "three": 3,
        "fifty": 50,
    }
    assert list(Stream.validation(*uneven, dataset="none", image_size=None)) == []
    with pytest.raises(ConfigError, match="Did you mean 'fifty'"):
        Stream.validation(*uneven, dataset="fivty")


def test_every_loop_gives_the_same_samples_with_any_workers(robots):
    validation = Stream.validation(*robots, batch_size=5, workers=2, image_size=(32, 32))
    expected = samples(Stream.validation(*robots, image_size=(32, 32)))
    assert places(expected) == held_out(robots[0])
    for _ in range(2):
        np.testing.assert_equal(samples(validation), expected)


def test_held_out_values_beyond_the_alphabet_are_clipped_and_counted(tmp_path):
    actions = [np.linspace(0, 1, 9)[:, None] + 1000 * episode for episode in range(2)]
    entry = {"root": make_dataset(tmp_path / "arm", actions), "val_episodes": [1]}
    [batch] = Stream.validation(*fitted([entry]), image_size=None)
    assert batch["episode"][0] == 1
    assert batch["clipped"].min() >= 1
