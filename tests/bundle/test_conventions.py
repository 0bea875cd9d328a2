"""A bundle keeps the conventions that it was fitted with, whatever the defaults have become."""

import numpy as np
import pytest

import robomix
from robomix import Bundle, ConfigError, MemorySource, Mixture, Stream


class Changed(MemorySource):
    """A format whose actions were once read with the opposite sign."""

    def __init__(self, seed=0):
        actions = np.random.default_rng(seed).uniform(1, 2, (6, 12, 2))
        super().__init__([{"action": a, "observation.state": a} for a in actions], fps=10)
        self.first = MemorySource([{"action": -a, "observation.state": a} for a in actions], fps=10)

    def with_conventions(self, version):
        return self.first


def opened(*others, **fields):
    return Mixture.open({"datasets": [{"source": Changed(), "name": "arm", **fields}, *others]}, 4)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    robomix.fit(opened(conventions=1), total_chunks=100).save(folder)
    return Bundle.load(folder)


def test_a_stream_reads_as_its_bundle_recorded(old):
    mixture = opened()
    old.require_match(mixture)
    assert (mixture.chunks("arm", 0)[0] > 0).all()
    for batches in (Stream, Stream.validation):
        assert (next(iter(batches(mixture, old, raw=True)))["actions"] < 0).all()


def test_a_mixture_that_needs_no_change_is_not_opened_again(old):
    mixture = old.as_recorded(opened())
    assert old.as_recorded(mixture) is mixture


def test_an_extension_keeps_old_entries_and_reads_new_ones_by_the_newest_conventions(old):
    mixture = opened({"source": Changed(1), "name": "new"})
    extension = robomix.fit(mixture, extend=old)
    recorded = extension.as_recorded(mixture)
    assert (recorded.chunks("arm", 0)[0] < 0).all()
    assert (recorded.chunks("new", 0)[0] > 0).all()


def test_a_version_that_the_file_states_wins_over_the_bundle(old):
    with pytest.raises(ConfigError, match="conventions is 2, but was 1"):
        old.require_match(opened(conventions=2))
