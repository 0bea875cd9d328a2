"""Checks that a bundle matches a mixture, and says what differs and how to fix it."""

from collections.abc import Iterator, Mapping, Sequence

from robomix.base.errors import ConfigError, listing
from robomix.bundle.features import feature_differences
from robomix.bundle.manifest import Chunking, DatasetRecord, Manifest
from robomix.bundle.normalization import Head
from robomix.mixture import Mixture
from robomix.transforms import Pipeline

_MOST_LINES = 12
_REFIT = "Fit the bundle again, or use the mixture, chunk size and seed it was fitted on."
_EXTEND = (
    f"{_REFIT} If the data has grown, `robomix fit MIXTURE --extend BUNDLE --out NEW` records "
    "that, and keeps the tokens and statistics."
)


def require_match(manifest: Manifest, heads: Mapping[str, Head], mixture: Mixture) -> None:
    """Raise unless `manifest` records each robot entry of `mixture` unchanged. It may have more."""
    mixture.load()
    chunking = chunking_differences(manifest, mixture)
    changes, unknown = [], []
    seeds = (mixture.seed, manifest.settings.seed)
    for entry in mixture.robots:
        now = DatasetRecord.of(entry)
        if entry.name in manifest.datasets:
            was = manifest.datasets[entry.name]
            found = list(dataset_differences(now, was, seeds))
            found = found or list(feature_differences(entry, heads[was.head]))
            found = found or list(_changed_features(now, was, heads[was.head]))
            changes += [f"{entry.name}: {line}" for line in found]
        else:
            unknown.append((entry.name, now.content))
    if lines := [*chunking, *_unknown(unknown, manifest, mixture), *changes]:
        raise mismatch("fit", lines, _REFIT if chunking else _EXTEND)


def mismatch(verb: str, lines: Sequence[str], fix: str) -> ConfigError:
    shown = list(lines[:_MOST_LINES])
    if len(lines) > _MOST_LINES:
        shown.append(f"and {len(lines) - _MOST_LINES} more")
    listed = "".join(f"  {line}\n" for line in shown)
    return ConfigError(f"The bundle does not {verb} this mixture:\n{listed}{fix}")


def chunking_differences(manifest: Manifest, mixture: Mixture) -> list[str]:
    fitted = manifest.chunking.model_dump()
    return [
        f"{name} is {value}, but was {fitted[name]}"
        for name, value in Chunking.of(mixture).model_dump().items()
        if value != fitted[name]
    ]


def _changed_features(now: DatasetRecord, was: DatasetRecord, head: Head) -> Iterator[str]:
    """Features that are not normalized need no statistics, and so may change freely."""
    for name, feature in now.features.items():
        fitted = was.features.get(name)
        if name in head.normalize.features and (
            fitted is None or fitted.content != feature.content
        ):
            yield f"the values of {name} differ from those that its statistics were fitted on"


def _unknown(
    unknown: Sequence[tuple[str, str]], manifest: Manifest, mixture: Mixture
) -> Iterator[str]:
    """Lines about entries that the bundle lacks, given as (name, content fingerprint) pairs.

    An entry may only have been renamed, as when one of two entries with the same name is removed.
    """
    if unknown:
        yield f"not in the bundle: {listing(name for name, _ in unknown)}"
        unused = {d.content: n for n, d in manifest.datasets.items() if n not in mixture.shares}
        for name, content in unknown:
            if content in unused:
                yield f'{name} has the data of the bundle\'s {unused[content]}: give it that "name"'


def _transforms_text(dataset: DatasetRecord) -> str:
    """The names of the transforms, each with a short hash of its code and arguments."""
    versions = [f"{item['name']} (version {item['digest'][:8]})" for item in dataset.transforms]
    return ", ".join(versions) or "empty"


def dataset_differences(
    now: DatasetRecord, was: DatasetRecord, seeds: tuple[int, int]
) -> Iterator[str]:
    """A line for each change to one dataset. `seeds` are the mixture's, now and then."""

    def compared(dataset: DatasetRecord) -> dict[str, object]:
        pipeline = dataset.pipeline
        steps = Pipeline(pipeline.on_frames.extensions.steps + pipeline.on_samples.steps)
        return {
            "conventions": dataset.conventions,
            "head": dataset.head,
            "fps": dataset.fps,
            "action width": len(dataset.actions.kept),
            "state width": len(dataset.state.kept),
            "the transform": steps.describe(),
            "the list of episode transforms": _transforms_text(dataset),
        }

    before = compared(was)
    for what, value in compared(now).items():
        if value != before[what]:
            yield f"{what} is {value}, but was {before[what]}"
    layouts = [("actions", now.actions, was.actions), ("state", now.state, was.state)]
    if (now.train_episodes, now.val_episodes) != (was.train_episodes, was.val_episodes):
        changed = {*now.train_episodes} ^ {*was.train_episodes}
        changed |= {*now.val_episodes} ^ {*was.val_episodes}
        seed = "; the seed is {}, but was {}".format(*seeds) if len(set(seeds)) > 1 else ""
        yield f"the selection or split of episodes differs in {listing(sorted(changed))}{seed}"
    elif now.content != was.content:
        chosen = [
            (s.actions.columns, s.actions.index, s.state.columns, s.state.index) for s in (now, was)
        ]
        cause = (
            "the data has changed, or a filter has"
            if chosen[0] == chosen[1]
            else "different columns are selected"
        )
        yield f"its actions or states differ: {cause}"
        for role, a, b in layouts:
            if a.stored_names and b.stored_names and a.stored_names != b.stored_names:
                yield (
                    f"it stores its {role} as {listing(a.stored_names)}, but stored them as "
                    f"{listing(b.stored_names)}"
                )
    else:
        # The numbers are the same, but a served robot would get them in the wrong places.
        for role, a, b in layouts:
            if (a.stored_width, a.kept) != (b.stored_width, b.kept):
                yield (
                    f"the layout of its {role} is dimensions {a.kept} of {a.stored_width}, but was "
                    f"{b.kept} of {b.stored_width}"
                )
            elif a.names and b.names and a.names != b.names:
                yield f"the layout of its {role} is {listing(a.names)}, but was {listing(b.names)}"
