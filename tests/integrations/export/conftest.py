import pytest

import robomix
from tests.support.datasets import make_dataset


@pytest.fixture
def saved(tmp_path):
    """Fit a small bundle on these entries, save it, and return its folder."""

    def fit(datasets, fields=None, **options):
        entries = [entry if isinstance(entry, dict) else {"root": entry} for entry in datasets]
        mixture = robomix.Mixture.open({"datasets": entries, **(fields or {})}, chunk_size=8)
        robomix.fit(mixture, 200, vocab_size=400, **options).save(tmp_path / "bundle")
        return tmp_path / "bundle"

    return fit


@pytest.fixture
def arm(tmp_path):
    return make_dataset(tmp_path / "arm", version="v2.1")


@pytest.fixture
def hand(tmp_path):
    return make_dataset(tmp_path / "hand", dims=5, seed=1)
