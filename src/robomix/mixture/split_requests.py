"""What an entry asks of the split: a share of its episodes, or the ones that it names."""

import numpy as np
import xxhash

from robomix.base.errors import ConfigError, naming, numbered
from robomix.mixture.config import MixtureConfig
from robomix.mixture.entries import Entry, VqaEntry
from robomix.mixture.episode_names import episode_numbers
from robomix.sources import recorded_source
from robomix.storage import digest


def split_kind(entry: Entry, config: MixtureConfig) -> str:
    """The mixture's `split`, whose default was "ranked" under the first conventions."""
    is_default = "split" not in config.model_fields_set
    return "ranked" if is_default and entry.config.conventions < 2 else config.split


def ratio_of(entry: Entry, config: MixtureConfig) -> float:
    """The share to hold out, which is 0 if the entry names its episodes."""
    if entry.config.val_episodes is not None:
        return 0
    ratio = entry.config.val_split_ratio
    return config.val_split_ratio if ratio is None else ratio


def named_episodes(entry: Entry) -> list[int] | None:
    """The numbers of its `val_episodes`. One that the entry leaves out is on neither side."""
    if entry.config.val_episodes is None:
        return None
    named = _numbers(entry, "val_episodes")
    if entry.config.episodes is not None:
        nameable = set(_numbers(entry, "episodes"))
    elif isinstance(entry, VqaEntry):
        nameable = set(range(len(entry.source)))
    else:
        info = recorded_source(entry.source).info
        known = {*info.lengths, *(fault.episode for fault in info.faults)}
        nameable = known.difference(info.unlisted)
    if strays := sorted(set(named) - nameable - set(_numbers(entry, "excluded_episodes"))):
        raise ConfigError(
            f"{entry.name}: val_episodes names {numbered('episode', strays)}, which the entry "
            'does not have. Correct val_episodes, or extend the entry\'s "episodes".',
            dataset=entry.name,
            episode=strays[0],
            kind="unusable_entry",
        )
    return named


def holds_out_all(entry: Entry) -> ConfigError:
    """Build the error for an entry whose `val_episodes` leaves no training episode."""
    return ConfigError(
        f"{entry.name}: val_episodes holds out all of its episodes or their copies, but its "
        "statistics need at least one training episode. List fewer episodes. To validate on this "
        "dataset only, give it weight 0.",
        dataset=entry.name,
        kind="unusable_entry",
    )


def claim_digest(entry: Entry, config: MixtureConfig) -> str:
    """Return a hash that is equal for entries with the same episodes and split settings."""
    episodes = xxhash.xxh3_64_hexdigest(entry.whole.episodes.astype(np.dtype("<i8")).tobytes())
    rows = entry.content_digest if isinstance(entry, VqaEntry) else None
    asked = split_kind(entry, config), float(ratio_of(entry, config)), named_episodes(entry)
    return digest(episodes, rows, config.seed, entry.config.conventions, *asked)


def _numbers(entry: Entry, field: str) -> list[int]:
    ids = getattr(entry.config, field) or []
    if isinstance(entry, VqaEntry):
        return ids
    with naming(entry.name):
        return episode_numbers(entry.source, ids, field)
