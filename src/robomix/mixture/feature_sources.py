"""Checks of features across a mixture: some dataset must store each, and widths must agree."""

from collections.abc import Sequence

from robomix.base.errors import ConfigError, grouped_warnings, listing, nearest, warn
from robomix.mixture.column_mapping import feature_sources
from robomix.mixture.entries import RobotEntry
from robomix.mixture.features import Feature


def feature_widths(entries: Sequence[RobotEntry]) -> dict[str, int]:
    """The name of each column feature, to its width in the first entry that has it."""
    widths: dict[str, int] = {}
    for entry in entries:
        for name, vector in entry.roles.feature_columns.items():
            widths.setdefault(name, vector.width)
    return widths


def unstored_features(
    entries: Sequence[RobotEntry], broken: Sequence[str]
) -> dict[str, ConfigError]:
    """Return an error, by entry name, for each entry that asks for a feature that none of them has.

    Args:
        broken: the names of the mixture's other robot entries, which could not be opened.
    """
    stored = {name for entry in entries for name in entry.roles.features}
    return {
        entry.name: _stored_nowhere(feature, wanted[0], entries, broken)
        for entry in entries
        for feature in entry.features.named
        if feature.name not in stored and (wanted := feature_sources(feature, entry.config))
    }


def feature_misfits(entries: Sequence[RobotEntry]) -> dict[str, ConfigError]:
    """Return an error, by entry name, for each entry that has a feature in another width."""
    widths, misfits = feature_widths(entries), {}
    for entry in entries:
        for feature in entry.features.named:
            wanted = feature_sources(feature, entry.config)
            vector = entry.roles.feature_columns.get(feature.name)
            if vector and vector.width != widths[feature.name]:
                misfits[entry.name] = ConfigError(
                    f"its feature {feature.name!r} is {vector.width} wide, but that feature is "
                    f"{widths[feature.name]} wide in an earlier entry. Read {listing(wanted)} as "
                    f"a feature with another name.{_to_leave_out(feature)}"
                )
    return misfits


@grouped_warnings()
def warn_about_absent_features(entries: Sequence[RobotEntry]) -> None:
    """Warn about datasets that lack a feature, since they may store it under another name."""
    for feature in entries[0].features.named if entries else ():
        lacking = {}
        for entry in entries:
            if feature.name in entry.roles.features or entry.accepts("absent_extra_column"):
                continue
            if wanted := feature_sources(feature, entry.config):
                lacking[entry.name] = wanted[0]
        if lacking:
            warn(
                f"The {_noun(feature)} {next(iter(lacking.values()))!r} is not in "
                f"{listing(lacking)}, so {feature.name} is masked there.{_to_leave_out(feature)}",
                "absent_extra_column",
            )


def _stored_nowhere(
    feature: Feature, wanted: str, entries: Sequence[RobotEntry], broken: Sequence[str]
) -> ConfigError:
    known = (e.info.columns if feature.is_column else e.info.cameras for e in entries)
    choices = list(dict.fromkeys(name for names in known for name in names))
    repair = (
        f" If it is in {listing(broken)}, run `robomix check` and repair that." if broken else ""
    )
    return ConfigError(
        f"the feature {feature.name} reads the {_noun(feature)} {wanted!r}, which no "
        f"{'usable ' if broken else ''}dataset stores. "
        f"{nearest(wanted, choices or ['(no cameras)'])}{repair}",
        kind="unusable_entry",
    )


def _noun(feature: Feature) -> str:
    return "column" if feature.is_column else "camera"


def _to_leave_out(feature: Feature) -> str:
    if feature.source is None:
        return ""
    return (
        f' In the entry\'s data_features_name_mapping, map "{feature.name}" to the right '
        f"{_noun(feature)}, or to [] if the dataset has none."
    )
