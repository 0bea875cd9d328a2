"""What a bundle has recorded about a mixture, and what opening that mixture again must follow."""

from collections.abc import Mapping
from dataclasses import dataclass

from robomix.config import CONVENTIONS, EntryConfig, MixtureConfig
from robomix.mixture.names import entry_names


@dataclass(frozen=True)
class Recorded:
    """The choices that a mixture file leaves to the defaults, as they were once made."""

    # By entry name, the version of the conventions that it was read with.
    conventions: Mapping[str, int]
    # The version for other VQA entries. A run may add these to the mixture of its bundle.
    vqa_conventions: int = CONVENTIONS

    def applied_to(self, config: MixtureConfig) -> MixtureConfig:
        """`config` with the recorded conventions, in each entry that states none itself."""
        names = entry_names(config.datasets)
        datasets = list(map(self._entry, names, config.datasets))
        return config.model_copy(update={"datasets": datasets})

    def _entry(self, name: str, entry: EntryConfig) -> EntryConfig:
        version = self.conventions.get(name, self.vqa_conventions if entry.is_vqa else CONVENTIONS)
        if version == entry.conventions or "conventions" in entry.model_fields_set:
            return entry
        return entry.model_copy(update={"conventions": version})
