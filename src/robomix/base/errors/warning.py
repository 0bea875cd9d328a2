"""Issue warnings, and group those of one kind so that they are few enough to read.

The state is shared by the whole process, so that the warnings of worker threads count too.
"""

import json
import os
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from robomix.base.errors.kinds import KINDS
from robomix.base.errors.wording import listing

_EVERY_KIND = "*"
_MOST_DATASETS = 3


class RobomixWarning(UserWarning):
    """Something odd that robomix worked around, and how.

    Attributes:
        kind: a word such as "short_video", or None. docs/check.md lists the kinds.
        dataset: the name of the entry, if the warning is about exactly one.
    """

    def __init__(self, message: str, kind: str | None = None, dataset: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.dataset = dataset


class _State:
    def __init__(self) -> None:
        # Reentrant, because a signal handler or a finalizer may warn while the lock is held.
        self.lock = threading.RLock()
        self.open_blocks = 0
        self.is_holding = False
        # By text, so that a warning that is repeated word for word counts once.
        self.held: dict[str, RobomixWarning] = {}
        # The kinds, and the texts without a kind, that the open blocks have issued.
        self.shown: set[str] = set()
        # For each kind, how many open blocks drop it.
        self.dropped: Counter[str | None] = Counter()

    def release(self) -> list[RobomixWarning]:
        """Stop holding warnings, and hand over those that were held."""
        with self.lock:
            held, self.held, self.is_holding = list(self.held.values()), {}, False
            if self.open_blocks:
                self.shown.update(map(_identity, held))
            return held

    def after_fork(self) -> None:
        """A forked worker never leaves its parent's block, and the parent issues what is held."""
        self.lock = threading.RLock()
        self.release()


_state = _State()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_state.after_fork)


def warn(
    message: str, kind: str | None = None, dataset: str | None = None, *, at_once: bool = False
) -> None:
    """Issue a `RobomixWarning`, or hold it for `grouped_warnings`. The command prints these.

    Args:
        message: the whole text, which names the dataset itself.
        kind: the word by which repeats of this warning are grouped.
        dataset: the name of the entry that it is about.
        at_once: never hold it, because it explains why the user is kept waiting.
    """
    warning = RobomixWarning(message, kind, dataset)
    with _state.lock:
        if _state.dropped[kind] or _state.dropped[_EVERY_KIND]:
            return
        if _identity(warning) in _state.shown:
            return
        if _state.is_holding and not at_once:
            _state.held.setdefault(message, warning)
            return
        if _state.open_blocks:
            _state.shown.add(_identity(warning))
            warning = _summary([warning])
    warnings.warn(warning, stacklevel=3)


@contextmanager
def grouped_warnings(*, by_topic: bool = True) -> Iterator[None]:
    """Hold the block's warnings, then issue one for each kind, even if the block raises.

    That one has the first message, the count and the datasets. Warnings without a kind are grouped
    only where their text is equal. Inside a block that is holding warnings, this changes nothing.
    After `flush_warnings`, an inner block groups the warnings of kinds that were not yet shown.

    Args:
        by_topic: let related kinds share a warning, such as all those of untidy metadata.
    """
    with _state.lock:
        starts_holding = not _state.is_holding
        _state.open_blocks += 1
        _state.is_holding = True
    try:
        yield
    finally:
        with _state.lock:
            _state.open_blocks -= 1
            is_last = not _state.open_blocks
            held = _state.release() if starts_holding or is_last else []
            if is_last:
                _state.shown.clear()
        _issue(held, by_topic)


def flush_warnings() -> None:
    """Issue the held warnings now. Call this before work that takes long.

    For the rest of the `grouped_warnings` block, the first warning of a new kind is issued at once,
    and those of a kind that was shown already are dropped.
    """
    _issue(_state.release(), by_topic=True)


@contextmanager
def without_warnings(*kinds: str) -> Iterator[None]:
    """Drop the warnings of these kinds that arise inside the block."""
    with _state.lock:
        _state.dropped.update(kinds)
    try:
        yield
    finally:
        with _state.lock:
            _state.dropped.subtract(kinds)


def without_any_warning() -> AbstractContextManager[None]:
    """Drop all warnings that arise inside the block. Python's filters miss those that are held."""
    return without_warnings(_EVERY_KIND)


def _identity(warning: RobomixWarning) -> str:
    return warning.kind or str(warning)


def _issue(held: Sequence[RobomixWarning], by_topic: bool) -> None:
    groups = defaultdict(list)
    for warning in held:
        kind = KINDS.get(warning.kind or "")
        topic = kind.topic if kind and by_topic else None
        groups[topic or _identity(warning)].append(warning)
    for group in groups.values():
        warnings.warn(_summary(group), stacklevel=4)


def _summary(group: Sequence[RobomixWarning]) -> RobomixWarning:
    """The first warning of a group, followed by the count, the datasets and what to do."""
    first = group[0]
    kinds = list(dict.fromkeys(warning.kind for warning in group))
    datasets = list(dict.fromkeys(warning.dataset for warning in group if warning.dataset))
    sentences = [str(first)]
    if len(group) > 1:
        where = f", in {listing(datasets, _MOST_DATASETS)}" if datasets else ""
        sentences.append(f"There are {len(group):,} such warnings{where}.")
    if kind := KINDS.get(first.kind or ""):
        if kind.is_checked:
            sentences.append("See `robomix check`.")
        if kind.is_acceptable:
            sentences.append(f'An entry\'s "accept": {json.dumps(kinds)} silences this.')
    dataset = datasets[0] if len(datasets) == 1 else None
    return RobomixWarning(" ".join(sentences), first.kind, dataset)
