"""`fit(profile=...)` against each trainer's formula, written out plainly."""

import json

import numpy as np
import pytest

import robomix
from robomix import ConfigError, RobomixWarning
from robomix.transforms.normalize import rounded
from tests.support.datasets import edit_lines, make_dataset, smooth
from tests.support.hub import mock_hub


def fit(*entries, **options):
    datasets = [entry if isinstance(entry, dict) else {"root": entry} for entry in entries]
    mixture = robomix.Mixture.open({"datasets": datasets, "val_split_ratio": 0.2}, chunk_size=8)
    return mixture, robomix.fit(mixture, 200, vocab_size=500, **options)


def steps(count=5):
    """Episode n runs from 0 to n + 1 in dimension 0. Dimension 1 is always 3."""
    return [np.stack([np.linspace(0, n + 1, 17), np.full(17, 3)], 1) for n in range(count)]


@pytest.fixture
def ramps(tmp_path):
    return make_dataset(tmp_path / "ramps", steps(), version="v2.1")


def test_bfloat16_rounding_is_torchs():
    torch = pytest.importorskip("torch")
    values = np.random.default_rng(0).normal(size=5000) * np.logspace(-20, 20, 5000)
    values = np.append(values, [0, 1 + 2**-8, 1 + 3 * 2**-8, -257]).astype(np.float32)
    expected = torch.from_numpy(values).bfloat16().double().numpy()
    np.testing.assert_array_equal(rounded(values, "bfloat16"), expected)


@pytest.mark.parametrize(("version", "flat"), [(0, -1), (1, 0)])
def test_opentau_gives_constants_and_padding_its_versions_value(ramps, tmp_path, version, flat):
    mixture, bundle = fit(ramps, profile="opentau", config_version=version)
    bundle.save(tmp_path / "b")
    bundle = robomix.Bundle.load(tmp_path / "b")
    actions = mixture.chunks("ramps", 1)[0]
    expected = np.full((17, 8, 32), float(flat))
    expected[..., 0] = 2 * actions[..., 0] / 5 - 1
    np.testing.assert_allclose(bundle.normalize(actions, "ramps"), expected[..., :2], atol=2**-7)
    ids = bundle.encode(actions, "ramps")
    np.testing.assert_allclose(bundle.tokenizer.decode(ids, 8, 32), expected, atol=0.1)
    np.testing.assert_allclose(bundle.decode(ids, "ramps"), actions, atol=0.25)
    sidecar = json.loads((tmp_path / "b/tokenizer/opentau_action_norm.json").read_text())
    assert sidecar == {"config_version": version, "zero_range_center": bool(version)}


def test_the_stream_follows_the_profile(ramps):
    mixture, bundle = fit(ramps, profile="opentau", config_version=0)
    batch = next(iter(robomix.Stream(mixture, bundle, batch_size=4, image_size=None)))
    for row in range(4):
        chunk = mixture.chunks("ramps", batch["episode"][row])[0][batch["frame"][row]]
        assert [batch["tokens"][row][batch["token_mask"][row]].tolist()] == bundle.encode(
            chunk, "ramps"
        )


def test_opentau_pools_the_selected_episodes_and_lerobot_takes_the_whole_dataset(ramps):
    entry = {"root": ramps, "episodes": [0, 1, 2], "excluded_episodes": [2]}
    for profile, highest in (("opentau", 2), ("lerobot", 5)):
        mixture, bundle = fit(entry, profile=profile)
        assert bundle.stats["trainer"]["ramps"]["actions"]["max"] == [highest, 3]
        [trained] = mixture.entry("ramps").train.episodes
        assert bundle.stats["heads"]["ramps"]["actions"]["max"] == [trained + 1, 3]


def test_stored_moments_pool_over_a_head_and_follow_the_chosen_columns(tmp_path):
    data = [[smooth(20 + 9 * n, 3, [d, n]) + d for n in range(3 + d)] for d in range(2)]
    tags = {"robot_type": "arm", "control_mode": "joint", "action_index": [2, 0]}
    roots = [
        make_dataset(tmp_path / v, d, version=v)
        for v, d in zip(("v2.1", "v3.0"), data, strict=True)
    ]
    _, bundle = fit(*({"root": root, **tags} for root in roots), profile="lerobot")
    values = np.concatenate(data[0] + data[1], dtype=np.float64)[:, [2, 0]]
    expected = (values - values.mean(0)) / (values.std(0) + 1e-8)
    np.testing.assert_allclose(bundle.normalize(values, "arm::joint"), expected, atol=1e-6)


def test_stale_stored_statistics_are_used_as_the_trainer_would_with_a_warning(ramps):
    def halve(records):
        for record in records:
            record["stats"]["action"]["max"][0] /= 2
        return records

    edit_lines(ramps / "meta/episodes_stats.jsonl", halve)
    with pytest.warns(RobomixWarning, match=r"far outside ±1: ramps \[0\]"):
        _, bundle = fit(ramps, profile="opentau")
    assert bundle.normalize([5, 3], "ramps")[0] == pytest.approx(3)
    assert "trainer" not in fit(ramps, profile="opentau", exact_stats=True)[1].stats


@pytest.mark.parametrize("stored", [None, [1], "text", [float("nan"), 1]])
def test_exact_statistics_stand_in_for_unusable_ones_with_a_warning(hand, stored):
    stats = json.loads((hand / "meta/stats.json").read_text())
    stats["action"]["std"] = stored
    (hand / "meta/stats.json").write_text(json.dumps(stats))
    with pytest.warns(RobomixWarning, match="missing or unusable for hand actions"):
        _, bundle = fit(hand, profile="lerobot")
    assert list(bundle.stats["trainer"]["hand"]) == ["state"]


def test_a_damaged_statistics_file_is_named(ramps):
    (ramps / "meta/episodes_stats.jsonl").write_text("{")
    with pytest.raises(robomix.DataError, match=r"ramps: .*episodes_stats.jsonl is unreadable"):
        fit(ramps, profile="opentau")


def test_stored_statistics_are_fetched_from_the_hub(ramps, tmp_path):
    with mock_hub(tmp_path / "hub") as hub:
        hub.add("lab/ramps", ramps, refs=["main", "v2.1"])
        _, bundle = fit({"repo_id": "lab/ramps"}, profile="opentau")
    assert bundle.stats["trainer"]["lab/ramps"]["actions"]["max"] == [5, 3]


def test_delta_statistics_cover_held_out_episodes_too(ramps):
    delta = {"use_delta_joint_actions": True, "delta_action_state_map": {0: 0}}
    mixture, bundle = fit({"root": ramps, **delta}, profile="opentau")
    chunks = np.concatenate([mixture.chunks("ramps", episode)[0] for episode in range(5)])
    np.testing.assert_allclose(
        bundle.head("ramps").stats_in_use("actions").mean, chunks.mean((0, 1))
    )


def test_openpi_uses_its_formula_on_exact_quantiles(ramps):
    mixture, bundle = fit(ramps, profile="openpi")
    stats, actions = bundle.head("ramps").stats["actions"], mixture.chunks("ramps", 2)[0]
    expected = (actions - stats.q01) / (stats.q99 - stats.q01 + 1e-6) * 2 - 1
    np.testing.assert_allclose(bundle.normalize(actions, "ramps"), expected, atol=1e-8)
    assert bundle.token_width("ramps") == 2
    assert "trainer" not in bundle.stats


def test_opentaus_token_limit_is_reported_and_can_be_set(tmp_path):
    noise = np.random.default_rng(0).normal(size=(5, 30, 20))
    root = make_dataset(tmp_path / "wide", list(noise))
    with pytest.warns(RobomixWarning, match="limit of 32 tokens.*discrete_action_max_length"):
        fit(root, profile="opentau")
    _, bundle = fit(root, profile="opentau", max_tokens=500, action_dim=24)
    assert bundle.report["datasets"][0]["share_over_limit"] == 0
    assert bundle.token_width("wide") == 24


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"profile": "opentao"}, "Did you mean 'opentau'"),
        ({"profile": "opentau", "normalization": "quantile"}, "only min_max"),
        ({"profile": "opentau", "config_version": 2}, "0 or 1"),
        ({"profile": "opentau", "action_dim": 1}, "wider than action_dim"),
        ({"profile": "lerobot", "action_dim": 32}, "its own width"),
        ({"profile": "openpi", "encoding": "short"}, "FAST's own rounding"),
        ({"config_version": 0}, "needs the profile opentau"),
    ],
)
def test_a_choice_that_the_trainer_cannot_follow_is_refused(ramps, options, advice):
    with pytest.raises(ConfigError, match=advice):
        fit(ramps, **options)
