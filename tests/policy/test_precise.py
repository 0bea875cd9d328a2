"""What the type `precise` has beyond the others: its anchor, its token head and its noise."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from robomix import ConfigError, MemorySource, Mixture, Tokenizer, fit
from robomix.policy import Policy, PreciseOptions, Shapes
from tests.support.datasets import smooth
from tests.support.policies import LENGTHS, SHAPES, TINY, synthetic_batch


def precise(**options):
    torch.manual_seed(0)
    return Policy(SHAPES, PreciseOptions(**TINY | options))


def test_the_logits_are_students_log_density_of_each_ids_coefficients():
    head, scale = precise().action_tokens, SHAPES.token_scale
    hidden, expected = torch.randn(5, TINY["width"]), torch.randn(5, 6)
    departure, spread = np.split(head.density(hidden).detach().double().numpy(), 2, axis=1)
    mean = (expected.numpy() + departure) * scale
    variance = 1 / (2 * math.pi) + scale**2 * np.exp(2 * spread - 1)
    plain = np.zeros((5, len(LENGTHS)))
    for token, values in enumerate(np.split(SHAPES.token_values, np.cumsum(LENGTHS)[:-1])):
        count = min(len(values), 6)
        distance = ((values[:count] - mean[:, :count]) ** 2 / variance[:, :count]).sum(axis=1)
        volume = np.log(2 * math.pi * variance[:, :count]).sum(axis=1) / 2
        plain[:, token] = -volume - (4 + count) / 2 * np.log1p(distance / 4)
    logits = head._logits(torch.cat([hidden, expected], dim=1)).detach().numpy()
    np.testing.assert_allclose(logits, plain, atol=1e-3)


def copying(states):
    """A batch whose one action is its one state, with an id for each twentieth from -1 to 1."""
    count = len(states)
    return {
        "head": ["arm"] * count,
        "prompt": [""] * count,
        "response": [""] * count,
        "state": states[:, None],
        "actions": states[:, None, None],
        "action_is_pad": np.zeros((count, 1), bool),
        "action_dim_mask": np.ones((count, 1), bool),
        "tokens": np.rint(20 * states + 20).astype(int)[:, None],
        "token_mask": np.ones((count, 1), bool),
    }


def test_states_between_the_examples_get_ids_between_theirs():
    widths = dict.fromkeys(["action_widths", "token_widths"], (1,))
    sizes = dict.fromkeys(["chunk_size", "action_dim", "state_dim", "history"], 1)
    values = {"token_lengths": [1] * 41, "token_values": np.arange(-20, 21), "token_scale": 20}
    torch.manual_seed(0)
    policy = Policy(Shapes(heads=["arm"], **widths, **sizes, **values), PreciseOptions(**TINY))
    seen = np.arange(-20, 21, 2, dtype=np.float32) / 20
    optimizer = torch.optim.Adam(policy.parameters(), 1e-2, fused=True)
    for step in range(200):
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 - step / 200)
        optimizer.zero_grad()
        policy(copying(seen))["Loss"].mean().backward()
        optimizer.step()
    between = copying(seen[1:] - 0.05)
    ids = np.array(policy.eval().generate_tokens(between))
    assert np.abs(ids - between["tokens"]).max() <= 1


def test_the_anchor_learns_from_its_own_loss_alone_and_moves_flow_and_tokens():
    policy, batch = precise().eval(), synthetic_batch()
    before = policy(batch)
    (before["MSE Loss"] + before["CE Loss"]).sum().backward()
    assert policy.anchor.weight.grad is None
    policy(batch)["Loss"][0].backward()
    assert policy.anchor.bias.grad.bool().tolist() == [[True, True, False, False], [False] * 4]
    policy.anchor.bias.data[0] += 0.5
    after = policy(batch)
    for metric in ("L1 Loss", "CE Loss"):
        assert (before[metric] != after[metric]).tolist() == [True, False, False]


def test_the_anchor_starts_as_the_state_where_their_ranges_agree():
    # Joints in two units that the state follows, a velocity, and a constant.
    states = [smooth(80, 4, seed) * [1, 90, 1, 0] + 5 for seed in range(3)]
    episodes = [
        {"action": np.c_[own[:, :2] * 1.02, np.gradient(own[:, 2]), own[:, 3]], "state": own}
        for own in states
    ]
    mixture = Mixture.open({"datasets": [{"source": MemorySource(episodes, 10), "name": "arm"}]}, 4)
    bundle = fit(mixture, 100, 128)
    anchor = Policy(Shapes.of(bundle), PreciseOptions(**TINY)).anchor
    state = torch.tensor(bundle.normalize_state(states[0], "arm"), dtype=torch.float32)
    guessed = anchor(state, torch.zeros(80, dtype=torch.long)).detach().numpy()
    np.testing.assert_allclose(
        bundle.unnormalize(guessed, "arm")[:, :2], states[0][:, :2], atol=1e-3
    )
    assert not guessed[:, 2:].any()


def test_the_states_noise_follows_each_samples_seed_and_stops_in_eval_mode():
    batch, noisy = synthetic_batch(), precise(state_noise=1)
    quiet, together = precise(state_noise=0)(batch)["Loss"], noisy(batch)["Loss"]
    assert (together != quiet)[:2].all()
    assert_close(noisy({key: own[1:2] for key, own in batch.items()})["Loss"], together[1:2])
    assert_close(noisy.eval()(batch)["Loss"], quiet)


def test_shapes_without_the_ids_values_are_refused():
    with pytest.raises(ConfigError, match=r"Shapes\.of"):
        Policy(replace(SHAPES, token_values=None), PreciseOptions(**TINY))


@pytest.mark.parametrize("kind", ["ours", "fast-plus"])
def test_the_ids_values_are_the_coefficients_that_they_decode_to(kind, request):
    from scipy.fft import dct

    chunks = np.stack([smooth(8, 2, seed) for seed in range(200)]).astype(float)
    if kind == "ours":
        tokenizer = Tokenizer.fit(chunks, vocab_size=200)
    else:
        tokenizer = Tokenizer.load(request.getfixturevalue("shared") / kind)
    values = np.split(tokenizer.token_values, np.cumsum(tokenizer.token_lengths)[:-1])
    spelled = [np.concatenate([values[i] for i in ids]) for ids in tokenizer.encode(chunks[:20])]
    wanted = np.rint(dct(chunks[:20], axis=1, norm="ortho") * 10).reshape(20, -1)
    np.testing.assert_array_equal(spelled, wanted)
