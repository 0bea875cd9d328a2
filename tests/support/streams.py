"""Shorthands for tests that read streams."""

from itertools import islice

import numpy as np

import robomix


def fitted(datasets, chunk_size=8, action_dim=None, **fields):
    """A mixture of `datasets` (roots or entries; none held out by default) and a small bundle."""
    entries = [entry if isinstance(entry, dict) else {"root": entry} for entry in datasets]
    config = {"datasets": entries, "val_split_ratio": 0, **fields}
    mixture = robomix.Mixture.open(config, chunk_size=chunk_size)
    return mixture, robomix.fit(mixture, total_chunks=300, vocab_size=400, action_dim=action_dim)


def samples(batches, count=None):
    """The first `count` samples, each a dict; `tokens` is a list of the real ids."""
    return list(islice((sample for batch in batches for sample in _split(batch)), count))


def places(some_samples):
    return [(s["dataset"], int(s["episode"]), int(s["frame"])) for s in some_samples]


def _split(batch):
    for number in range(len(batch["dataset"])):
        sample = {key: _plain(values[number]) for key, values in batch.items()}
        sample["tokens"] = sample["tokens"][sample.pop("token_mask")].tolist()
        yield sample


def _plain(value):
    return value if isinstance(value, str) else np.asarray(value)
