"""The few lines that a launch prints before its first step."""

from collections.abc import Iterator, Sequence

from robomix.base.errors import listing
from robomix.integrations.launching.feature_needs import offsets_in_words
from robomix.integrations.launching.opening import LeftOut
from robomix.media import Size
from robomix.mixture import Mixture
from robomix.reports.html import counted


def summary(mixture: Mixture, left_out: Sequence[LeftOut], image_size: Size) -> Iterator[str]:
    entries = mixture.robots
    episodes = sum(len(entry.train.episodes) for entry in entries)
    held_out = sum(len(entry.val.episodes) for entry in entries)
    heads = {entry.head for entry in entries}
    yield (
        f"Training on {counted(episodes, 'episode')} of {counted(len(entries), 'dataset')} and "
        f"{counted(len(heads), 'robot')}, with {held_out:,} more held out. Images are "
        f"{image_size[0]} x {image_size[1]}."
    )
    features = mixture.features
    if features.named or {features.state.offsets, features.images.offsets} != {(0,)}:
        windows = "; ".join(f"{f.name} {offsets_in_words(f.offsets)}" for f in features)
        yield f"A sample has these steps, counted from its frame: {windows}."
    lacking = {
        "cameras": [entry.name for entry in entries if not entry.cameras],
        "a state": [entry.name for entry in entries if not entry.state_dim],
    }
    for what, names in lacking.items():
        if names:
            share = sum(mixture.shares[name] for name in names)
            yield (
                f"These datasets lack {what}, so that input is masked in {share:.0%} of the "
                f"samples: {listing(names)}."
            )
    if balanced := [entry.name for entry in entries if entry.config.balance]:
        yield f"These datasets draw their tasks equally often: {listing(balanced)}."
    if template := mixture.config.prompt_template:
        yield f"At inference, the prompt TASK is to be worded as {template.served('TASK')!r}."
    for reason in dict.fromkeys(entry.reason for entry in left_out):
        shares = {entry.name: entry.share for entry in left_out if entry.reason == reason}
        each = listing(f"{name} ({share:.1%})" for name, share in shares.items())
        yield f"Left out, with {sum(shares.values()):.1%} of the mixture: {each}. Reason: {reason}."
