"""The tokenizer is fitted on exactly the chunks that training sees.

Each test is a case where a fitting script with its own copy of the path is known to drift.
"""

from collections import Counter

import numpy as np
import pytest

import robomix
from robomix.bundle import normalization
from tests.support.datasets import make_dataset


@pytest.fixture
def fitted_on(monkeypatch):
    """Fit a mixture. Returns it, its bundle, and each normalized chunk as often as it counted."""
    seen, quantize = [], normalization.quantize_block

    def recording(chunks, scale, counts, **options):
        # The report's small tokenizers give no counts.
        seen.extend(() if counts is None else np.repeat(chunks, counts, axis=0))
        return quantize(chunks, scale, counts, **options)

    def fit(entries, total_chunks, chunk_size=6, **fields):
        mixture = robomix.Mixture.open(
            {"datasets": entries, "val_split_ratio": 0, **fields}, chunk_size
        )
        return mixture, robomix.fit(mixture, total_chunks=total_chunks), seen

    monkeypatch.setattr(normalization, "quantize_block", recording)
    return fit


def tally(chunks):
    return Counter(np.asarray(chunk, np.float32).tobytes() for chunk in chunks)


def assert_training_sees_the_same(mixture, bundle, seen):
    """With one draw per training frame, a pass of the stream gives the very same chunks."""
    batch = next(iter(robomix.Stream(mixture, bundle, batch_size=len(seen), image_size=None)))
    chunks = zip(batch["actions"], batch["action_dim_mask"], strict=True)
    assert tally(chunk[:, mask] for chunk, mask in chunks) == tally(seen)


def test_one_repo_twice_is_normalized_by_two_heads(tmp_path, fitted_on):
    ramp = np.linspace(0, 1, 20)
    entry = {"repo_id": "A", "root": make_dataset(tmp_path, [ramp, 100 * ramp**2])}
    mixture, bundle, seen = fitted_on([entry | {"episodes": [0]}, entry | {"episodes": [1]}], 40)
    assert bundle.head_keys == ["A#0", "A#1"]
    assert_training_sees_the_same(mixture, bundle, seen)


def test_without_weights_chunks_are_drawn_by_frames(tmp_path, fitted_on):
    sizes = {"A": (10, 1), "B": (90, 2)}
    roots = [
        make_dataset(tmp_path / n, lengths=[frames], dims=d) for n, (frames, d) in sizes.items()
    ]
    mixture, bundle, seen = fitted_on([{"root": root} for root in roots], 100)
    assert Counter(chunk.shape[1] for chunk in seen) == {1: 10, 2: 90}
    assert_training_sees_the_same(mixture, bundle, seen)


@pytest.mark.parametrize("total", [20, 2000])
def test_with_weights_chunks_are_drawn_by_them(tmp_path, fitted_on, total):
    roots = [make_dataset(tmp_path / str(dims), dims=dims) for dims in (1, 2, 3, 4)]
    *_, seen = fitted_on([{"root": root} for root in roots], total, weights=[3, 1, 1e-9, 0])
    assert Counter(chunk.shape[1] for chunk in seen) == {1: total * 0.75 - 1, 2: total / 4, 3: 1}


def test_a_resampled_gripper_stays_binary(tmp_path, fitted_on):
    root = make_dataset(tmp_path, [np.arange(40) // 3 % 2 * 1.0], fps=10)
    mixture, bundle, seen = fitted_on([{"root": root}], 40, action_freq=30)
    assert np.unique(seen).tolist() == [-1, 1]
    assert_training_sees_the_same(mixture, bundle, seen)


def test_exclusions_column_choice_and_deltas_apply(tmp_path, fitted_on):
    entry = {
        "root": make_dataset(tmp_path, lengths=[12, 9, 15]),
        "excluded_episodes": [1],
        "action_index": [2, 0],
        "use_delta_joint_actions": True,
        "delta_action_state_map": {2: 1},
    }
    assert_training_sees_the_same(*fitted_on([entry], 27))


def test_chunks_are_real_windows_of_a_shared_file_up_to_each_episodes_end(tmp_path, fitted_on):
    episodes = [100.0 * n + np.arange(8) for n in range(3)]
    mixture, bundle, seen = fitted_on([{"root": make_dataset(tmp_path / "A", episodes)}], 24)
    windows = sorted(bundle.unnormalize(np.array(seen), "A")[..., 0].round().tolist())
    assert windows == [[e[min(f + k, 7)] for k in range(6)] for e in episodes for f in range(8)]
    assert_training_sees_the_same(mixture, bundle, seen)


def test_episodes_shorter_than_the_chunk_are_fitted(tmp_path, fitted_on):
    root = make_dataset(tmp_path, lengths=[3, 4, 5])
    assert_training_sees_the_same(*fitted_on([{"root": root}], 12, chunk_size=20))


def test_held_out_episodes_are_judged_and_never_fitted(tmp_path, fitted_on):
    episodes = [np.full(5 + n, float(n)) for n in range(10)]
    entries = [{"root": make_dataset(tmp_path / "A", episodes)}]
    mixture, bundle, seen = fitted_on(entries, 500, val_split_ratio=0.3)
    (planned,), (judged,) = mixture.plan()["datasets"], bundle.report["datasets"]
    fitted = np.unique(bundle.unnormalize(np.array(seen), "A").round())
    assert fitted.tolist() == planned["train_episodes"]
    assert (judged["held_out"], judged["chunks"]) == (True, planned["val_frames"])


def test_a_value_just_outside_the_range_comes_back_as_itself(tmp_path, fitted_on):
    root = make_dataset(tmp_path / "A", [np.repeat(np.linspace(0, 1, 1000), 1), np.full(6, 1.1)])
    _, bundle, _ = fitted_on([{"root": root}], 1006)
    beyond = bundle.unnormalize(np.full((6, 1), 1.2), "A")
    restored = bundle.decode(bundle.encode(beyond, "A"), "A")
    np.testing.assert_allclose(bundle.normalize(restored, "A"), 1.2, atol=0.05)
