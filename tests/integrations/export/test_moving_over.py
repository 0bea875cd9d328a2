"""OpenTau's `fit_fast_tokenizer` command line."""

import json

import numpy as np
import pytest

import robomix
from tests.support.datasets import write_mixture

KEYS = """
mixture_json mixture_hash_sha256 n_datasets action_freq chunk_size action_dim config_version
zero_range_center vocab_size scale max_token_length seed total_chunks_target total_chunks_actual
dataloader_batch_size num_workers sampler normalization per_dataset_chunks per_dataset_norm_keys
sample_errors global_action_min global_action_max per_head_action_stats n_norm_heads
timings_seconds roundtrip pilot
"""


@pytest.fixture
def flags(tmp_path, arm, hand):
    mixture = write_mixture(tmp_path / "m.json", [arm, {"vqa": "dummy"}, hand], weights=[3, 1, 1])
    return [f"--mixture-json={mixture}", "--out-dir", tmp_path / "out", "--chunk-size", 8]


def report(folder):
    return json.loads((folder / "fit_report.json").read_text())


@pytest.mark.parametrize("command", [[], ["fit"], ["fit-fast-tokenizer"], ["fit_fast_tokenizer"]])
def test_the_folder_is_a_tokenizer_with_opentaus_report(flags, tmp_path, cli, command):
    assert cli(*command, *flags, "--total-chunks", 400, "--vocab-size", 300).code == 0
    out, found = tmp_path / "out", report(tmp_path / "out")
    assert found.keys() == set(KEYS.split())
    assert found["per_dataset_chunks"] == [300, 0, 100]
    assert 0 < found["roundtrip"]["roundtrip_mse"] < 1e-3
    assert len(found["per_head_action_stats"]["arm"]["min"]) == 32
    assert json.loads((out / "opentau_action_norm.json").read_text())["zero_range_center"]
    bundle = robomix.Bundle.load(out / "robomix_bundle")
    assert robomix.Tokenizer.load(out).fingerprint == bundle.tokenizer.fingerprint


def test_a_pilot_is_capped_and_skip_fit_writes_only_the_report(flags, tmp_path, cli):
    assert cli(*flags, "--pilot", "--skip-fit").code == 0
    assert [path.name for path in (tmp_path / "out/pilot").iterdir()] == ["fit_report.json"]
    found = report(tmp_path / "out/pilot")
    assert (found["total_chunks_target"], found["roundtrip"]) == (50_000, None)


def test_flags_that_mean_nothing_say_so_only_when_given(flags, tmp_path, cli):
    assert "no effect" not in cli(*flags, "--skip-fit").err
    idle = ["--max-state-dim", 9, "--max-token-length", 9, "--dataloader-batch-size", 9]
    idle += ["--num-workers", 0, "--log-level", "DEBUG", "--use-mixture-dataloader"]
    done = cli(*flags, "--skip-fit", *idle)
    assert all(f"{flag} has no effect" in done.err for flag in idle[::2])
    assert report(tmp_path / "out")["num_workers"] == 0


def test_one_range_for_all_also_normalizes_a_narrow_robots_padding(flags, tmp_path, cli):
    assert cli(*flags, "--no-per-head-norm", "--vocab-size", 300).code == 0
    found, bundle = report(tmp_path / "out"), robomix.Bundle.load(tmp_path / "out/robomix_bundle")
    assert (found["normalization"], found["n_norm_heads"]) == ("global", None)
    low, high = (np.array(found[f"global_action_{end}"][:5]) for end in ("min", "max"))
    zeros = bundle.head("arm").pad.without_zeros(bundle.normalize(np.zeros((8, 3)), "arm"))
    np.testing.assert_allclose(zeros[0, :5], -2 * low / (high - low) - 1, atol=2**-7)


def test_a_bundles_own_report_is_not_replaced(flags, saved, arm, cli):
    done = cli(*flags, "--out-dir", saved([arm]))
    assert done.code == 2
    assert "holds a bundle" in done.err
