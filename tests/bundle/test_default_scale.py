"""A fit that is given no scale chooses one from the training episodes."""

import warnings

import numpy as np
import pytest

import robomix
from robomix import MemorySource, Mixture


def episodes(amplitude, noise=0.0):
    """Each rests somewhere in a wide range, and swings about that place by `amplitude`."""
    random, steps = np.random.default_rng(0), np.arange(60)[:, None]
    return [
        place
        + amplitude * np.sin(steps / 3 + random.uniform(0, 6, 2))
        + random.normal(0, noise, (60, 2))
        for place in np.linspace(-1, 1, 8)
    ]


def opened(actions, **fields):
    source = MemorySource([{"action": values, "task": "move"} for values in actions], fps=10)
    entry = {"source": source, "name": "arm", "val_episodes": [2, 5]} | fields
    return Mixture.open({"datasets": [entry], "action_chunk": 16})


def fitted(mixture, **options):
    """The bundle, and whether the fit called its tokens coarse."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        bundle = robomix.fit(mixture, total_chunks=360, **options)
    return bundle, any("usual movement" in str(warning.message) for warning in caught)


def worst_ratio(bundle):
    [row] = bundle.report["datasets"]
    return max(np.divide(row["round_trip_error"]["rms"], row["movement"]))


def tokens(bundle):
    return bundle.report["datasets"][0]["tokens"]


@pytest.mark.parametrize("encoding", ["nearest", "short"])
def test_fine_motion_gets_a_scale_that_keeps_it(encoding):
    mixture = opened(episodes(0.25))
    coarse, warned = fitted(mixture, scale=10, encoding=encoding)
    assert warned and worst_ratio(coarse) > 0.1
    bundle, warned = fitted(mixture, encoding=encoding)
    assert not warned and 0.04 < worst_ratio(bundle) <= 0.1
    assert bundle.report["scale_limited_by"] is None
    # It clips nothing that scale 10 encodes.
    reach = [np.divide(b.report["alphabet"], b.tokenizer.scale) for b in (bundle, coarse)]
    assert (np.abs(reach[0]) >= np.abs(reach[1])).all()


def test_wide_motion_keeps_the_tokenizer_of_scale_10():
    mixture = opened(episodes(3))
    assert fitted(mixture)[0].fingerprint == fitted(mixture, scale=10)[0].fingerprint


def test_noise_costs_a_bounded_number_of_tokens():
    mixture = opened(episodes(0, noise=0.03))
    bundle, warned = fitted(mixture)
    assert not warned and bundle.report["scale_limited_by"] == "tokens"
    assert 10 < bundle.tokenizer.scale < 40
    assert tokens(bundle)["mean"] < 2.3 * tokens(fitted(mixture, scale=10)[0])["mean"]


def test_held_out_episodes_play_no_part():
    actions = episodes(0.25)
    before = fitted(opened(actions))[0].tokenizer
    actions[2], actions[5] = actions[2] / 50, actions[5] / 50
    after = fitted(opened(actions))[0].tokenizer
    assert (before.scale, before.max_token) == (after.scale, after.max_token)


def test_a_vocabulary_that_holds_scale_10_is_enough():
    bundle, warned = fitted(opened(episodes(0.1)), vocab_size=100)
    assert (bundle.tokenizer.scale, bundle.report["scale_limited_by"]) == (10, "vocab_size")
    assert warned


def test_a_large_action_that_the_sample_misses_lowers_the_scale(monkeypatch):
    monkeypatch.setattr("robomix.bundle.default_scale._Sample.is_crowded", lambda *_: False)
    bundle, _ = fitted(opened(episodes(0.1)), vocab_size=200)
    assert 10 <= bundle.tokenizer.scale < fitted(opened(episodes(0.1)))[0].tokenizer.scale
    assert bundle.report["scale_limited_by"] == "vocab_size"


def test_a_token_limit_that_scale_10_keeps_is_kept():
    mixture = opened(episodes(0.1, noise=0.02))
    limit = tokens(fitted(mixture, scale=10)[0])["max"]
    bundle, _ = fitted(mixture, max_tokens=limit)
    assert tokens(bundle)["max"] <= limit < tokens(fitted(mixture)[0])["max"]
    assert bundle.report["scale_limited_by"] == "max_tokens"


def test_profiles_extensions_and_given_tokenizers_keep_their_scale():
    mixture = opened(episodes(0.1))
    parent, _ = fitted(mixture, scale=7)
    assert fitted(mixture, profile="openpi")[0].tokenizer.scale == 10
    assert fitted(mixture, extend=parent)[0].tokenizer.scale == 7
    assert fitted(mixture, tokenizer=parent.tokenizer)[0].tokenizer.scale == 7


def test_real_datasets_get_no_warning_about_their_tokens(shared):
    bundle, warned = fitted(Mixture.open(shared / "mixtures/real.json"))
    assert not warned and bundle.tokenizer.scale > 20
