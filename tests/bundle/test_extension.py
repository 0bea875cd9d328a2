"""A bundle that grows: extending it, reusing its tokenizer, and serving a part of it."""

import json

import numpy as np
import pytest

import robomix
from robomix import Bundle, ConfigError, MemorySource, Mixture, RobomixWarning, Stream, Tokenizer
from robomix.mixture import RobotEntry
from tests.support import motions
from tests.support.datasets import make_dataset
from tests.support.errors import raises_fault

CHUNK = 8


def robot(name, kind="arm", dims=3, episodes=10, change=lambda values: values, **fields):
    def episode(number):
        rng = np.random.default_rng([number, *name.encode()])
        values = np.sin(
            np.arange(41)[:, None] * rng.uniform(0.1, 0.2, dims) + rng.uniform(0, 7, dims)
        )
        values = change(values)
        return {"action": values[1:], "observation.state": values[:-1], "task": "move"}

    source = MemorySource(list(map(episode, range(episodes))), 10)
    return {"source": source, "name": name, "robot_type": kind, "control_mode": "joint", **fields}


def opened(*entries, **fields):
    config = {"datasets": list(entries), "split": "stable", "val_split_ratio": 0.2, **fields}
    return Mixture.open(config, CHUNK)


def fit(mixture, **options):
    return robomix.fit(mixture, 400, vocab_size=400, **options)


def ids(bundle, mixture, name):
    return bundle.encode(mixture.chunks(name, 0)[0], name)


@pytest.fixture(scope="module")
def old():
    return opened(robot("a"), robot("b"), robot("c", "leg", 2))


@pytest.fixture(scope="module")
def parent(old):
    return fit(old)


def test_old_chunks_keep_their_ids_and_new_heads_are_exact(tmp_path, old, parent):
    grown = opened(robot("w", "aardvark", 5), robot("a", episodes=14), robot("d"))
    with pytest.raises(ConfigError, match=r"(?s)not in the bundle: w, d.*a: the selec.*--extend"):
        parent.require_match(grown)
    robomix.fit(grown, extend=parent).save(tmp_path)
    bundle = Bundle.load(tmp_path)
    assert bundle.head_keys == ["arm::joint", "leg::joint", "aardvark::joint"]
    assert bundle.parent == parent.fingerprint
    assert parent.parent is None
    for name in "abc":
        assert ids(bundle, old, name) == ids(parent, old, name)
    heads = bundle.stats["heads"]
    assert heads == parent.stats["heads"] | {
        "aardvark::joint": fit(grown).stats["heads"]["aardvark::joint"]
    }
    assert bundle.stats["datasets"]["a"] == fit(grown).stats["datasets"]["a"]
    assert next(Stream(grown, bundle, 4, image_size=None))["actions"].shape == (4, CHUNK, 5)
    bundle.require_match(opened(robot("c", "leg", 2), robot("d")))
    report = bundle.report["extension"]
    assert {row["name"]: row["episodes"] for row in report["datasets"]} == {
        "w": 10,
        "a": 4,
        "d": 10,
    }
    assert (report["new_heads"], report["heads_due"]) == (["aardvark::joint"], [])
    assert "New data" in (tmp_path / "report.html").read_text()


def test_a_bundle_serves_any_subset_with_any_weights(old, parent):
    subset = opened(robot("c", "leg", 2), robot("a"), weights=[9, 1])
    batch = next(Stream(subset, parent, 40, image_size=None))
    assert batch["dataset"].count("c") == 36
    for name, episode, frame, actions in zip(
        *map(batch.get, ("dataset", "episode", "frame", "actions")), strict=True
    ):
        expected = parent.normalize(old.chunks(name, episode)[0][frame], name)
        np.testing.assert_allclose(actions[:, : expected.shape[1]], expected, atol=1e-6)


def test_an_entry_that_a_subset_renames_is_told_its_name():
    twice = [robot("a"), robot("a")]
    bundle = fit(opened(*twice, val_split_ratio=0))
    with pytest.raises(ConfigError, match="a has the data of the bundle's a#1"):
        bundle.require_match(opened(twice[0]))
    bundle.require_match(opened(twice[0] | {"name": "a#1"}, val_split_ratio=0))


def test_data_that_strays_is_measured_and_its_head_can_be_refitted(old, parent):
    grown = opened(robot("a"), robot("far", change=lambda values: 6 * values + [9, 0, 0]))
    report = robomix.fit(grown, extend=parent).report["extension"]
    [row] = report["datasets"]
    chunks = np.concatenate([grown.chunks("far", episode)[0] for episode in range(10)])
    stats = parent.stats["heads"]["arm::joint"]["actions"]
    outside = ((chunks < stats["q01"]) | (chunks > stats["q99"])).mean(axis=(0, 1))
    assert row["outside"]["actions"] == pytest.approx(outside)
    clipped = parent.tokenize(parent.normalize(chunks, "a")).clipped
    assert row["clipped_coefficients"] == clipped.sum() > 0
    assert row["tokens"] > 1.25 * row["fresh_tokens"]
    assert (report["heads_due"], report["tokenizer_due"]) == (["arm::joint"], ["far"])

    renewed = robomix.fit(grown, extend=parent, refit_heads=["arm::joint"])
    assert renewed.stats["heads"]["arm::joint"] == fit(grown).stats["heads"]["arm::joint"]
    assert renewed.report["extension"]["heads_due"] == []
    assert ids(renewed, old, "c") == ids(parent, old, "c")
    assert renewed.tokenizer.fingerprint == parent.tokenizer.fingerprint


def test_a_constant_dimension_that_starts_to_move_is_not_lost_in_silence():
    parent = fit(opened(robot("a", change=lambda values: values * [1, 0, 1])))
    with pytest.raises(robomix.DataError, match="b: was_constant, actions dimension 1"):
        robomix.fit(opened(robot("b")), extend=parent)
    bundle = robomix.fit(opened(robot("b") | {"accept": ["was_constant"]}), extend=parent)
    assert bundle.report["extension"]["heads_due"] == ["arm::joint"]


def test_only_what_changed_is_read(monkeypatch):
    many = [robot(f"d{n}", episodes=4) for n in range(120)]
    parent = fit(opened(*many))
    read, cut = [], set()
    reading, cutting = MemorySource.read, RobotEntry.samples
    monkeypatch.setattr(MemorySource, "read", lambda s, *a: read.append(s) or reading(s, *a))
    monkeypatch.setattr(
        RobotEntry, "samples", lambda e, *a, **k: cut.add(e.name) or cutting(e, *a, **k)
    )
    many[7] = robot("d7", episodes=6)
    bundle = robomix.fit(opened(*many), extend=parent)
    assert set(read) == {many[7]["source"]}
    assert "d7" in cut
    assert len(cut) <= 50
    assert bundle.report["datasets"][8:] == parent.report["datasets"][8:]


@pytest.mark.parametrize(
    ("entry", "options", "message"),
    [
        (robot("n", dims=4), {}, r"(?s)n: it has action width 4.*--refit-head arm::joint"),
        (
            robot("n", use_delta_joint_actions=True, delta_action_state_map={0: 0}),
            {},
            "n: it has action width 3 and state width 3, with .*but arm::joint has",
        ),
        (robot("a", "other"), {}, "a: head is other::joint, but was arm::joint"),
        (robot("a"), {"scale": 12.5}, r"has scale \d+.0, which cannot become 12.5"),
        (robot("a"), {"normalization": "min-max"}, "has normalization quantile"),
        (robot("a"), {"profile": "openpi"}, "has profile None"),
        (robot("a"), {"tokenizer": "any"}, "keeps its tokenizer"),
        (robot("a"), {"refit_heads": "leg::joint"}, "no dataset of leg::joint"),
        (robot("a"), {"refit_heads": ["arm::jont"]}, "Did you mean 'arm::joint'"),
    ],
)
def test_what_cannot_be_added_is_refused_with_the_fix(parent, entry, options, message):
    with pytest.raises(ConfigError, match=message):
        robomix.fit(opened(entry), extend=parent, **options)


def test_other_chunks_and_too_wide_a_robot_are_refused(old, parent):
    with pytest.raises(ConfigError, match="chunk_size is 9, but was 8"):
        robomix.fit(Mixture.open({"datasets": [robot("a")]}, 9), extend=parent)
    with pytest.raises(
        ConfigError, match="w: its actions are 5 wide, and all tokens are padded to 4"
    ):
        robomix.fit(opened(robot("w", "wide", 5)), extend=fit(old, action_dim=4))
    with pytest.raises(ConfigError, match="Give --extend"):
        robomix.fit(old, refit_heads=["a"])


def test_a_head_refitted_to_another_width_drops_the_datasets_that_it_leaves_behind(parent):
    with pytest.warns(RobomixWarning, match="no longer serves b,"):
        bundle = robomix.fit(opened(robot("a", dims=4)), extend=parent, refit_heads=["a"])
    assert list(bundle.manifest.datasets) == ["a", "c"]
    assert bundle.action_dim == 4


def test_a_training_episode_that_is_now_held_out_is_refused(old, parent):
    episode = old.plan()["datasets"][0]["train_episodes"][0]
    with raises_fault(ConfigError, "unusable_entry", "a", episode, match="val_episodes"):
        robomix.fit(opened(robot("a", val_episodes=[episode])), extend=parent)


@pytest.mark.parametrize(("profile", "version"), [("opentau", 0), ("openpi", None)])
def test_a_new_head_follows_the_parents_profile(old, profile, version):
    options = {"profile": profile, "config_version": version, "exact_stats": True}
    grown = opened(robot("w", "wide", 5, change=lambda values: values * [1, 1, 1, 1, 0]))
    bundle = robomix.fit(grown, extend=robomix.fit(old, 400, **options))
    fresh = robomix.fit(grown, 400, **options)
    assert bundle.normalization["wide::joint"] == fresh.normalization["wide::joint"]
    assert bundle.head("w").pad == fresh.head("w").pad


def test_one_arm_joins_a_frozen_head_of_two_but_a_second_arm_needs_a_refit():
    both, right = (motions.opened(motions.arms(name, 1)) for name in ("both", "right"))
    bundle = robomix.fit(right, extend=motions.fit(both))
    batch = next(Stream(right, bundle, 2, image_size=None))
    assert (batch["action_dim_mask"] == (np.arange(20) >= 10)).all()
    assert bundle.stats["datasets"]["right"]["actions"]["places"] == list(range(10, 20))
    with pytest.raises(ConfigError, match=r"(?s)both: its actions have the groups left.*--refit"):
        robomix.fit(both, extend=motions.fit(right))
    relative = motions.opened(motions.arms("left", 1), action_space={"relative": True})
    with pytest.raises(ConfigError, match=r"groups left \(relative pose"):
        robomix.fit(relative, extend=bundle)


def test_a_robot_that_joins_in_a_later_stage_is_fitted_on():
    stages = [{"from": 100, "weights": [1, 1]}]
    bundle = fit(opened(robot("a"), robot("c", "leg"), weights=[1, 0], stages=stages))
    assert [row["fitted_chunks"] for row in bundle.report["datasets"]] == [267, 133]


def test_the_command_takes_its_settings_from_the_parent(tmp_path, cli):
    first, second = (make_dataset(tmp_path / name) for name in ("first", "second"))
    cli(
        "fit", first, "--out", tmp_path / "b", "--chunk-size", 5, "--seed", 3, "--total-chunks", 200
    )
    assert (
        "New heads: second."
        in cli("fit", second, "--extend", tmp_path / "b", "--out", tmp_path / "b").out
    )
    again = cli("fit", first, "--extend", tmp_path / "b", "--out", tmp_path / "c", "--json")
    report = json.loads(again.out)
    assert (report["settings"]["chunk_size"], report["extension"]["datasets"]) == (5, [])
    assert Bundle.load(tmp_path / "c").head_keys == ["first", "second"]


def test_a_given_tokenizer_is_used_as_it_is(tmp_path, old, parent):
    parent.save(tmp_path)
    other = opened(robot("w", "wide", 5))
    for source in (tmp_path, str(tmp_path / "tokenizer"), parent.tokenizer):
        bundle = robomix.fit(other, tokenizer=source)
        assert bundle.tokenizer.fingerprint == parent.tokenizer.fingerprint
    assert bundle.stats == fit(other).stats
    assert bundle.report["settings"]["vocab_size"] == parent.tokenizer.vocab_size
    with pytest.raises(ConfigError, match=r"The tokenizer has scale \d+, which cannot become 5"):
        robomix.fit(other, scale=5, tokenizer=tmp_path)


def test_fast_plus_can_be_the_tokenizer(tmp_path, old, shared):
    robomix.fit(old, tokenizer=shared / "fast-plus").save(tmp_path)
    bundle, chunks = Bundle.load(tmp_path), old.chunks("a", 0)[0]
    published = Tokenizer.load(shared / "fast-plus")
    assert bundle.encode(chunks, "a") == published.encode(bundle.normalize(chunks, "a"))
