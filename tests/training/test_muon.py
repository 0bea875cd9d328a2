"""Muon, against plain versions of its steps."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from robomix.training.muon import MuonWithAdamW, orthogonalize


def plain_orthogonalize(matrix):
    left, values, right = np.linalg.svd(matrix / (np.linalg.norm(matrix) + 1e-6), False)
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


def optimizer_of(matrices, others):
    groups = [{"params": matrices, "muon": True}, {"params": others}]
    return MuonWithAdamW(groups, lr=0.1, weight_decay=0.5, fused=True)


def weights(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("shape", [(5, 9), (9, 5), (6, 6), (7, 1)])
def test_the_singular_values_come_near_one(shape):
    matrices = np.random.default_rng(0).normal(size=(3, *shape))
    result = orthogonalize(torch.tensor(matrices)).numpy()
    np.testing.assert_allclose(result, [plain_orthogonalize(m) for m in matrices], atol=1e-9)
    values = np.linalg.svd(result, compute_uv=False)
    assert values.min() > 0.6
    assert values.max() < 1.25


def test_the_steps_equal_plain_muon_and_adamw():
    *matrices, bias = weights((4, 6), (4, 6), (8, 3), (5, 3, 2, 2), (4,))
    expected = [matrix.detach().double().numpy() for matrix in matrices]
    momenta = [np.zeros_like(matrix) for matrix in expected]
    twin = deepcopy(bias)
    ours, adamw = optimizer_of(matrices, [bias]), torch.optim.AdamW([twin], 0.1, weight_decay=0.5)
    for _ in range(3):
        bias.grad = twin.grad = torch.randn(4)
        for matrix, plain, momentum in zip(matrices, expected, momenta, strict=True):
            matrix.grad = torch.randn_like(matrix)
            momentum += 0.05 * (matrix.grad.numpy() - momentum)
            direction = (0.05 * matrix.grad.numpy() + 0.95 * momentum).reshape(len(plain), -1)
            update = 0.2 * max(direction.shape) ** 0.5 * plain_orthogonalize(direction)
            plain -= 0.1 * (0.5 * plain + update.reshape(plain.shape))
        ours.step()
        adamw.step()
    assert_close(bias, twin)
    for matrix, plain in zip(matrices, expected, strict=True):
        np.testing.assert_allclose(matrix.detach(), plain, atol=1e-5)


def test_a_weight_without_a_gradient_stays_as_it_is():
    used, unused, bias = weights((4, 6), (4, 6), (4,))
    before = unused.clone()
    used.grad = torch.ones(4, 6)
    optimizer_of([used, unused], [bias]).step()
    assert torch.equal(unused, before)


def test_a_loss_scaler_skips_a_step_that_overflowed():
    matrix, bias = weights((4, 6), (4,))
    before, scaler = matrix.clone(), torch.amp.GradScaler("cpu")
    scaler.scale(torch.inf * (matrix.sum() + bias.sum())).backward()
    scaler.step(optimizer_of([matrix], [bias]))
    assert torch.equal(matrix, before)
