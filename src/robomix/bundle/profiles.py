"""What other trainers do to a chunk before they tokenize it, as data for the one path."""

from dataclasses import dataclass, field, replace
from typing import Literal

from robomix.base.errors import ConfigError, listing, nearest
from robomix.storage import Json
from robomix.transforms import MODES, Formula, normalization_mode


@dataclass(frozen=True)
class Profile:
    """One trainer's conventions. The defaults are robomix's own."""

    name: str | None = None
    # The normalizations that can reach its tokenizer; the first is its default.
    modes: tuple[str, ...] = tuple(MODES)
    # None for robomix's rule, which keeps every dimension bounded.
    formula: Formula | None = None
    # Where its statistics come from: ours, or the stored ones of each whole dataset, or the
    # stored ones of the episodes that each entry selects.
    statistics: Literal["exact", "dataset", "selection"] = "exact"
    # Whether one action range serves all heads.
    one_range: bool = False
    # Whether it can pad chunks before tokenizing, and the width that it pads to by default.
    pads: bool = True
    action_dim: int | None = None
    # How many action tokens it keeps by default, and the setting that decides this.
    max_tokens: int | None = None
    limit_setting: str = "the limit"
    # JSON files that it looks for beside the tokenizer.
    sidecars: dict[str, Json] = field(default_factory=dict)

    def normalization(self, asked: str | None) -> str:
        mode = self.modes[0] if asked is None else normalization_mode(asked)
        if mode not in self.modes:
            raise ConfigError(
                f"{self.name} cannot use {mode} normalization for its tokenizer. It supports only "
                f"{listing(self.modes)}. Leave out the normalization, or the profile."
            )
        return mode

    def width(self, asked: int | None) -> int | None:
        if asked is not None and not self.pads:
            raise ConfigError(
                f"{self.name} tokenizes each robot at its own width. "
                "Leave out action_dim, or the profile."
            )
        return self.action_dim if asked is None else asked

    def encoding(self, asked: str) -> str:
        if self.name and asked != "nearest":
            raise ConfigError(
                f"{self.name} encodes with FAST's own rounding, so the {asked} encoding would "
                "never be used. Leave out the encoding, or the profile."
            )
        return asked


def _opentau(config_version: int) -> Profile:
    current = config_version >= 1
    eps = 1e-6 if current else 1e-8
    sidecar = {"config_version": config_version, "zero_range_center": current}
    return Profile(
        name="opentau",
        modes=("min_max",),
        formula=Formula(
            range_eps=eps,
            std_eps=eps,
            flat_below=eps,
            flat_range=1,
            flat_std=1,
            flat_is_centered=current,
            precision="bfloat16",
        ),
        statistics="selection",
        action_dim=32,
        max_tokens=32,
        limit_setting="the policy's discrete_action_max_length",
        sidecars={"opentau_action_norm.json": sidecar},
    )


# In both, the limit also covers markers around the ids, and in openpi the prompt and state too.
_PROFILES = {
    "opentau": _opentau(1),
    "lerobot": Profile(
        name="lerobot",
        modes=("mean_std", "quantile", "min_max"),
        formula=Formula(std_eps=1e-8, flat_range=1e-8, precision="float32"),
        statistics="dataset",
        pads=False,
        max_tokens=256 - 6,
        limit_setting="the policy's max_action_tokens, less 6 for markers,",
    ),
    "openpi": Profile(
        name="openpi",
        modes=("quantile", "mean_std"),
        formula=Formula(range_eps=1e-6, std_eps=1e-6),
        pads=False,
        max_tokens=250 - 5,
        limit_setting="the model's max_token_len, less the prompt, the state and 5 for markers,",
    ),
}


def find_profile(
    name: str | Profile | None, config_version: int | None = None, exact_stats: bool = False
) -> Profile:
    """The profile of the trainer `name`; robomix's own for None."""
    profile = name if isinstance(name, Profile) else _named(name)
    if config_version is not None:
        if profile.name != "opentau":
            raise ConfigError(
                "config_version applies only to OpenTau, so it needs the profile opentau."
            )
        if config_version not in (0, 1):
            raise ConfigError(f"OpenTau's config_version is 0 or 1, not {config_version!r}.")
        profile = _opentau(int(config_version))
    return replace(profile, statistics="exact") if exact_stats else profile


def _named(name: str | None) -> Profile:
    if name is None:
        return Profile()
    key = str(name).strip().lower()
    if key not in _PROFILES:
        raise ConfigError(f"There is no profile {name!r}. {nearest(key, list(_PROFILES))}")
    return _PROFILES[key]
