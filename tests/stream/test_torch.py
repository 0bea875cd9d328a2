import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch.utils.data import DataLoader

from robomix import ConfigError, DataError, Stream
from robomix.torch import StreamDataset, StreamLoader
from tests.support.manual import run_page
from tests.support.streams import samples

OPTIONS = {"batch_size": 4, "image_size": (16, 16)}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_plain_data_loader_gives_the_streams_own_batches_as_tensors(robots, workers):
    options = OPTIONS | {"rank": 1, "world_size": 2}
    dataset = StreamDataset(Stream(*robots, **options))
    batches = iter(DataLoader(dataset, batch_size=None, num_workers=workers))
    first = next(batches)
    assert (first["images"].dtype, first["tokens"].dtype) == (torch.uint8, torch.int64)
    seen = samples([first]) + samples(batches, 20)
    np.testing.assert_equal(seen, samples(Stream(*robots, **options), 24))


@pytest.mark.parametrize(
    "loading", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str
)
def test_epochs_never_replay_and_the_state_follows_what_was_handed_out(robots, loading):
    stream = Stream(*robots, **OPTIONS)
    loader = StreamLoader(stream, device="cpu", **loading)
    positions = [sample["position"] for _ in range(3) for sample in samples(loader, 12)]
    assert positions == list(range(36))
    assert stream.state_dict()["position"] == 36


def test_a_plain_data_loader_may_be_looked_at_but_refuses_to_replay_a_loop(robots):
    dataset = StreamDataset(Stream(*robots, **OPTIONS))
    loader = DataLoader(dataset, None, num_workers=1, multiprocessing_context="fork")
    next(iter(loader))
    assert [sample["position"] for sample in samples(loader, 80)] == list(range(80))
    with pytest.raises(ConfigError, match="StreamLoader"):
        next(iter(loader))


def test_ranks_that_would_train_on_the_same_samples_are_refused(robots, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    assert StreamDataset(Stream(*robots, **OPTIONS, rank=1, world_size=2)).stream.world_size == 2
    with pytest.raises(ConfigError, match="Give the stream a rank"):
        StreamDataset(Stream(*robots, **OPTIONS))


def test_a_validation_pass_is_finite_and_complete_through_workers(robots):
    validation = Stream.validation(*robots, **OPTIONS)
    loader = StreamLoader(validation, num_workers=2)
    assert len(loader) == len(validation)
    np.testing.assert_equal(samples(loader), samples(validation))


def test_accelerate_does_not_shard_the_loader_again(robots):
    loader = StreamLoader(Stream(*robots, **OPTIONS, rank=1, world_size=2))
    try:
        assert Accelerator(cpu=True).prepare(loader) is loader
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert next(iter(loader))["position"].tolist() == [4, 5, 6, 7]


def test_loading_leaves_the_global_random_state_alone(robots):
    before = torch.get_rng_state()
    next(iter(StreamLoader(Stream(*robots, **OPTIONS))))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_keeps_its_attributes_through_a_worker(robots, monkeypatch, workers):
    def fail(batch):
        raise DataError("It is broken.", kind="unreadable_video", dataset="arm", episode=2)

    monkeypatch.setattr("robomix.torch.to_tensors", fail)
    options = {"num_workers": workers, "multiprocessing_context": "fork" if workers else None}
    with pytest.raises(DataError) as raised:
        next(iter(StreamLoader(Stream(*robots, **OPTIONS), collate_fn=dict, **options)))
    assert raised.value.attributes == {"kind": "unreadable_video", "dataset": "arm", "episode": 2}


def test_a_second_batch_size_is_refused(robots):
    with pytest.raises(ConfigError, match="batch size"):
        StreamLoader(Stream(*robots, **OPTIONS), batch_size=8)


def test_the_loop_in_the_docs_runs_and_learns(tmp_path):
    torch.manual_seed(0)
    names = run_page("concepts/stream.md", tmp_path)
    names["stream"].close()
    assert names["loss"] < names["batch"]["actions"][names["real"]].square().mean()
