"""Against the real OpenTau: its mixture, its `Normalize`, its tokenizer loading and its fit."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import robomix
from benchmarks.measure import peer
from robomix.integrations.opentau.mixture import plain_mixture
from tests.support.peers import opentau_fit_env, opentau_mixture, run_peer

pytestmark = pytest.mark.skipif(not peer("opentau"), reason="needs OpenTau: run `make interop`")

SCRIPT = Path(__file__).parent / "scripts" / "opentau_training.py"
CASES = ["duplicates", "real", "exported", "exported_without_held_out", "delta"]


def extended(folder):
    """No repo_id and no mapping, a name, word weights, an exclusion and chosen columns."""
    chosen = {"robot_type": "so101", "control_mode": "joint", "action_index": [5, 0, 2]}
    return {
        "datasets": [
            {"root": folder / "datasets/so101_allen", "excluded_episodes": [1], **chosen},
            {"root": folder / "datasets/so101_robby_v1", "name": "robby", **chosen},
            {"root": folder / "datasets/dobot_cr5", "episodes": [3, 5, 8, 13], "tolerance_s": 0.5},
        ],
        "weights": {"power": 0.43},
        "val_split_ratio": 0.3,
    }


def delta(folder):
    relative = {"use_delta_joint_actions": True, "delta_action_state_map": {0: 0, 1: 1, 3: 3}}
    entry = {"root": folder / "datasets/so101_allen", **relative}
    return {"datasets": [entry], "action_freq": 20, "vector_resample_strategy": "linear"}


@pytest.fixture(scope="module")
def results(shared, tmp_path_factory):
    """For each case: our mixture, our bundle per config version, and what OpenTau made of them."""
    folder = tmp_path_factory.mktemp("opentau")
    files = [opentau_mixture(name, folder) for name in ("duplicates.json", "real.json")]
    sources = dict(
        zip(CASES, [*files, extended(folder), extended(folder), delta(folder)], strict=True)
    )
    cases, jobs = {}, []
    for case, source in sources.items():
        mixture, holds_out = robomix.Mixture.open(source), case.endswith("held_out")
        bundles = [
            robomix.fit(mixture, 3000, profile="opentau", config_version=v, exact_stats=holds_out)
            for v in (0, 1)
        ]
        tokenizers = [str(folder / f"{case}-{version}") for version in (0, 1)]
        for bundle, tokenizer in zip(bundles, tokenizers, strict=True):
            bundle.save_tokenizer(tokenizer)
        if isinstance(source, dict):
            source = folder / f"{case}.json"
            source.write_text(json.dumps(plain_mixture(bundles[1], hold_out=holds_out)))
        jobs.append({"mixture": str(source), "tokenizer": tokenizers, "out": f"{case}.out"})
        cases[case] = SimpleNamespace(mixture=mixture, bundles=bundles)
    run_peer("opentau", folder, SCRIPT, json.dumps(jobs))
    for case, result in cases.items():
        result.theirs = json.loads((folder / f"{case}.out").read_text())
    return cases


def our_chunks(result):
    for name, episode, frame in result.theirs["places"]:
        actions, is_pad = result.mixture.chunks(name, episode)
        yield name, actions[frame], is_pad[frame]


@pytest.mark.parametrize("case", CASES)
def test_names_heads_and_shares_are_opentaus(results, case):
    mixture, theirs = results[case].mixture, results[case].theirs
    assert mixture.names == theirs["names"]
    assert mixture.heads == theirs["heads"]
    shares = np.divide(theirs["weights"], sum(theirs["weights"]))
    np.testing.assert_allclose(list(mixture.shares.values()), shares)


@pytest.mark.parametrize("case", CASES)
def test_head_statistics_are_opentaus(results, case):
    result = results[case]
    # It pools the moments of a head by each whole dataset's frames, whatever is selected.
    names = ["min", "max"] if case.endswith("held_out") else ["min", "max", "mean", "std"]
    for key, head in result.bundles[1].heads.items():
        for role in ("actions", "state"):
            ours, theirs = head.stats_in_use(role).arrays, result.theirs["stats"][key][role]
            for name in names:
                padded = np.pad(ours[name], (0, 32 - len(ours[name])))
                np.testing.assert_allclose(
                    padded, theirs[name], rtol=1e-4, atol=1e-5, err_msg=f"{key} {role} {name}"
                )


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("case", CASES)
def test_normalized_chunks_are_opentaus_to_the_bit(results, case, version):
    result = results[case]
    bundle, theirs = result.bundles[version], result.theirs["versions"][version]["normalized"]
    for row, (name, actions, is_pad) in enumerate(our_chunks(result)):
        ours = bundle.head(name).pad.without_zeros(bundle.normalize(actions, name))
        ours = np.pad(ours, ((0, 0), (0, 32 - ours.shape[1])))
        np.testing.assert_array_equal(ours, theirs[row])
        assert is_pad.tolist() == result.theirs["is_pad"][row]


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("case", CASES)
def test_its_policy_loads_our_tokenizer_and_gets_our_ids(results, case, version):
    result = results[case]
    bundle, theirs = result.bundles[version], result.theirs["versions"][version]
    ours = [
        bundle.round_trip(chunk[None], name)[0].tolist()[0] for name, chunk, _ in our_chunks(result)
    ]
    assert ours == theirs["ids"]
    assert theirs["vocab_size"] == bundle.tokenizer.vocab_size
    assert theirs["other_version_refuses"]


def test_with_hold_out_it_never_draws_a_held_out_episode(results):
    result = results["exported_without_held_out"]
    for name, episode, _ in result.theirs["places"]:
        assert episode in result.mixture.entry(name).train.episodes


def test_one_command_line_gives_the_same_layout_and_report(shared, tmp_path, cli):
    mixture = opentau_mixture("real.json", tmp_path)
    flags = ["--mixture-json", mixture, "--chunk-size", 20, "--total-chunks", 220, "--pilot"]
    flags += ["--num-workers", 1, "--config-version", 0, "--out-dir"]
    script = ["-m", "opentau.scripts.fit_fast_tokenizer"]
    run_peer("opentau", tmp_path, *script, *flags, "theirs", env=opentau_fit_env(tmp_path))
    assert cli(*flags, tmp_path / "ours").code == 0
    ours, theirs = (tmp_path / side / "pilot" for side in ("ours", "theirs"))
    assert {path.name for path in theirs.iterdir()} <= {path.name for path in ours.iterdir()}
    sidecars, (ours, theirs) = (
        [json.loads((folder / name).read_text()) for folder in (ours, theirs)]
        for name in ("opentau_action_norm.json", "fit_report.json")
    )
    assert sidecars[0] == sidecars[1]
    assert ours.keys() == theirs.keys()
    for key in ("timings_seconds", "roundtrip", "per_head_action_stats"):
        assert ours[key].keys() == theirs[key].keys()
    for head, extremes in theirs["per_head_action_stats"].items():
        for name, values in extremes.items():
            np.testing.assert_allclose(ours["per_head_action_stats"][head][name], values, atol=1e-5)
    measured = {"timings_seconds", "roundtrip", "per_head_action_stats", "sampler"}
    assert {key for key in ours if ours[key] != theirs[key]} <= measured
