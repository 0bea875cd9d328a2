from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from robomix import ConfigError
from robomix.policy import (
    BaselineOptions,
    Policy,
    PreciseOptions,
    PretrainedOptions,
    SmallOptions,
    masked_mean,
)
from robomix.reports.validation import METRICS
from tests.support.policies import SHAPES, TINY, TINY_EXPERT, save_tiny_vlm, synthetic_batch


def moved_by(policy, metric):
    """The top-level modules that get a gradient from a metric."""
    policy.zero_grad()
    policy(synthetic_batch())[metric].sum().backward()
    weights = policy.named_parameters()
    return {name.split(".")[0] for name, w in weights if w.grad is not None and w.grad.any()}


def test_validation_gives_five_metrics_per_sample_and_training_skips_sampling(policy):
    metrics = policy(synthetic_batch())
    assert {name: values.shape for name, values in metrics.items()} == dict.fromkeys(METRICS, (3,))
    if not isinstance(policy.options, PreciseOptions):
        assert_close(metrics["Loss"], metrics["MSE Loss"] + metrics["CE Loss"])
    assert "L1 Loss" not in policy.train()(synthetic_batch())


def test_nothing_under_a_mask_changes_any_metric(policy):
    batch, spoiled = synthetic_batch(), synthetic_batch()
    spoiled["actions"][batch["action_is_pad"]] = 1e6
    spoiled["actions"].transpose(0, 2, 1)[~batch["action_dim_mask"]] = -1e6
    spoiled["tokens"][~batch["token_mask"]] = 13
    spoiled["images"][~batch["image_mask"]] = 255
    assert_close(policy(spoiled), policy(batch), rtol=0, atol=0)


def test_one_faulty_step_stands_out_in_the_peak_loss(policy):
    batch, faulty = synthetic_batch(), synthetic_batch()
    # The second of these steps is padding.
    faulty["actions"][1, 3] = faulty["actions"][0, 5] = 100
    before, after = (policy.train()(each)["Peak Loss"] for each in (batch, faulty))
    assert after[1] == pytest.approx(100, rel=0.05)
    assert after[0] == before[0] < 5
    assert after[2] == 0


def test_padding_is_left_out_of_the_denominator_too():
    batch = {
        key: torch.tensor(synthetic_batch()[key]) for key in ("action_is_pad", "action_dim_mask")
    }
    assert masked_mean(torch.ones(3, 6, 4), batch).tolist() == [1, 1, 0]


@pytest.mark.parametrize("key", ["prompt", "state", "images", "head"])
def test_every_part_of_the_observation_reaches_tokens_and_actions(policy, key):
    batch = synthetic_batch()
    other = {"prompt": ["drop it"] * 3, "head": ["wide"] * 3}.get(key, synthetic_batch(1)[key])
    before, after = policy(batch), policy(batch | {key: other})
    assert before["CE Loss"][0] != after["CE Loss"][0]
    assert before["MSE Loss"][0] != after["MSE Loss"][0]


def test_a_vqa_row_trains_its_answer_and_not_the_expert(policy):
    batch = synthetic_batch()
    metrics = policy(batch)
    assert metrics["MSE Loss"][2] == metrics["L1 Loss"][2] == 0
    assert metrics["CE Loss"][2] != policy(batch | {"response": ["", "", "blue"]})["CE Loss"][2]
    metrics["Loss"][2].backward()
    assert not any(weight.grad.any() for weight in policy.expert.parameters())


def test_only_the_baselines_expert_trains_the_backbone(policy):
    reached = {"backbone", "state"} if isinstance(policy.options, BaselineOptions) else set()
    assert moved_by(policy, "MSE Loss") == {"expert", *reached}
    assert moved_by(policy, "CE Loss") == {"backbone", "state", "action_tokens"}


def test_the_expert_never_sees_action_tokens_or_answers(policy):
    batch = synthetic_batch()
    targets = {"tokens": synthetic_batch(1)["tokens"], "response": ["up", "down", "blue"]}
    before, after = policy(batch), policy(batch | targets)
    assert (before["CE Loss"] != after["CE Loss"]).all()
    assert torch.equal(before["MSE Loss"], after["MSE Loss"])
    assert torch.equal(before["L1 Loss"], after["L1 Loss"])


def test_a_token_is_predicted_without_seeing_itself_or_later_ones(policy, logits):
    batch = {key: values[1:2] for key, values in synthetic_batch().items()}
    policy(batch)
    batch["tokens"][0, 4:] = 11
    policy(batch)
    assert torch.equal(logits[0][:5], logits[1][:5])
    assert not torch.equal(logits[0][5], logits[1][5])


@pytest.mark.parametrize("is_training", [False, True])
def test_a_sample_scores_the_same_alone_as_in_a_batch(policy, is_training):
    policy.train(is_training)
    batch = synthetic_batch()
    together = policy(batch)
    for row in range(3):
        alone = policy({key: values[row : row + 1] for key, values in batch.items()})
        assert_close(alone, {name: values[row : row + 1] for name, values in together.items()})


def test_grouping_rows_by_length_changes_no_score():
    policy = Policy(SHAPES, SmallOptions(**TINY)).eval()
    batch = synthetic_batch()
    batch["tokens"] = np.random.default_rng(0).integers(0, 8, (3, 400))
    batch["token_mask"] = np.arange(400) < np.array([[5], [400], [0]])
    alone = [policy({k: v[row : row + 1] for k, v in batch.items()})["CE Loss"] for row in range(3)]
    assert_close(policy(batch)["CE Loss"], torch.cat(alone))


@pytest.mark.parametrize("options", [BaselineOptions, SmallOptions])
def test_history_blank_prompts_and_no_images_are_accepted(options):
    policy = Policy(replace(SHAPES, history=2), options(**TINY))
    batch = synthetic_batch() | {"prompt": [""] * 3}
    batch |= {key: np.stack([batch[key]] * 2, axis=1) for key in ("state", "images")}
    assert policy(batch)["Loss"].isfinite().all()
    assert policy(batch | {"images": None, "image_mask": None})["Loss"].isfinite().all()


def test_both_heads_can_learn_a_batch_by_heart():
    torch.manual_seed(0)
    policy, batch = Policy(SHAPES, SmallOptions(**TINY)), synthetic_batch() | {"images": None}
    del batch["seed"]
    optimizer = torch.optim.Adam(policy.parameters(), 1e-2, fused=True)
    for _ in range(120):
        optimizer.zero_grad()
        policy(batch)["Loss"].mean().backward()
        optimizer.step()
    metrics = policy.eval()(batch)
    assert metrics["Accuracy"].tolist() == [1, 1, 1]
    assert metrics["L1 Loss"].max() < 0.15


def test_a_frozen_model_is_neither_trained_nor_saved(tiny_vlm):
    options = PretrainedOptions(model=tiny_vlm, **TINY_EXPERT)
    policy, restored = Policy(SHAPES, options).eval(), Policy(SHAPES, options).eval()
    assert moved_by(policy, "CE Loss") == {"state", "action_tokens"}
    assert not any("vlm" in key for key in policy.state_dict())
    restored.load_state_dict(policy.state_dict())
    assert_close(restored(synthetic_batch()), policy(synthetic_batch()))


def test_a_frozen_model_that_has_changed_since_training_is_refused(tiny_vlm, tmp_path):
    trained = Policy(SHAPES, PretrainedOptions(model=tiny_vlm, **TINY_EXPERT))
    changed = Policy(SHAPES, PretrainedOptions(model=save_tiny_vlm(tmp_path, 1), **TINY_EXPERT))
    with pytest.raises(ConfigError, match="not the frozen ones"):
        changed.load_state_dict(trained.state_dict())


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"policy\.options\.model"):
        Policy(SHAPES, PretrainedOptions(model=str(tmp_path)))


def test_a_dimension_that_a_robot_lacks_within_its_head_never_feeds_back(policy):
    batch = synthetic_batch()
    batch["action_dim_mask"][1, 1] = False

    def outputs():
        sampled = policy.sample_actions(robots, generator=torch.Generator().manual_seed(0))
        return policy(batch)["MSE Loss"][1], sampled[1]

    robots = {key: values[:2] for key, values in batch.items()}
    loss, actions = outputs()
    with torch.no_grad():
        policy.expert.actions_in.weight[:, 1::4] += 1
    torch.testing.assert_close(outputs(), (loss, actions))
    assert not actions[:, 1].any()


def test_more_draws_of_noise_keep_the_losses_and_reduce_their_spread():
    def losses(draws):
        torch.manual_seed(0)
        policy = Policy(SHAPES, BaselineOptions(**TINY, noise_draws=draws))
        batch = synthetic_batch() | {"images": None}
        results = [policy(batch | {"seed": np.arange(3) + 3 * n}) for n in range(40)]
        return np.array([result["MSE Loss"][0].item() for result in results])

    one, many = losses(1), losses(8)
    assert many.mean() == pytest.approx(one.mean(), rel=0.3)
    assert many.std() < one.std() / 2


def test_only_the_baselines_hidden_layers_are_trained_by_muon(policy):
    chosen = set(policy.muon_weights())
    names = {name for name, weight in policy.named_parameters() if weight in chosen}
    hidden = {"backbone.stem.features.3.weight", "expert.blocks.0.project.weight"}
    others = {"backbone.words.weight", "expert.actions_out.weight", "action_tokens.output.weight"}
    others |= {"state.state.weight", "expert.state.state.weight", "action_tokens.shown.weight"}
    assert names >= hidden if isinstance(policy.options, BaselineOptions) else not names
    assert not names & others
