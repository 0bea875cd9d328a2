"""The named features in a bundle: what each dataset reads them from, and their statistics."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from robomix.bundle.normalization import Head
from robomix.bundle.statistics import compute_statistics
from robomix.engine import Engine
from robomix.mixture import Mixture, RobotEntry
from robomix.transforms import Normalizer


def with_features(heads: Mapping[str, Head], mixture: Mixture, engine: Engine) -> dict[str, Head]:
    """`heads` with the statistics and the normalizers of the mixture's column features.

    A feature that a head normalizes already is left as it is, because policies may rely on it.
    """
    features = mixture.features
    wanted = {
        feature.name
        for entry in mixture.robots
        for feature in features.columns
        if feature.name in entry.widths and feature.name not in heads[entry.head].normalize.features
    }
    names = [feature.name for feature in features.columns if feature.name in wanted]
    measured = compute_statistics(mixture, engine, names).heads if names else {}
    fitted = dict(heads)
    for key, summaries in measured.items():
        normalize = heads[key].normalize
        new = {name: stats for name, stats in summaries.items() if name not in normalize.features}
        modes = {name: mode for name in new if (mode := features[name].normalize)}
        normalizers = {name: Normalizer.of(new[name], mode) for name, mode in modes.items()}
        normalize = replace(
            normalize,
            features={**normalize.features, **normalizers},
            feature_modes={**normalize.feature_modes, **modes},
        )
        fitted[key] = replace(heads[key], stats=heads[key].stats | new, normalize=normalize)
    return fitted


def feature_differences(entry: RobotEntry, head: Head, *, may_add: bool = False) -> Iterator[str]:
    """A line for each of the entry's column features that `head` would not normalize as asked.

    Args:
        may_add: whether a normalizer that the head lacks is about to be fitted.
    """
    for name, vector in entry.roles.feature_columns.items():
        asked, fitted = entry.features[name].normalize, head.normalize.feature_modes.get(name)
        if fitted is None and (may_add or asked is None):
            continue
        if asked != fitted:
            yield f"the normalization of {name} is {asked or 'none'}, but was {fitted or 'none'}"
        elif vector.width != (width := len(head.normalize.features[name].center)):
            yield f"{name} is {vector.width} wide, but was {width} wide"
