import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import robomix
from robomix import (
    Bundle,
    ConfigError,
    DataError,
    Mixture,
    RobomixError,
    RobomixWarning,
    TokenError,
)
from robomix.base import limits
from tests.support.datasets import edit_info, make_dataset, smooth

FILES = [
    "episodes.bin",
    "fit_report.json",
    "manifest.json",
    "report.html",
    "stats.json",
    "tokenizer",
]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    large = [100 * smooth(40, 5, seed) for seed in range(5)]
    entries = [
        {"root": make_dataset(folder / "small", robot_type="arm"), "control_mode": "joint"},
        {"root": make_dataset(folder / "large", large)},
    ]
    return {"datasets": entries, "val_split_ratio": 0.2, "action_chunk": 10}


@pytest.fixture(scope="module")
def mixture(config):
    return Mixture.open(config)


def fit(mixture, **options):
    return robomix.fit(mixture, **{"total_chunks": 500, "vocab_size": 400} | options)


@pytest.fixture(scope="module")
def bundle(mixture):
    return fit(mixture)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("options", [{}, {"action_dim": 8}, {"normalization": "mean-std"}])
def test_tokens_decode_to_robot_units_within_the_rounding_bound(mixture, options):
    bundle = fit(mixture, **options)
    for name in mixture.names:
        actions, _ = mixture.chunks(name, mixture.entry(name).train.episodes[0])
        restored = bundle.decode(bundle.encode(actions, name), name)
        error = bundle.normalize(restored, name) - bundle.normalize(actions, name)
        assert np.sqrt((error**2).mean(axis=1)).max() <= 0.5 / 10


def test_a_name_and_its_head_key_mean_the_same(mixture, bundle):
    actions, _ = mixture.chunks("small", 0)
    assert bundle.encode(actions, "small") == bundle.encode(actions, "arm::joint")
    with pytest.raises(ConfigError, match="Did you mean 'small'"):
        bundle.normalize(actions, "smal")


def test_chunks_of_different_size_decode_to_different_values(bundle):
    chunk = smooth(10, 5) * 5
    small, large = bundle.decode(bundle.encode([chunk, 10 * chunk], "large"), "large")
    np.testing.assert_allclose([small, large], [chunk, 10 * chunk], atol=12)
    assert np.abs(large).max() > 3 * np.abs(small).max()


@pytest.mark.parametrize(
    ("actions", "error", "message"),
    [
        (np.zeros((1, 10, 4)), ConfigError, "width 3"),
        (np.zeros((1, 9, 3)), ConfigError, "chunks of 10 steps"),
        (np.full((1, 10, 3), np.nan), DataError, "NaN"),
        (np.full((1, 10, 3), 790), TokenError, "outside the alphabet"),
    ],
)
def test_bad_actions_are_refused(bundle, actions, error, message):
    with pytest.raises(error, match=message):
        bundle.encode(actions, "small")


def test_the_report_describes_the_held_out_round_trip(mixture, bundle):
    report = bundle.report["datasets"][1]
    chunks = [mixture.chunks("large", episode) for episode in mixture.entry("large").val.episodes]
    actions, is_pad = map(np.concatenate, zip(*chunks, strict=True))
    packed, restored = bundle.round_trip(actions, "large")
    error = (restored - actions)[~is_pad]
    lengths = packed.lengths
    expected = {"mean": lengths.mean(), "p99": np.quantile(lengths, 0.99), "max": lengths.max()}
    assert report["tokens"] == pytest.approx(expected)
    assert report["round_trip_error"]["rms"] == pytest.approx(np.sqrt((error**2).mean(axis=0)))
    assert report["round_trip_error"]["max"] == pytest.approx(np.abs(error).max(axis=0))
    assert bundle.report["token_limit"] >= lengths.max()


def test_a_larger_scale_trades_tokens_for_error(bundle):
    points = bundle.report["trade"]
    assert len(points) >= 3
    assert [p["tokens"] for p in points] == sorted(p["tokens"] for p in points)
    assert [p["error"] for p in points] == sorted((p["error"] for p in points), reverse=True)


def test_chunks_over_a_token_limit_are_reported_per_dataset(mixture):
    with pytest.warns(RobomixWarning, match=r"limit of 1 tokens would cut chunks of small \(100"):
        report = fit(mixture, max_tokens=1).report
    assert [dataset["share_over_limit"] for dataset in report["datasets"]] == [1, 1]


def test_held_out_values_beyond_the_alphabet_are_clipped_and_counted(tmp_path):
    root = make_dataset(tmp_path / "A", [smooth(20, 1), smooth(20, 1) + 1000])
    mixture = Mixture.open({"datasets": [{"root": root, "val_episodes": [1]}]}, 1)
    with pytest.warns(RobomixWarning, match=r"clipped in A \(20\)"):
        (report,) = fit(mixture).report["datasets"]
    assert report["round_trip_error"]["max"][0] > 900


def test_flat_dimensions_are_reported(tmp_path):
    actions = np.column_stack([np.full(1000, 3.0), np.arange(1000) < 5])
    with pytest.warns(RobomixWarning) as caught:
        bundle = fit(Mixture.open(make_dataset(tmp_path / "A", [actions]), 4))
    assert sum("A actions [" in str(warning.message) for warning in caught) == 2
    assert bundle.report["heads"]["A"]["actions"] == {"constant": [0], "nearly_constant": [1]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab_size": 20}, r"(?i)vocab.*\d+"),
        ({"vocab_size": 10**9}, "vocab_size must be"),
        ({"total_chunks": 0}, "total_chunks must be"),
        ({"scale": 0}, "scale"),
        ({"action_dim": 4}, "large: .*Raise it to 5"),
    ],
)
def test_wrong_settings_are_refused(mixture, options, message):
    with pytest.raises(ConfigError, match=message):
        fit(mixture, **options)


def test_a_mixture_without_actions_is_refused():
    with pytest.raises(ConfigError, match="no actions to fit on"):
        fit(Mixture.open({"datasets": [{"vqa": "dummy"}]}))


def test_a_loaded_bundle_is_the_saved_one(mixture, bundle, tmp_path):
    bundle.save(tmp_path / "first")
    loaded = Bundle.load(tmp_path / "first")
    loaded.save(tmp_path / "second")
    actions, _ = mixture.chunks("large", mixture.entry("large").train.episodes[0])
    assert sorted(path.name for path in (tmp_path / "first").iterdir()) == FILES
    assert loaded.encode(actions, "large") == bundle.encode(actions, "large")
    assert contents(tmp_path / "second") == contents(tmp_path / "first")
    stats = json.loads((tmp_path / "first/stats.json").read_text())["heads"]["arm::joint"]
    keys = {"min", "max", "mean", "std", "q01", "q10", "q50", "q90", "q99", "count"}
    assert set(stats["actions"]) == set(stats["state"]) == keys


def test_the_same_inputs_give_the_same_bytes_on_any_thread_count(config, tmp_path, monkeypatch):
    for threads in ("1", "5"):
        monkeypatch.setenv("ROBOMIX_THREADS", threads)
        monkeypatch.setenv("ROBOMIX_CACHE", str(tmp_path / f"cache{threads}"))
        fit(Mixture.open(config), total_chunks=200).save(tmp_path / threads)
    assert contents(tmp_path / "1") == contents(tmp_path / "5")


def test_saving_spares_the_users_files(bundle, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    bundle.save(tmp_path)
    bundle.save(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/stats.json").write_text("mine")
    with pytest.raises(ConfigError, match=r"would replace its stats\.json"):
        bundle.save(tmp_path / "meta")


def test_fits_into_one_folder_at_once_all_succeed(mixture, bundle, tmp_path):
    rivals = [bundle, fit(mixture, scale=5)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: rivals[n % 2].save(tmp_path), range(24)))
    assert Bundle.load(tmp_path).fingerprint in {rival.fingerprint for rival in rivals}


def test_a_bundle_is_refused_for_the_same_numbers_in_another_layout(tmp_path):
    def opened(names):
        edit_info(root, features={"action": {"dtype": "float32", "shape": [3], "names": names}})
        return Mixture.open(root, chunk_size=4)

    root = make_dataset(tmp_path / "arm")
    fitted = fit(opened(["x", "y", "grip"]), total_chunks=50)
    with pytest.raises(RobomixError, match=r"arm: .*grip, x, y.* x, y, grip"):
        fitted.require_match(opened(["grip", "x", "y"]))


def test_chunks_too_large_for_memory_are_refused_with_the_figure(config, monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 2**30)
    with pytest.raises(ConfigError, match=r"4,096 steps and 1,000 dimensions .* only 1.0 GiB"):
        robomix.fit(Mixture.open(config, chunk_size=4096), action_dim=1000)


KILLED_SAVE = """
import os, sys, robomix
from pathlib import Path
bundle, replace, left = robomix.Bundle.load(sys.argv[1]), Path.replace, int(sys.argv[3])
def dying(source, target):
    global left
    left -= ".robomix-committed" in f"{source}{target}" and "tokenizer" + os.sep not in str(target)
    if left < 0:
        os._exit(9)
    replace(source, target)
Path.replace = dying
bundle.save(sys.argv[2])
"""


@pytest.mark.parametrize(("renames", "survivor"), [(0, "old"), (3, "new")])
def test_a_killed_save_leaves_a_whole_bundle(mixture, bundle, tmp_path, renames, survivor):
    bundles = {"old": bundle, "new": fit(mixture, scale=5)}
    for name, each in bundles.items():
        each.save(tmp_path / name)
    command = [sys.executable, "-c", KILLED_SAVE, tmp_path / "new", tmp_path / "old", str(renames)]
    assert subprocess.run(command).returncode == 9
    loaded = Bundle.load(tmp_path / "old")
    assert (loaded.fingerprint, loaded.report) == (
        bundles[survivor].fingerprint,
        bundles[survivor].report,
    )


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (
            "manifest.json",
            lambda t: t.replace('"format_version": 3', '"format_version": 99'),
            "Upgrade",
        ),
        (
            "manifest.json",
            lambda t: t.replace('"chunk_size": 10', '"chunk_size": 9'),
            "fingerprint",
        ),
        ("manifest.json", lambda t: t.replace('"spread"', '"x"'), "damaged"),
        ("stats.json", lambda t: t[:50], r"stats\.json is unreadable"),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused(bundle, tmp_path, file, change, message):
    bundle.save(tmp_path)
    (tmp_path / file).write_text(change((tmp_path / file).read_text()))
    with pytest.raises(RobomixError, match=message):
        Bundle.load(tmp_path)


def test_a_bundle_fits_its_mixture_moved_reweighted_or_with_vqa(config, bundle, tmp_path):
    small, large = config["datasets"]
    moved = {"root": shutil.copytree(large["root"], tmp_path / "large")}
    changed = {"datasets": [small, moved, {"vqa": "dummy"}], "weights": [1, 2, 3]}
    assert bundle.require_match(Mixture.open(config | changed)) is None


@pytest.mark.parametrize(
    ("fields", "entry", "message"),
    [
        ({"action_chunk": 11}, {}, "chunk_size is 11, but was 10"),
        ({"action_freq": 5}, {}, "action_freq is 5"),
        ({"seed": 3}, {}, "split of episodes differs.*seed is 3, but was 0"),
        ({}, {"name": "other"}, "not in the bundle: other"),
        ({}, {"control_mode": "eef"}, "small: head is arm::eef, but was arm::joint"),
        ({}, {"action_index": [2, 1, 0]}, "small: .*different columns"),
    ],
)
def test_a_bundle_says_how_another_mixture_differs(config, bundle, fields, entry, message):
    small, large = config["datasets"]
    with pytest.raises(ConfigError, match=message):
        bundle.require_match(Mixture.open(config | fields | {"datasets": [small | entry, large]}))


def test_a_bundle_notices_changed_data(config, bundle, tmp_path):
    small, large = config["datasets"]
    edited = small | {"root": make_dataset(tmp_path / "small", robot_type="arm", seed=1)}
    with pytest.raises(ConfigError, match=r"small: .*the data has changed"):
        bundle.require_match(Mixture.open(config | {"datasets": [edited, large]}))


def test_skipped_entries_are_recorded(config, tmp_path):
    broken = config | {"datasets": [*config["datasets"], {"root": tmp_path / "gone"}]}
    fit(Mixture.open(broken, skip_broken=True)).save(tmp_path)
    assert (
        "does not exist" in json.loads((tmp_path / "manifest.json").read_text())["skipped"]["gone"]
    )
