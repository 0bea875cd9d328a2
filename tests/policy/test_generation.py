from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from robomix import ConfigError, TokenError
from robomix.policy import ChunkConstraint, ChunkLogitsProcessor, Policy, SmallOptions
from tests.support.policies import LENGTHS, SHAPES, TINY, synthetic_batch

OBSERVED = ("head", "prompt", "state", "images", "image_mask")


def observation():
    return {key: synthetic_batch()[key][:2] for key in OBSERVED}


def coefficients(ids):
    assert all(LENGTHS[token] for token in ids)
    return sum(LENGTHS[token] for token in ids)


def test_flow_sampling_needs_no_actions_and_follows_its_generator(policy):
    first, again, other = (
        policy.sample_actions(observation(), generator=torch.Generator().manual_seed(seed))
        for seed in (0, 0, 1)
    )
    assert first.shape == (2, 6, 4)
    assert first[0, :, :2].all() and not first[0, :, 2:].any() and first[1].all()
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_without_noise_flow_sampling_is_deterministic():
    policy = Policy(SHAPES, SmallOptions(noise_scale=0, **TINY))
    assert torch.equal(policy.sample_actions(observation()), policy.sample_actions(observation()))


@pytest.mark.parametrize("temperature", [0, 1e-300, 1, 100])
def test_an_untrained_policy_generates_whole_chunks(policy, temperature):
    for _ in range(3):
        chunks = policy.generate_tokens(observation(), temperature=temperature)
        assert [coefficients(ids) for ids in chunks] == [12, 24]


def test_cached_generation_scores_tokens_as_training_does(policy, logits):
    wide = {key: values[1:2] for key, values in synthetic_batch().items()}
    ids = np.array(policy.generate_tokens(wide, temperature=1))
    policy(wide | {"tokens": ids, "token_mask": ids >= 0})
    torch.testing.assert_close(torch.cat(logits[:-1]), logits[-1])


def test_a_row_generates_the_same_alone_as_in_a_batch(policy):
    rows = [{key: values[row : row + 1] for key, values in observation().items()} for row in (0, 1)]
    assert policy.generate_tokens(observation()) == [policy.generate_tokens(r)[0] for r in rows]


def test_a_diverged_policy_raises_instead_of_generating(policy):
    policy.action_tokens.frequency.weight.data[0] = torch.nan
    with pytest.raises(TokenError, match="not finite"):
        policy.generate_tokens(observation())


@pytest.mark.parametrize(
    ("change", "message"),
    [({"head": ["narow"] * 2}, "Did you mean 'narrow'"), ({"state": np.zeros((2, 9))}, "3 values")],
)
def test_an_observation_that_does_not_fit_is_refused(policy, change, message):
    with pytest.raises(ConfigError, match=message):
        policy.sample_actions(observation() | change)


@given(lengths=st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any), data=st.data())
def test_the_constraint_never_leads_into_a_dead_end(lengths, data):
    remaining = sum(data.draw(st.lists(st.sampled_from(lengths), min_size=1, max_size=8)))
    constraint = ChunkConstraint(lengths, remaining)
    while remaining:
        logits = constraint.restrict(torch.zeros(1, len(lengths)), torch.tensor([remaining]))
        token = data.draw(st.sampled_from(logits[0].isfinite().nonzero()[:, 0].tolist()))
        assert 0 < lengths[token] <= remaining
        remaining -= lengths[token]


def test_a_chunk_that_no_ids_can_fill_is_refused():
    with pytest.raises(TokenError, match="7 coefficients"):
        ChunkConstraint([2, 4], 7)


@pytest.mark.parametrize("search", [{"do_sample": True, "top_k": 3}, {"num_beams": 3}, {}])
def test_the_logits_processor_makes_transformers_generate_whole_chunks(search):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    size = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=40, num_hidden_layers=1, **size))
    tokenizer = SimpleNamespace(token_lengths=LENGTHS)
    bundle = SimpleNamespace(tokenizer=tokenizer, chunk_size=6, token_width=lambda head: 4)
    processor = ChunkLogitsProcessor(
        bundle, "wide", prompt_length=3, eos_token_id=2, token_ids=39 - np.arange(len(LENGTHS))
    )
    output = model.generate(
        torch.randint(3, 40, (8, 3)),
        logits_processor=[processor],
        max_new_tokens=processor.max_new_tokens,
        eos_token_id=2,
        pad_token_id=2,
        **search,
    )
    for row in output[:, 3:].tolist():
        assert coefficients([39 - token for token in row[: row.index(2)]]) == 24
