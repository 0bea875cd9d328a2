"""The mixture as its file gave it, kept in a bundle so that it can be written for other tools."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from robomix.mixture import Entry, Mixture
from robomix.mixture.opening import find_root


class Ingredient(BaseModel):
    """One entry that has data, robot or VQA."""

    model_config = ConfigDict(frozen=True)

    name: str
    share: float
    # The fields that were given, with `root` made absolute and a dataset object left out.
    fields: dict[str, Any]

    @classmethod
    def of(cls, entry: Entry, share: float) -> "Ingredient":
        fields = _given(entry.config, but={"root", "dataset", "stats"})
        if root := find_root(entry.config):
            fields["root"] = str(root)
        return cls(name=entry.name, share=share, fields=fields)


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True)

    # The mixture's own fields that were given, other than `datasets`.
    fields: dict[str, Any]
    entries: list[Ingredient]

    @classmethod
    def of(cls, mixture: Mixture) -> "Recipe":
        entries = [entry for entry in mixture.entries if entry.whole.frames]
        return cls(
            fields=_given(mixture.config, but={"datasets", "weights"}),
            entries=[Ingredient.of(entry, mixture.shares[entry.name]) for entry in entries],
        )


def _given(config: BaseModel, but: set[str]) -> dict[str, Any]:
    return config.model_dump(mode="json", include=config.model_fields_set - but, exclude_none=True)
