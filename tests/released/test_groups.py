"""A version 2 bundle with groups, a member that lacks some, and a parent. Never rewritten."""

import json
from pathlib import Path

import numpy as np

import robomix

STORED = Path(__file__).parent / "v2-groups"


def test_it_gives_its_tokens_and_restores_each_robots_own_numbers():
    bundle = robomix.Bundle.load(STORED / "bundle")
    expected = json.loads((STORED / "expected.json").read_text())
    assert bundle.parent == expected.pop("parent")
    assert list(expected) == ["both", "right", "ZYX 1"]
    for name, own in expected.items():
        assert bundle.encode(own["chunk"], name) == own["ids"]
        restored = bundle.restore(own["chunk"], own["state"], name)
        np.testing.assert_allclose(restored, own["stored"], atol=1e-6)
