import json
import warnings

import numpy as np
import pytest

import robomix
from robomix import ConfigError, MemorySource, Mixture, RobomixWarning
from tests.support.datasets import make_dataset, smooth, write_mixture

SMALL = {"total_chunks": 2000, "vocab_size": 2048}


def opened(entries, **fields):
    return Mixture.open({"datasets": entries, "action_chunk": 10, "val_split_ratio": 0.25} | fields)


def entry(name, episodes, **fields):
    source = MemorySource([{"action": own, "task": "move"} for own in episodes], fps=10)
    return {"source": source, "name": name, "robot_type": name, "control_mode": "joint"} | fields


@pytest.fixture(scope="module")
def mixture():
    arm = [smooth(60, 3, seed) * [1, 100, 0] for seed in range(8)]
    crane = [500 * smooth(45, 2, seed) for seed in range(8, 16)]
    groups = {
        "boom": {"kind": "values", "dims": [1], "scale": 0.001},
        "hook": {"kind": "values", "dims": [0]},
    }
    return opened([entry("arm", arm), entry("crane", crane, action_groups=groups)])


def errors(mixture, bundle, name):
    """The larger RMS error of the two sides of the split, for each dimension, in robot units."""
    [planned] = [dataset for dataset in mixture.plan()["datasets"] if dataset["name"] == name]
    sides = []
    for episodes in (planned["train_episodes"], planned["val_episodes"]):
        parts = zip(*(mixture.chunks(name, episode) for episode in episodes), strict=True)
        actions, is_pad = map(np.concatenate, parts)
        missed = bundle.round_trip(actions, name)[1] - actions
        sides.append(np.sqrt(np.mean(missed[~is_pad] ** 2, axis=0)))
    return np.max(sides, axis=0)


def worst_share(mixture, bundle):
    ranges = {name: 2 * bundle.head(name).actions.spread for name in mixture.names}
    return max((errors(mixture, bundle, n) / np.where(r, r, 1)).max() for n, r in ranges.items())


def below(scale):
    """The next lower number of two significant digits."""
    return scale - 10 ** (np.ceil(np.log10(scale)) - 2)


@pytest.mark.parametrize("options", [{}, {"encoding": "short"}, {"action_dim": 5}])
@pytest.mark.parametrize("share", [0.02, 0.002])
def test_the_scale_is_the_smallest_that_keeps_the_share_in_every_head(mixture, share, options):
    bundle = robomix.fit(mixture, max_error=share, **SMALL, **options)
    scale, chosen = bundle.tokenizer.scale, bundle.report["precision"]
    coarser = robomix.fit(mixture, scale=below(scale), **SMALL, **options)
    assert worst_share(mixture, bundle) <= share < worst_share(mixture, coarser)
    assert chosen["error_share"] == pytest.approx(worst_share(mixture, bundle))
    assert (chosen["tokens"] > chosen["default_tokens"]) == (scale > 10)
    plain = robomix.fit(mixture, scale=scale, **SMALL, **options)
    if not any(dataset["clipped_coefficients"] for dataset in plain.report["datasets"]):
        assert bundle.fingerprint == plain.fingerprint


@pytest.mark.parametrize(
    ("bound", "name", "dimension"),
    [({"boom": 0.002}, "crane", 0), ({"hook": 2}, "crane", 1), ({1: 1.5}, "arm", 1)],
)
def test_a_bound_in_robot_units_holds_for_its_group_or_dimension(mixture, bound, name, dimension):
    bundle = robomix.fit(mixture, max_error=[0.05, bound], **SMALL)
    [most] = bound.values()
    if name == "arm":  # Both robots have a dimension 1, and the crane's is the wider.
        assert errors(mixture, bundle, "arm")[1] <= most
        name = "crane"
    assert 0.85 * most < errors(mixture, bundle, name)[dimension] <= most
    assert bundle.report["precision"]["bound"] == pytest.approx(most)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_error": 0}, "above 0"),
        ({"max_error": float("nan")}, "above 0"),
        ({"max_error": "0.01"}, "above 0"),
        ({"max_error": []}, "empty"),
        ({"max_error": 2}, "NAME=1.5"),
        ({"max_error": {"bom": 1}}, "Did you mean 'boom'"),
        ({"max_error": {"2": 1}}, "only constant"),
        ({"max_error": 1e-9}, "No scale up to"),
        ({"max_error": 0.001, "vocab_size": 100}, r"needs scale \d+\. vocab_size 100 is too small"),
        ({"max_error": 0.01, "scale": 10}, "Leave one out"),
        ({"max_error": 0.01, "extend": "bundle"}, "Leave one out"),
    ],
)
def test_a_bound_that_cannot_be_kept_is_refused(mixture, options, words):
    with pytest.raises(ConfigError, match=words):
        robomix.fit(mixture, **SMALL | options)


def test_a_vocabulary_that_is_mostly_alphabet_is_called_too_small(mixture):
    with pytest.warns(RobomixWarning, match="vocabulary is too small.*--vocab-size 800"):
        robomix.fit(mixture, max_error=0.004, total_chunks=2000, vocab_size=400)


def test_the_alphabet_is_widened_where_clipping_would_break_the_bound():
    episodes = [smooth(60, 1, seed) * (9 if seed == 3 else 1) for seed in range(4)]
    mixture = opened([entry("arm", episodes, val_episodes=[3])])
    bundle = robomix.fit(mixture, max_error=0.01, **SMALL)
    plain = robomix.fit(mixture, scale=bundle.tokenizer.scale, **SMALL)
    assert plain.report["datasets"][0]["clipped_coefficients"]
    assert worst_share(mixture, bundle) <= 0.01


def test_a_slow_dimension_is_warned_about_until_its_advice_is_taken():
    slow = [smooth(600, 2, seed)[::-1] for seed in range(4)]
    for own in slow:
        own[:, 1] = np.linspace(-1, 1, len(own))
    mixture = opened([entry("arm", slow)], action_chunk=30)
    with pytest.warns(RobomixWarning, match=r"arm dimension 1 \(\d+%\).*--max-error 1=") as caught:
        bundle = robomix.fit(mixture, scale=10, **SMALL)
    step = 2 / 599
    assert bundle.report["datasets"][0]["movement"][1] == pytest.approx(
        step * 30 / 12**0.5, rel=0.05
    )
    [advice] = [str(w.message).split("1=")[1].split()[0] for w in caught if "1=" in str(w.message)]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*usual movement")
        robomix.fit(mixture, max_error={"1": float(advice)}, total_chunks=2000, vocab_size=8192)


def test_the_command_prints_the_scale_and_its_cost(cli, tmp_path):
    path = write_mixture(tmp_path / "m.json", [make_dataset(tmp_path / "arm")], action_chunk=10)
    fit = ["fit", path, "--out", tmp_path / "bundle", "--total-chunks", 500, "--max-error"]
    chosen = json.loads(cli(*fit, "0.3%", "--max-error", " 2 = 0.5", "--json").out)["precision"]
    printed = cli(*fit, "0.003").out
    assert f"Scale {chosen['scale']} is the smallest" in printed
    assert f"{chosen['tokens']:.1f} tokens, against {chosen['default_tokens']:.1f}" in printed
    assert robomix.Bundle.load(tmp_path / "bundle").report["precision"] == chosen
    refused = cli(*fit, "0,003")
    assert refused.code == 2 and "'0,003'" in refused.err
