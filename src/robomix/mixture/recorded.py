"""What a bundle has recorded about a mixture, and what opening that mixture again must follow."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from robomix.base.conventions import CONVENTIONS
from robomix.base.errors import listing, warn
from robomix.mixture.config import (
    EntryConfig,
    MixtureConfig,
    RecipeRecord,
    entry_names,
    with_recorded_recipe,
)
from robomix.mixture.entries import Entry
from robomix.mixture.split_history import History, Mask, read_ids, written_ids
from robomix.mixture.split_requests import claim_digest


class SplitRecord(BaseModel):
    """How an entry was split. It is stored because it can depend on earlier runs."""

    # The record is valid for as long as the entry has this `claim_digest`.
    claim: str
    # As `written_ids` gives them.
    held_out: str

    @classmethod
    def of(cls, entry: Entry, config: MixtureConfig) -> "SplitRecord":
        held_out = entry.whole.episodes[entry.held_out]
        return cls(claim=claim_digest(entry, config), held_out=written_ids(held_out))


class RecordedOrder(NamedTuple):
    """The order in which one of a bundle's datasets has its joints and its cameras."""

    head: str
    # By role, the names of the dimensions in the order of their use, where they are known.
    joints: Mapping[str, list[str] | None]
    delta_pairs: tuple[tuple[int, int], ...]
    cameras: Mapping[int, str]


@dataclass(frozen=True)
class Recorded:
    """The choices that a bundle made where the mixture file left them to the defaults."""

    # By entry name, the version of the conventions that it was read with.
    conventions: Mapping[str, int]
    # The version for other VQA entries. A run may add these to the mixture of its bundle.
    vqa_conventions: int = CONVENTIONS
    # By entry name, the splits to repeat exactly. None for a mixture that comes after the bundle's.
    splits: Mapping[str, SplitRecord] | None = None
    history: History = field(default_factory=History)
    # By entry name. The mixture's other entries are aligned with these.
    orders: Mapping[str, RecordedOrder] = field(default_factory=dict)
    # By entry name, the version of its recipe that it was read with.
    recipes: Mapping[str, RecipeRecord] = field(default_factory=dict)

    def after(self, history: History) -> "Recorded":
        """Return this record with `history` added, for a mixture that must respect it too."""
        return replace(self, history=self.history | history)

    def held_out(self, entry: Entry, config: MixtureConfig) -> Mask | None:
        """The recorded split, unless the entry has other episodes now or asks for another."""
        record = (self.splits or {}).get(entry.name)
        if record is None or record.claim != claim_digest(entry, config):
            return None
        return np.isin(entry.whole.episodes, read_ids(record.held_out))

    def applied_to(self, config: MixtureConfig) -> MixtureConfig:
        """`config` with the recorded versions of its recipes, and with the recorded conventions in
        each entry that states none itself."""
        names = entry_names(config.datasets)
        datasets = list(map(self._entry, names, config.datasets))
        pairs = zip(names, config.datasets, datasets, strict=True)
        if changed := [name for name, now, then in pairs if now.recipe != then.recipe]:
            warn(
                f"The recipe of {listing(changed)} has changed since the bundle was fitted, so the "
                "version that the bundle stores is used. To use the new one, fit a new bundle."
            )
        return config.model_copy(update={"datasets": datasets})

    def _entry(self, name: str, entry: EntryConfig) -> EntryConfig:
        if name in self.recipes:
            entry = with_recorded_recipe(entry, self.recipes[name], name)
        version = self.conventions.get(name, self.vqa_conventions if entry.is_vqa else CONVENTIONS)
        if version == entry.conventions or "conventions" in entry.model_fields_set:
            return entry
        return entry.model_copy(update={"conventions": version})
