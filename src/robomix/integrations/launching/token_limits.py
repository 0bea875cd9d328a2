"""Keeping a trainer's limit on tokens from cutting the targets of its policy."""

import math
from collections.abc import Mapping

from robomix.base.errors import listing
from robomix.integrations.launching.feed import Feed

# The lengths are measured on a sample, so a new limit leaves room for longer ones.
_HEADROOM = 1.1


def sufficient_limit(
    feed: Feed, lengths: Mapping[str, int], limit: int, flag: str, *, may_raise: bool = False
) -> int:
    """Return a token limit that cuts no sample, or raise if the user's limit is too low.

    A resumed run keeps its limit.

    Args:
        feed: the run's data.
        lengths: by entry, the most tokens that a sample takes, as the trainer counts them.
        limit: the trainer's current limit.
        flag: the command-line option that sets the limit, for messages.
        may_raise: whether `limit` is only the trainer's default, which may be increased.
    """
    cut = [
        entry
        for entry in feed.mixture.robots
        if lengths[entry.name] > limit and not entry.accepts("token_limit")
    ]
    if feed.step or not cut:
        return limit
    longest = max(cut, key=lambda entry: lengths[entry.name])
    needed = math.ceil(_HEADROOM * lengths[longest.name])
    if may_raise:
        names = listing(entry.name for entry in cut)
        feed.notes.append(f"{flag} is {needed}, since the default of {limit} would cut {names}.")
        return needed
    for entry in cut:
        entry.refuse(
            f"samples take up to {lengths[entry.name]} tokens, and the trainer would cut them to "
            f"{limit}. Pass {flag}={needed}.",
            "token_limit",
        )
    return limit
