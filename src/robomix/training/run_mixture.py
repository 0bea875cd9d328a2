"""Opening a mixture for a run or a checkpoint, and checking that it is the one that was trained."""

import shlex
from contextlib import suppress
from functools import partial

from robomix.base.errors import ConfigError, DataError, RobomixError, listing, without_any_warning
from robomix.bundle import Bundle
from robomix.mixture import Features, Mixture, Recorded
from robomix.mixture.config import MixtureConfig, MixtureSource, load_mixture
from robomix.runs import find_mixture_copy, load_mixture_copy, suggesting_mixture_copy
from robomix.training.checkpoints import Checkpoint
from robomix.training.settings import TrainSettings


def open_mixture(
    source: MixtureSource | Mixture, settings: TrainSettings, recorded: Recorded | None
) -> Mixture:
    """Open a mixture with a run's settings. A `Mixture` that is open keeps its chunk size."""
    if isinstance(source, Mixture):
        return source.following(recorded) if recorded else source
    return Mixture.open(
        source,
        chunk_size=settings.chunk_size,
        seed=settings.seed,
        skip_broken=settings.skip_broken,
        recorded=recorded,
    )


def open_for_checkpoint(checkpoint: Checkpoint, source: MixtureSource | Mixture | None) -> Mixture:
    """Open a mixture as the checkpoint's run did, and prepare its policy to be measured on it.

    Without a `source`, it is the mixture that the run was trained on.
    """
    if source is not None:
        with suggesting_mixture_copy(checkpoint.folder):
            return _open_matching(checkpoint, source)
    config = _as_trained(checkpoint)
    try:
        return _open_matching(checkpoint, config)
    except DataError as error:
        raise DataError(
            f"{error}\nIf the run's data has moved, give a mixture with the new paths: with "
            "`robomix validate --mixture`, or as mixture=... in Python.",
            **error.attributes,
        ) from error


def _open_matching(checkpoint: Checkpoint, source: MixtureSource | Mixture) -> Mixture:
    reopen = checkpoint.open_mixture or partial(
        open_mixture, settings=checkpoint.settings, recorded=checkpoint.bundle.recorded
    )
    opened = reopen(source)
    checkpoint.bundle.require_match(opened)
    require_same_features(opened.features, checkpoint.features)
    _require_same_template(opened, checkpoint.bundle)
    if use_mixture := getattr(checkpoint.policy, "use_mixture", None):
        use_mixture(opened)
    return opened


def require_same_features(given: Features, trained: Features) -> None:
    """Raise unless the mixture has each feature as the policy was trained with it."""
    fix = "Restore the mixture's `features` to those of the run."
    for feature in trained:
        found = given.get(feature.name)
        if found is None or found.offsets != feature.offsets:
            has = f"the offsets {list(found.offsets)!s:.80}" if found else "no such feature"
            raise ConfigError(
                f"The policy was trained with {feature.name} at the offsets "
                f"{list(feature.offsets)!s:.80}, but the mixture has {has}. {fix}"
            )
        changes = list(found.changes_since(feature))
        if found.input != feature.input:
            changes.append(f"{feature.name} is {'now' if found.input else 'no longer'} an input")
        if changes:
            raise ConfigError(f"The policy was trained with other features: {changes[0]}. {fix}")


def _require_same_template(mixture: Mixture, bundle: Bundle) -> None:
    """Raise unless the mixture words its prompts as the policy was trained with them."""
    given, trained = mixture.config.prompt_template, bundle.manifest.prompt_template
    if (given and given.wording) == (trained and trained.wording):
        return
    if trained is None:
        raise ConfigError(
            "The policy was trained without a prompt_template. Remove that from the mixture."
        )
    raise ConfigError(
        "The mixture does not word its prompts as the policy was trained with them. Give it "
        f'"prompt_template": {trained.model_dump_json(exclude_none=True)}.'
    )


def _as_trained(checkpoint: Checkpoint) -> MixtureConfig:
    """The run's copy of its mixture, or else the file that it names, unless that imports code.

    A run may have been downloaded with either file, so only the user may choose to import from it.
    """
    copy = find_mixture_copy(checkpoint.folder)
    if copy:
        config = load_mixture_copy(copy, _named_file_if_valid(checkpoint))
    elif checkpoint.mixture:
        config = load_mixture(checkpoint.mixture)
    else:
        raise ConfigError(
            "This run has no record of a mixture file. Pass its mixture again: with "
            "`robomix validate --mixture`, or as mixture=... in Python."
        )
    names = dict.fromkeys(code.name for entry in config.datasets for code in entry.python_code)
    if names:
        file = checkpoint.mixture or str(copy)
        command = ["robomix", "validate", str(checkpoint.folder), "--mixture", file]
        raise ConfigError(
            f"This run's mixture would import {listing(names)}, and only a mixture that you give "
            f"may do that. If you trust that file and its code, run `{shlex.join(command)}`, or "
            "pass mixture=... in Python.",
        )
    return config


def _named_file_if_valid(checkpoint: Checkpoint) -> MixtureConfig | None:
    """The mixture file that the run was started with, as it is now. It may have newer roots."""
    with suppress(RobomixError), without_any_warning():
        return load_mixture(checkpoint.mixture) if checkpoint.mixture else None
    return None
